"""Short ways to read a file of traffic."""

from infercheck.inputs.traffic.entry import Entry
from infercheck.inputs.traffic.reader import Traffic
from infercheck.inputs.traffic.timeline import Timeline


def read_dataset(path, column=()):
    """Without the places and lengths, which `Turn` and other tests cover."""
    traffic = Traffic(path, prompt_columns=[column] if isinstance(column, str) else column)
    return [entry._replace(place=0, output_tokens=None, added_columns=()) for entry in traffic.held()]


def read_trace(path, unit_s=None, **columns):
    return [(entry.at_s, entry.prompt_tokens, entry.output_tokens) for entry in Timeline(path, columns, unit_s)]


def asking(*turns, system=None):
    return Entry(turns=turns, system=system)
