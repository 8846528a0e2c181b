"""What the server and its GPUs say about themselves, in Prometheus text, while they are under load."""

from infercheck.load.server_metrics.scraper import Scraper

__all__ = ["Scraper"]
