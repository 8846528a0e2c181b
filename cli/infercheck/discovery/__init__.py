"""Works out what is behind a URL: the kind of server, its models, their protocols and their context limits."""
