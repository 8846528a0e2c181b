"""The requests that several checks share."""
