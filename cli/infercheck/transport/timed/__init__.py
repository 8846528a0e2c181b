"""The timed reader: many requests at once under gevent, each read stamped with the time the kernel received it.

A request's greenlet writes, then sleeps. One poller reads every ready socket and only stores what it got. The greenlet
wakes to have that judged when the response ends, when enough has piled up, or when a deadline is due.
With many streams, `batching` lets the kernel collect the middle tokens of most of them, to be read together.
"""
