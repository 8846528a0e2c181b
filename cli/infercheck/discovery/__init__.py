"""Works out what is behind a URL: the kind of server, its models, what they speak and how much they hold."""
