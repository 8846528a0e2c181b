"""Which surfaces a result lists, and what it says of each."""

from infercheck.probe.surface import Surface
from infercheck.results.probe import CheckRun, SurfaceResult


def worth_listing(surfaces: list[Surface]) -> list[Surface]:
    """Of a protocol's variants, one that is not offered says nothing once another has been listed."""
    telling = {(each.model.name, each.protocol.name) for each in surfaces if each.state != "not-offered"}
    listed = []
    for surface in surfaces:
        key = (surface.model.name, surface.protocol.name)
        if surface.state != "not-offered" or surface.wrong_protocol or key not in telling:
            telling.add(key)
            listed.append(surface)
    return listed


def surface_result(surface: Surface, checks: list[CheckRun]) -> SurfaceResult:
    limit = surface.probed.limit if surface.works else None
    return SurfaceResult(
        protocol=surface.protocol.name,
        model=surface.model.name,
        state=surface.state,
        variant=surface.protocol.variant,
        route=surface.protocol.route(surface.model),
        note=surface.note,
        context_limit=limit.tokens if limit else None,
        context_limit_source=limit.source if limit else None,
        checks=checks,
    )
