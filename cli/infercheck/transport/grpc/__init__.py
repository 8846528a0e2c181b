"""gRPC, recorded in the same form as HTTP."""
