"""What a file turned out to hold, in numbers."""

from collections import Counter
from dataclasses import dataclass, field

from infercheck.inputs.traffic.entry import Entry

_MOST_MODELS = 100


@dataclass
class Contents:
    file_name: str
    routes: Counter[tuple[str | None, bool]] = field(default_factory=Counter)
    """How many requests there are for each route, with their text and without."""
    models: Counter[str] = field(default_factory=Counter)
    left_out: Counter[str] = field(default_factory=Counter)
    """The other rows, by words that follow "3 rows"."""
    unused_request: str | None = None
    """The field that seems to hold each request, if the rows were read only for their lengths."""

    def add(self, entry: Entry) -> None:
        self.routes[entry.route, entry.has_text] += 1
        if entry.model and (entry.model in self.models or len(self.models) < _MOST_MODELS):
            self.models[entry.model] += 1

    @property
    def rows(self) -> int:
        return self.routes.total() + self.left_out.total()

    def told(self, others: Counter[str] | None = None) -> str:
        """Says what became of the rows that were not sent as they are, or nothing if there are none."""
        fates = self.left_out + (others or Counter())
        return "; ".join(f"{count:,} of {self.rows:,} rows {fate}" for fate, count in fates.items())
