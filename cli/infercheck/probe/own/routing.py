"""Which model and route each of the user's requests is sent to."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from infercheck.answers.fingerprint.reading import short_hash
from infercheck.discovery.server import Server
from infercheck.errors import InputError
from infercheck.inputs.traffic.entry import Entry
from infercheck.inputs.traffic.own_file import OwnFile
from infercheck.inputs.traffic.selection import content_of
from infercheck.probe.client.route import ModelRoute, ProbedModel, all_routes
from infercheck.probe.own.bodies import Source
from infercheck.probe.settings import ProbeTarget, Settings
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.own_requests import can_carry, is_native
from infercheck.protocols.registry import PROTOCOLS

_TAKE_PROMPTS = (Task.GENERATE, Task.EMBED, Task.RANK, Task.DECIDE)


def for_server(target: ProbeTarget, server: Server) -> ProbeTarget:
    """Settles whether the file is a sample or requests, and adds the models that those were written for."""
    if target.own_file is None or not target.own_file.entries:
        return target
    loaded = {each.model.name for each in server.models if each.loaded is not False}
    logged = tuple(
        dict.fromkeys(entry.model for entry in target.own_file.entries if entry.model in loaded and entry.model)
    )
    target = replace(target, first_models=logged)
    if any(each.advertises(p) for each in server.models for p in PROTOCOLS if p.task is Task.INFER):
        return target
    # The file is no sample here, so a request that happens to share a word with it is not private for that.
    others = tuple(each for each in server.endpoint.own_texts if each.value is not target.sample)
    server.endpoint = replace(server.endpoint, own_texts=others)
    return replace(target, sample=None)


def own_notes(file: OwnFile | None, models: Sequence[ProbedModel], settings: Settings) -> Iterator[str]:
    if file is None or not file.entries or any(map(_takes_the_sample, all_routes(models))):
        return
    if not any(check.startswith(("input.", "drift.")) for check in settings.check_ids):
        yield f"{file.path.name} was not used, because no `input` or `drift` check was selected."
        return
    yield file.summary
    pairs = [pair for model in models for pair in sources_of(model, file)]
    if unsent := len(file.entries) - len({source.entry.where for _, source in pairs}):
        yield f"{file.path.name}: no working route takes {unsent} of the requests."
    for name, count in Counter(
        r.protocol.name for r, each in pairs if not is_native(r.protocol, each.entry.route)
    ).items():
        yield f"{file.path.name}: {count} of the requests were rewritten for {name}, and may have lost some settings."
    renamed = [(r.model.name, each.entry.model) for r, each in pairs if each.entry.model not in (None, r.model.name)]
    if renamed:
        sent_to, named = renamed[0]
        yield (
            f"{file.path.name} names the model {named!r}, but its requests were sent to {sent_to!r}. "
            "To try that name, pass it as --model."
        )


def request_hash(entry: Entry) -> str:
    """What saved results know a request by, wherever it stands in its file."""
    return short_hash(content_of(entry))


def hashes_of(file: OwnFile | None) -> list[str]:
    return sorted(map(request_hash, file.entries)) if file else []


def route_for(entry: Entry, model: ProbedModel) -> ModelRoute | None:
    """The route that the request was written for, or else the first that it can be rewritten for."""
    working = [each for each in model.routes if each.works and each.protocol.task in _TAKE_PROMPTS]
    native = (each for each in working if is_native(each.protocol, entry.route))
    return next(native, None) or next((each for each in working if can_carry(each.protocol, entry.route)), None)


def sources_of(model: ProbedModel, file: OwnFile | None) -> list[tuple[ModelRoute, Source]]:
    """A request goes to the model that it names if that is probed, and otherwise to each."""
    if file is None or any(map(_takes_the_sample, model.routes)):
        return []
    probed = {each.listed.model.name for each in model.target_models}
    mine = (each for each in file.entries if each.model == model.listed.model.name or each.model not in probed)
    return [(route, Source(file, entry)) for entry in mine if (route := route_for(entry, model))]


def sources_for(route: ModelRoute) -> list[Source]:
    return [source for its, source in sources_of(route.probed, route.session.target.own_file) if its is route]


def why_unused(file: OwnFile, models: Sequence[ProbedModel]) -> InputError | None:
    """None if some model is sent the file's requests, or if none works at all."""
    routes = all_routes(models)
    if not any(each.works for each in routes) or any(map(_takes_the_sample, routes)):
        return None
    if any(sources_of(model, file) for model in models):
        return None
    kinds = ", ".join(sorted({entry.route or "prompts" for entry in file.entries}))
    return file.unreadable or InputError(
        f"no working route takes what {file.path} holds ({kinds})",
        "Check --model and --protocol. A tensor model takes one valid request, as JSON.",
    )


def _takes_the_sample(route: ModelRoute) -> bool:
    is_called = route.state in ("working", "broken") or route.needs_sample
    return is_called and route.protocol.task is Task.INFER and route.model.sample is not None
