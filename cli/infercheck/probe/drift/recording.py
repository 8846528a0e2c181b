"""Asks a model for its fingerprint, and measures how much its answers change by themselves."""

import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from infercheck.answers.fingerprint import prompts
from infercheck.answers.fingerprint.distance import Method, Pair, averaged, distance, method_for
from infercheck.answers.fingerprint.reading import ALTERNATIVES, is_unsure, short_hash
from infercheck.probe.client.observation import Inconclusive, Observation
from infercheck.probe.client.reproduce import command_for
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.client.session import FEWEST_SAMPLES
from infercheck.probe.client.slots import MAX_IN_FLIGHT
from infercheck.probe.drift.replies import answer_of
from infercheck.protocols.core.protocol import AUDIO_TASKS, Task
from infercheck.protocols.core.request_spec import Option, RequestSpec
from infercheck.results.fingerprint import Answer, Fingerprint
from infercheck.threads import in_parallel

_TOKEN_BUDGET = 4500
"""The prompt tokens that a model's fingerprints and repeats may cost. The rest of 5,000 is left for detection."""

_TOKENS_WITH_LOGPROBS = 3
_TOKENS_OF_TEXT = 8
_TOKENS_PAST_A_FIXED_OPENING = 16
_PLAIN_PROMPTS = 6
_REPEATS_ALONE = 3
_USUAL_CONTEXT = 2048
_LONGEST_TO_EMBED = 512
"""llama.cpp and Ollama fail on more than their default batch, whatever the context."""
_GATEWAY_REQUESTS = 30
_TOO_COSTLY = "the server ignores max_tokens, so a fingerprint would cost too much"


@dataclass
class Recording:
    """One route's fingerprint, and the means to send its inputs again."""

    route: ModelRoute
    options: dict[Option, object] = field(default_factory=dict)
    max_tokens: int = _TOKENS_WITH_LOGPROBS
    takes_stop: bool = True
    observations: dict[str, Observation] = field(default_factory=dict)
    """The first reply to each input, refusals included."""
    answers: dict[str, Answer] = field(default_factory=dict)
    repeats: dict[str, list[Answer]] = field(default_factory=dict)
    spent: int = 0
    fingerprint: Fingerprint = field(init=False)

    @property
    def method(self) -> Method:
        return method_for(self.route.protocol.task, self.answers.values())

    @property
    def short_names(self) -> list[str]:
        return [name for name in self.answers if not prompts.is_long(name)]

    def affords(self, short_requests: int, other_tokens: int = 0) -> bool:
        each = max(self.answers[name].prompt_tokens or 0 for name in self.short_names)
        return self.spent + short_requests * each + other_tokens <= _TOKEN_BUDGET

    def spec(self, name: str) -> RequestSpec:
        protocol = self.route.protocol
        if protocol.task in (Task.INFER, Task.DECIDE):
            return self.route.small()
        text = prompts.input_text(name, protocol.takes_messages)
        documents = prompts.PASSAGES if protocol.task is Task.RANK else ()
        return RequestSpec(text, self.max_tokens, texts=documents, options=dict(self.options))

    def send(self, name: str, spec: RequestSpec | None = None) -> Observation:
        attempt = self.route.attempt(f"the fingerprint's input {name}", spec or self.spec(name))
        observation = self.route.call(attempt)
        self.spent += observation.reply.prompt_tokens or 0
        return observation

    def send_again(self, name: str) -> Observation:
        """A stop string that never matches gets past a gateway's response cache, and leaves the prompt as it is."""
        spec = self.spec(name)
        if self.takes_stop and Option.STOP in self.route.protocol.options:
            options = {**spec.options, Option.STOP: [f"~{secrets.token_hex(4)}"]}
            if (observation := self.send(name, replace(spec, options=options))).ran_the_model:
                return observation
            self.takes_stop = False
        return self.send(name, spec)


def is_fingerprinted(route: ModelRoute) -> bool:
    return route.works and route.is_primary and route.protocol.task not in AUDIO_TASKS


def recordings_of(route: ModelRoute) -> list[Recording]:
    """The fingerprints of the model's primary route and, for a chat model, of plain completions too.

    The second tells a changed template from changed weights.
    """
    recordings = [route.once("fingerprint", lambda: _record(route))]
    others = (each for each in route.probed.routes if each.works and each.protocol.task is route.protocol.task)
    plain = next((each for each in others if not each.protocol.takes_messages), None)
    if plain and route.protocol.takes_messages and recordings[0].method is Method.PROBABILITIES:
        with suppress(Inconclusive):
            recordings.append(plain.once("fingerprint", lambda: _record_plain(plain, recordings[0])))
    return recordings


def fingerprints_of(route: ModelRoute) -> list[Fingerprint]:
    return [each.fingerprint for each in recordings_of(route)]


