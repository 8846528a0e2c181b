"""The processes that make the load, on Locust.

Importing Locust patches the standard library, so the command's process imports only `messages` and `fleet` from here.
"""
