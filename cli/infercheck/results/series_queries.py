"""Names any series of a metrics page in a gate: `server.NAME{LABEL="VALUE"}.STATISTIC`."""

import re
from typing import NamedTuple

STATISTICS = ("mean", "max", "min", "last", "increase", "rate")

_QUERY = re.compile(rf"([a-zA-Z_:][\w:]*)(?:\{{([^{{}}]*)\}})?\.({'|'.join(STATISTICS)})", re.ASCII)
_LABEL = re.compile(r"""\s*([a-zA-Z_]\w*)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s,"'~=]+))\s*(?:,|$)""")


class SeriesQuery(NamedTuple):
    """The sum of the series that have this name and these labels, whose values may have wildcards."""

    name: str
    labels: tuple[tuple[str, str], ...]
    statistic: str


def parse_series_query(text: str) -> SeriesQuery | None:
    """`text` follows `server.`. Raises ValueError for labels that cannot be read."""
    if not (match := _QUERY.fullmatch(text)):
        return None
    name, labels, statistic = match[1], (match[2] or "").strip(), match[3]
    if _LABEL.sub("", labels):
        raise ValueError(f'write the labels of {name} as in {{code="5*",model="m"}}')
    return SeriesQuery(name, tuple((key, "".join(value)) for key, *value in _LABEL.findall(labels)), statistic)
