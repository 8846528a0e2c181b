"""What the user's own files decide in a scenario: the workload, the protocol and the model."""

from collections import Counter
from collections.abc import Iterator

from infercheck.errors import InputError
from infercheck.inputs.traffic.bodies import CHAT
from infercheck.inputs.traffic.contents import Contents
from infercheck.inputs.yaml_file import Loaded
from infercheck.load.scenario.model import Part, Scenario
from infercheck.protocols.own_requests import protocol_at


def take_input_as_workload(loaded: Loaded[Scenario]) -> None:
    """Makes `target.input_file` the workload's file. Call it once that cannot be a sample for the target."""
    scenario, written = loaded.value, loaded.written
    if any(stage.trace for stage in scenario.stages):
        hint = "To send the file's requests at their recorded times, give it to --replay."
        raise InputError("a replay brings its own requests, so it cannot be used with --input", hint)
    drop_default_output(loaded)
    scenario.workload.file, scenario.target.input_file = scenario.target.input_file, None
    scenario.__dict__.pop("parts", None)
    written["workload"] = (written.get("workload") or {}) | {"file": written["target"].pop("input_file")}
    for key in ("prompt_tokens", "prefix"):
        if getattr(scenario.workload, key) or key in (scenario.grid.axes if scenario.grid else ()):
            raise InputError(f"{key} has no effect on the prompts of --input", "Remove one of the two.")


def drop_default_output(loaded: Loaded[Scenario]) -> None:
    """Call it when a file decides the output, or the model generates no text, so that no key is without effect."""
    if loaded.value._has_default_output:
        for workload in (loaded.value.workload, *(part.workload for part in loaded.value.parts)):
            workload.output_tokens = None
            workload.model_fields_set.discard("output_tokens")
        del loaded.written["workload"]["output_tokens"]
        loaded.value._has_default_output = False


def unlink_timelines(scenario: Scenario) -> None:
    for stage in scenario.stages:
        if stage.trace:
            stage.trace.timeline.unlink()


def files_of(scenario: Scenario, part: Part) -> Iterator[Contents]:
    if part.workload.file:
        yield part.workload.contents
    yield from (stage.trace.timeline.contents for stage in scenario.stages if stage.trace)


def protocol_for(scenario: Scenario, part: Part) -> str | None:
    """The protocol that the target names, or else the one that most of the user's requests are written in.

    None leaves it to discovery, which tries chat first, and for which chat requests can be rewritten.
    """
    named = part.target.protocol
    routes: Counter[str | None] = Counter()
    for contents in files_of(scenario, part):
        for (route, _), count in contents.routes.items():
            routes[route] += count
    route = routes.most_common(1)[0][0] if routes else None
    if route is None or (not part.workload.is_batch and (named or route == CHAT)):
        return named
    if (protocol := protocol_at(route)) is None:
        raise InputError(f"{part.workload.file}: no protocol has the url {route[:80]!r}", f"Example: {CHAT}")
    if named not in (None, protocol.name):
        raise InputError(f"{part.workload.file} holds {protocol.name} requests, but the protocol is {named}")
    return protocol.name


def logged_model(scenario: Scenario, part: Part) -> str | None:
    """The model that most of the user's requests asked for."""
    models = sum((contents.models for contents in files_of(scenario, part)), Counter[str]())
    return models.most_common(1)[0][0] if models else None
