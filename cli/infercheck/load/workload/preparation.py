"""Calibrates the workload against the servers before the first stage."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from infercheck.discovery.resolve import Resolved, short_extra
from infercheck.discovery.server import ContextLimit
from infercheck.discovery.server_kinds import ignores_forced_length
from infercheck.errors import InputError
from infercheck.load.scenario.cells import expand
from infercheck.load.scenario.model import Part, Scenario
from infercheck.load.workload.calibration import Calibration, History, calibrate, is_refusal, turn_tokens
from infercheck.load.workload.media_preflight import media_warnings
from infercheck.load.workload.own_rows import check_traces, file_remarks
from infercheck.load.workload.prepared import Note, Preparation, PreparedPart
from infercheck.load.workload.replay import Destination
from infercheck.load.workload.suitability import refuse_unsuitable
from infercheck.load.workload.unused import unsent_columns, unused_keys
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.protocol import Protocol, Task
from infercheck.protocols.core.reply import Reply
from infercheck.protocols.core.request_spec import Option, RequestSpec
from infercheck.results.notice_codes import NoticeCode

_ITEM_NAMES = {Task.EMBED: "texts", Task.RANK: "documents", Task.DECIDE: "questions", Task.INFER: "rows"}


def prepare(scenario: Scenario, resolved: Sequence[Resolved], call: Callable[[int, Request], Reply]) -> Preparation:
    """`resolved` has one entry for each of `scenario.parts`, and `call` takes an index into them."""
    limits = [
        ContextLimit(part.target.context_tokens, "the scenario") if part.target.context_tokens else found.limit
        for part, found in zip(scenario.parts, resolved, strict=True)
    ]
    protocols = [found.protocol for found in resolved]
    workloads = expand(scenario).workloads
    refuse_unsuitable(scenario, workloads, protocols, limits)
    destinations = [Destination(f.protocol, f.model.name, limit) for f, limit in zip(resolved, limits, strict=True)]
    traces = check_traces(scenario, destinations)
    notes = [Note(NoticeCode.TRACE_ROWS_CHANGED, *remark) for remark in traces.remarks]
    run_id = secrets.token_hex(8)
    prepared: list[list[PreparedPart]] = [[] for _ in workloads]
    for index, (found, name) in enumerate(zip(resolved, _names(scenario, resolved), strict=True)):
        parts = [workload.parts[index] for workload in workloads]
        fits = _calibrations(parts, found, partial(call, index), f"{run_id} calibration {index}", limits[index])
        part_notes: list[Note] = []
        for workload, part, fit, its_parts in zip(workloads, parts, fits, prepared, strict=True):
            part_notes += [*_calibration_notes(part, found.protocol, fit), *_file_notes(part, destinations[index])]
            part_notes += _dialect_notes(part, found, fit)
            its_parts.append(
                PreparedPart(
                    name=name,
                    protocol=found.protocol.name,
                    variant=found.protocol.variant,
                    model=found.model,
                    limit=limits[index],
                    options=fit.options,
                    calibrated=fit.measured,
                    template_tokens=fit.template_tokens,
                    tokens_per_word=fit.tokens_per_word,
                    turn_tokens=fit.turn_tokens,
                    item_name=_ITEM_NAMES.get(found.protocol.task),
                    shares_prefixes=_shares_prefixes(workload, part),
                    forces_length=part.workload.forces_length,
                )
            )
        for message, remedy in media_warnings(parts, found, partial(call, index), run_id):
            part_notes.append(Note(NoticeCode.MEDIA_NOT_COUNTED, message, remedy))
        if parts[0].target.input_file and found.protocol.task is not Task.INFER:
            message = f"input_file has no effect on {found.protocol.name} in a mix."
            part_notes.append(Note(NoticeCode.UNUSED_KEYS, message, "Give the entry its requests as workload.file."))
        if not found.is_listed:
            message = f"The server does not list the model {found.model.name!r}, but answers to that name."
            remedy = "Some servers ignore the name, so check which model answered."
            part_notes.append(Note(NoticeCode.MODEL_NOT_LISTED, message, remedy))
        notes += [Note(n.code, f"{name}: {n.message}", n.remedy) if scenario.mix else n for n in part_notes]
    notes += [Note(NoticeCode.UNUSED_KEYS, text) for text in unused_keys(scenario, workloads, protocols)]
    return Preparation(
        run_id, prepared, list(dict.fromkeys(notes)), frozenset(traces.whole), traces.lengths_s, traces.logged
    )


def _names(scenario: Scenario, resolved: Sequence[Resolved]) -> list[str]:
    names = [part.name or f"{r.model.name} {r.protocol.name}" for part, r in zip(scenario.parts, resolved, strict=True)]
    return [f"{name} #{index + 1}" if names.count(name) > 1 else name for index, name in enumerate(names)]


def _shares_prefixes(scenario: Scenario, part: Part) -> bool:
    workload = part.workload
    converses = workload.turns.highest > 1 if workload.turns else any(len(e.turns) > 1 for e in workload.entries)
    templated = bool(workload.tools) or any(entry.system or not entry.turns for entry in workload.entries)
    return bool(workload.prefix) or converses or templated or any(stage.trace for stage in scenario.stages)


def _options(part: Part, protocol: Protocol) -> tuple[Option, ...]:
    workload = part.workload
    wanted = {Option.USAGE: workload.stream, Option.FORCE_LENGTH: workload.forces_length and not workload.is_batch}
    return tuple(option for option, on in wanted.items() if on and option in protocol.options)


def _calibrations(
    parts: list[Part], found: Resolved, call: Callable[[Request], Reply], identity: str, limit: ContextLimit | None
) -> list[Calibration]:
    """Workloads that differ only in their lengths share one calibration, made for the longest prompts."""

    def kind(part: Part) -> str:
        workload = part.workload
        converses = bool(workload.turns and workload.turns.highest > 1)
        return repr((_options(part, found.protocol), workload.stream, workload.extra, workload.is_synthetic, converses))

    longest = {kind(part): part for part in sorted(parts, key=lambda part: part.workload.prompt_length.at(0.5))}
    fits = {
        key: _calibrate(part, found, call, f"{identity} {number}", limit)
        for number, (key, part) in enumerate(longest.items())
    }
    return [fits[kind(part)] for part in parts]


def _calibrate(
    part: Part, found: Resolved, call: Callable[[Request], Reply], identity: str, limit: ContextLimit | None
) -> Calibration:
    workload, protocol = part.workload, found.protocol
    options = _options(part, protocol)
    if ignores_forced_length(found.server.kind, protocol.name):
        options = tuple(option for option in options if option is not Option.FORCE_LENGTH)
    measures = protocol.task in (Task.GENERATE, Task.EMBED) and workload.is_synthetic
    if not (measures or options):
        return Calibration(())

    extra = short_extra(workload.extra)

    def send(prompt: str, options: tuple[Option, ...], history: History = ()) -> Reply:
        spec = RequestSpec(prompt, 1, workload.stream, history, options=dict.fromkeys(options, True), extra=extra)
        return call(protocol.build(found.model, spec))

    typical_tokens = workload.prompt_length.at(0.5) if measures else None
    fit = calibrate(send, identity, options, typical_tokens, limit.for_prompt if limit else None)
    if fit.failure and is_refusal(fit.failure) and workload.extra:
        plain = RequestSpec("hello", 1, workload.stream)
        if call(protocol.build(found.model, plain)).ok:
            raise InputError(f"the server refuses the fields in workload.extra: {fit.failure.message}")
    if protocol.task is Task.GENERATE and workload.turns and workload.turns.highest > 1:
        added = turn_tokens(lambda prompt, history: send(prompt, fit.options, history), identity, fit)
        return replace(fit, turn_tokens=added)
    return fit


def _dialect_notes(part: Part, found: Resolved, fit: Calibration) -> Iterator[Note]:
    dialect = found.model.dialect
    if Option.USAGE in _options(part, found.protocol) and Option.USAGE not in fit.options:
        dialect = dialect.refusing(Option.USAGE)
    return (Note(NoticeCode.REQUESTS_ADAPTED, text) for text in dialect.changes(found.protocol.max_tokens_field))


def _calibration_notes(part: Part, protocol: Protocol, fit: Calibration) -> Iterator[Note]:
    workload = part.workload
    if Option.FORCE_LENGTH in _options(part, protocol) and Option.FORCE_LENGTH not in fit.options:
        message = "The route refuses or ignores the option that forces the output length, so answers may end early."
        yield Note(NoticeCode.LENGTH_NOT_FORCED, message, "Set force_length: false to accept that.")
    if not workload.is_synthetic or protocol.task not in (Task.GENERATE, Task.EMBED):
        return
    if not fit.measured and (fit.failure or protocol.reports_usage):
        reason = f"calibration failed ({fit.failure.message})" if fit.failure else "the server gave no usable counts"
        yield Note(NoticeCode.NOT_CALIBRATED, f"Prompt lengths assume one token a word, since {reason}.")
    shortest, least = workload.prompt_length.at(0.01), round(fit.template_tokens + fit.tokens_per_word)
    if least > shortest + 2:
        message = f"The chat template makes every prompt at least {least} tokens, and some were to have {shortest}."
        yield Note(NoticeCode.PROMPT_BELOW_TEMPLATE, message, f"Ask for prompt_tokens of {least} or more.")


def _file_notes(part: Part, destination: Destination) -> Iterator[Note]:
    if not part.workload.file:
        return
    if unsent := unsent_columns(part):
        remedy = "To send several columns of text as one prompt, list them: `column: [question, document]`."
        yield Note(NoticeCode.UNSENT_COLUMNS, unsent, remedy)
    for remark in file_remarks(part.workload.contents, destination):
        yield Note(NoticeCode.TRACE_ROWS_CHANGED, *remark)
    entries, limit = part.workload.entries, destination.limit
    if limit and (long := sum(entry.prompt_size > limit.for_prompt for entry in entries)):
        message = f"{long:,} of {len(entries):,} prompts look longer than the limit of {limit.for_prompt:,} tokens."
        yield Note(
            NoticeCode.PROMPTS_TOO_LONG, message, "They are sent as they are; remove them if they should not count."
        )
