"""The processes that generate the load, on Locust.

Importing Locust patches the standard library, so the main process imports only `messages`, `endpoints` and
`worker_pool` from here.
"""
