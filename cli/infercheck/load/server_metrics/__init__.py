"""Scrapes the Prometheus metrics of the server and its GPUs during a load run."""

from infercheck.load.server_metrics.scraper import Scraper

__all__ = ["Scraper"]
