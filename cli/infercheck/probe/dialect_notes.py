"""Tells the reader how the probe's requests were adapted to the server."""

from collections.abc import Iterator

from infercheck.discovery.server import Server
from infercheck.probe.client.route import ProbedModel, all_routes
from infercheck.results.redaction import excerpt


def dialect_notes(server: Server, models: list[ProbedModel]) -> Iterator[str]:
    for name in (probed.listed.model.name for probed in models):
        if not server.lists(name):
            yield (
                f"The server does not list the model {excerpt(name, 80)!r}, but answers to that name. Some servers "
                "ignore the name, so check which model answered."
            )
    places: dict[str, list[str]] = {}
    for route in all_routes(models):
        place = route.protocol.name + (f" for {excerpt(route.model.name, 80)}" if len(models) > 1 else "")
        for change in route.model.dialect.changes(route.protocol.max_tokens_field):
            places.setdefault(change, []).append(place)
    for change, where in places.items():
        yield f"{', '.join(dict.fromkeys(where))}: {change}"
