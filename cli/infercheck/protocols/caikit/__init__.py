"""Caikit and TGIS, over REST and gRPC."""
