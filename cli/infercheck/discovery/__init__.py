"""From a URL to the server, its models, their protocols and their context limits."""
