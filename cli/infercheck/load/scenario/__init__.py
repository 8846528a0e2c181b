"""The scenario file: what load to send, where, and what counts as good enough."""

from infercheck.load.scenario.model import Part, Scenario
from infercheck.load.scenario.reading import read_scenario, scenario_from_written

__all__ = ["Part", "Scenario", "read_scenario", "scenario_from_written"]