def _record(route: ModelRoute) -> Recording:
    recording = _first_answers(route, prompts.short_inputs(route.protocol.task))
    short, reference = recording.short_names, route.session.settings.reference
    # A long chat template makes every request costly. Then the long prompts and some repeats give way.
    later = FEWEST_SAMPLES + (_GATEWAY_REQUESTS if reference and reference.server else 0)
    for name, tokens in _long_inputs(route).items():
        if recording.affords(later + _REPEATS_ALONE + len(short), tokens) and route.spend_prompt_budget(tokens):
            _ask(recording, name)
    _finish(recording)
    alone = _repeat(recording, (short * _REPEATS_ALONE)[:_REPEATS_ALONE], 1)
    wanted = (short * MAX_IN_FLIGHT)[: max(len(short), MAX_IN_FLIGHT)]
    while len(wanted) > MAX_IN_FLIGHT and not recording.affords(later + len(wanted)):
        wanted.pop()
    together = _repeat(recording, wanted, MAX_IN_FLIGHT)
    fingerprint = recording.fingerprint
    fingerprint.noise_alone, fingerprint.noise_concurrent = (
        round(distance(recording.method, pairs), 4) if pairs else None for pairs in (alone, together)
    )
    fingerprint.noise = round(distance(recording.method, alone + together), 4)
    fingerprint.answers = {
        name: averaged(each, recording.repeats.get(name, [])) for name, each in recording.answers.items()
    }
    if route.protocol.task is Task.GENERATE:
        fingerprint.text_noise = round(distance(Method.TEXT, alone + together), 4)
    # Some servers leave cached tokens out of the count, which then says nothing about the template.
    if any(first.prompt_tokens != again.prompt_tokens for first, again in alone + together):
        fingerprint.answers = {
            name: answer.model_copy(update={"prompt_tokens": None}) for name, answer in fingerprint.answers.items()
        }
    route.probed.fingerprints.append(fingerprint)
    return recording


def _record_plain(route: ModelRoute, chat: Recording) -> Recording:
    """The same engine computes both, so the noise is not measured twice."""
    recording = _first_answers(route, prompts.short_inputs(Task.GENERATE)[:_PLAIN_PROMPTS])
    chat.spent += recording.spent
    _finish(recording)
    noise = chat.fingerprint.model_dump(include={"noise", "text_noise"})
    recording.fingerprint = recording.fingerprint.model_copy(update=noise)
    route.probed.fingerprints.append(recording.fingerprint)
    return recording


def _first_answers(route: ModelRoute, names: Sequence[str]) -> Recording:
    if route.ignores_max_tokens:
        raise Inconclusive(_TOO_COSTLY)
    recording = Recording(route)
    if route.protocol.task is Task.GENERATE:
        _choose_request(recording, names[0])
    for name in names:
        if name not in recording.answers and (observation := _ask(recording, name)).hung:
            raise Inconclusive(f"{observation.case} timed out")
    if 2 * len(recording.answers) <= len(names):
        failure = next(each for each in recording.observations.values() if not each.ran_the_model)
        raise Inconclusive(f"no fingerprint was taken, since {failure.case} got {failure.summary}")
    return recording


def _choose_request(recording: Recording, name: str) -> None:
    """Finds out with the first prompt whether the server gives log probabilities, and how many tokens are needed."""
    route = recording.route
    recording.options = dict(route.accepted(Option.TEMPERATURE))
    if Option.LOGPROBS in route.protocol.options:
        recording.options[Option.LOGPROBS] = ALTERNATIVES
    reply = _ask(recording, name).reply
    is_long_winded = (reply.output_tokens or 0) > _TOKENS_PAST_A_FIXED_OPENING and not reply.declares_reasoning
    if is_long_winded and route.session.settings.reference is None:
        raise Inconclusive(_TOO_COSTLY)
    positions = recording.answers[name].positions if name in recording.answers else []
    # A reasoning model opens every reply with the same few tokens.
    has_fixed_opening = reply.reasoning or reply.declares_reasoning or reply.text.lstrip().startswith("<")
    if not positions:
        recording.options.pop(Option.LOGPROBS, None)
        recording.max_tokens = _TOKENS_OF_TEXT
    if has_fixed_opening or (positions and not any(map(is_unsure, positions))):
        recording.max_tokens = _TOKENS_PAST_A_FIXED_OPENING
    if recording.max_tokens != _TOKENS_WITH_LOGPROBS:
        recording.answers.clear()


def _ask(recording: Recording, name: str) -> Observation:
    observation = recording.observations[name] = recording.send(name)
    if observation.ran_the_model:
        recording.answers[name] = answer_of(observation.reply)
    return observation


def _long_inputs(route: ModelRoute) -> dict[str, int]:
    """Those that leave room for a template. A prompt that may be over the limit is no gentle request."""
    limit, task = route.probed.limit, route.protocol.task
    if task not in (Task.GENERATE, Task.EMBED) or not (limit or route.session.settings.reaches("standard")):
        return {}
    room = limit.for_prompt if limit else _USUAL_CONTEXT
    room = min(room, _LONGEST_TO_EMBED) if task is Task.EMBED else room
    return {name: tokens for name, tokens in prompts.LONG_TOKENS.items() if tokens <= 0.7 * room}


def _repeat(recording: Recording, names: Sequence[str], width: int) -> list[Pair]:
    pairs = []
    for name, observation in zip(names, in_parallel(recording.send_again, names, width), strict=True):
        if observation.ran_the_model:
            recording.repeats.setdefault(name, []).append(again := answer_of(observation.reply))
            pairs.append((recording.answers[name], again))
    return pairs


def _finish(recording: Recording) -> None:
    route, model = recording.route, recording.route.model
    given = json.dumps(model.sample, sort_keys=True, default=str) if model.sample is not None else repr(model.inputs)
    recording.fingerprint = Fingerprint(
        version=prompts.VERSION,
        model=model.name,
        protocol=route.protocol.name,
        route=route.protocol.route(model),
        task=route.protocol.task.value,
        is_chat=route.protocol.takes_messages,
        input_hash=short_hash(given) if route.protocol.task is Task.INFER else None,
        day=datetime.now(UTC).date(),
        answers=recording.answers,
        curl=command_for(route, recording.observations[recording.short_names[0]], inline=True),
    )
