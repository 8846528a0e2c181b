"""The one reader of the user's own traffic: logs, traces, single requests and files of prompts.

`rows` takes a file apart, whatever holds its rows. `layouts` is the table of what the rows of each known tool mean.
`reader` turns each row into an `Entry`, and `timeline` puts the entries in order of time.
"""
