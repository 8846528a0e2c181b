"""Servers with one JSON route and no standard. The user gives the request, as a sample or as a template."""
