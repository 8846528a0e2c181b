"""Sends a route's share of the user's requests, and shrinks each one that goes wrong to a cause."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial

from infercheck.answers.expectations import unmet_expectation
from infercheck.answers.markers import without_reasoning
from infercheck.discovery.limits import limit_in_error
from infercheck.probe.cases.tool_definitions import WEATHER
from infercheck.probe.cases.valid_requests import TOOL_TOKENS
from infercheck.probe.client.ask import ask, largest_max_tokens, room_to_reason
from infercheck.probe.client.observation import NO_LIMIT, Attempt, Inconclusive, Observation, Purpose
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.generated.symptoms import Kind, Symptom, failure_of, is_cut
from infercheck.probe.own.bodies import Body, BodyPath, Source
from infercheck.probe.own.reducing import Reduced, features_of, reduce_body
from infercheck.probe.own.routing import sources_for
from infercheck.probe.own.sending import at_most, attempt_for, is_constrained, limit_of, with_options
from infercheck.probe.own.symptoms import differences, symptoms_of
from infercheck.probe.shrinking import Tries
from infercheck.protocols.core import demands
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.request_spec import Option
from infercheck.protocols.own_requests import tools_in

_FEW_REQUESTS = 4
"""So few are an incident, and each is read to its end."""
_TEXT_TOKENS, _CONSTRAINED_TOKENS = 48, 192
_MOST_WITH_TWINS = 8
_MOST_TOOLS = 16
_MOST_SHRUNK = 8
_TRIES = {Kind.FAILURE: 120, Kind.REFUSAL: 120}
_TRIES_THAT_GENERATE = 24
_QUICKEST_HANG_S = 3.0
_LONG_PROMPT_TOKENS = 2000
_NEVER_WRITTEN = "~q7z~"


class Twin(Enum):
    """A change to a request that must change nothing in its reply."""

    STREAMED = "when it is streamed"
    IDLE = "with a stop string that never matches, and log probabilities"
    REPEATED = "when it is sent again"


@dataclass
class Cause:
    symptom: Symptom
    observation: Observation
    needs: tuple[str, ...]
    sources: list[Source]
    twin: Twin | None = None


@dataclass
class Examination:
    route: ModelRoute
    causes: list[Cause] = field(default_factory=list)
    answered: int = 0
    unjudged: Counter[str] = field(default_factory=Counter)
    """The requests that gave no verdict, by the reason."""
    _shrunk: int = 0
    _is_incident: bool = False

    def run(self, sources: list[Source], most_with_twins: int) -> "Examination":
        self._is_incident = len(sources) <= _FEW_REQUESTS and all(each.tool is None for each in sources)
        with self.route.session.until_out_of_time():
            self.route.prepare(self._both_ways, sources)
            for number, source in enumerate(sources):
                try:
                    self._examine(source, with_twins=number < most_with_twins)
                except Inconclusive as reason:
                    self.unjudged[str(reason).removeprefix(source.name).strip(" :,")] += 1
        return self

    def _examine(self, source: Source, with_twins: bool) -> None:
        route, sent = self.route, self._both_ways(source)
        found: dict[Symptom, Observation] = {}
        for observation in filter(failure_of, sent):
            route.note_reported(observation)
        for observation in sent:
            if limit_in_error(observation.exchange.body) and observation.refused:
                raise Inconclusive("the prompt is too long for the model")
            if observation.hung and (observation.attempt.prompt_tokens or 0) > _LONG_PROMPT_TOKENS:
                raise Inconclusive("a long prompt was not answered in time; raise --timeout")
            # One fault may take another form in a stream.
            kinds = {symptom.kind for symptom in found}
            found |= {each: observation for each in symptoms_of(route.protocol, observation) if each.kind not in kinds}
        self.answered += sent[0].ran_the_model
        for symptom, observation in found.items():
            self._diagnose(source, observation.attempt.request.body, symptom)
        if not found and all(each.ran_the_model for each in sent):
            self._check_expectation(source, sent[0])
            for twin, body in self._relations(source, sent, with_twins):
                for symptom in self._symptoms(source, body, twin):
                    self._diagnose(source, body, symptom, twin)
                    return

    def _both_ways(self, source: Source) -> list[Observation]:
        """The stream goes first, since only a stream can be left once it shows that the answer is a long one."""
        route = self.route
        whole, limit = source.body(route.protocol, route.model), route.probed.limit
        if limit and source.tool is None and (source.entry.prompt_tokens or 0) > limit.for_prompt:
            raise Inconclusive("the prompt is too long for the model")
        if route.protocol.task is not Task.GENERATE:
            return [self._send(source, whole)]
        if source.tool is not None:
            whole = self._greedy(whole)
        most = self._most_tokens(whole)
        if route.working_stream() is None:
            return [self._send(source, at_most(route, whole, most))]
        streamed = self._streamed(whole)
        is_ours = source.entry.body is None or source.tool is not None
        stream = self._send(
            source, streamed if route.can_disconnect_early() and not is_ours else at_most(route, streamed, most)
        )
        if not is_ours and not (stream.answered and is_cut(stream)):
            unstreamed = self._send(source, whole)
            # A sampled answer may run on this time. That is no hang.
            if not unstreamed.hung or limit_of(route, whole) <= most:
                return [unstreamed, stream]
            route.note_reported(unstreamed)
        return [self._send(source, at_most(route, whole, most)), stream]

    def _most_tokens(self, body: Body) -> int:
        route = self.route
        if route.protocol.task is not Task.GENERATE:
            return 0
        most, room = largest_max_tokens(route), room_to_reason(route) or 0
        return (
            most
            if self._is_incident
            else min(most, room + (_CONSTRAINED_TOKENS if is_constrained(body) else _TEXT_TOKENS))
        )

    def _greedy(self, body: Body) -> Body:
        return with_options(self.route, body, self.route.accepted(Option.TEMPERATURE))

    def _streamed(self, body: Body) -> Body:
        return with_options(self.route, body, self.route.accepted(Option.USAGE), stream=True)

    def _relations(self, source: Source, sent: list[Observation], with_twins: bool) -> Iterator[tuple[Twin, Body]]:
        route, body = self.route, sent[0].attempt.request.body
        if route.protocol.task is not Task.GENERATE:
            yield from [(Twin.REPEATED, body)] * with_twins
            return
        if with_twins and route.accepted(Option.TEMPERATURE):
            most = (room_to_reason(route) or 0) + (_CONSTRAINED_TOKENS if is_constrained(body) else _TEXT_TOKENS)
            greedy = at_most(route, self._greedy(body), most)
            yield from [(Twin.STREAMED, greedy)] * (len(sent) > 1)
            yield from [(Twin.IDLE, greedy)] * (source.tool is None)
        elif len(sent) > 1 and differences(route.protocol, sent[1], sent[0], is_greedy=False):
            yield Twin.STREAMED, at_most(route, body, self._most_tokens(body))

    def _twin_of(self, body: Body, twin: Twin) -> Body:
        if twin is Twin.IDLE:
            stop = {} if demands.has_stop_strings(body) else {Option.STOP: [_NEVER_WRITTEN]}
            return with_options(self.route, body, stop | ({} if body.get("logprobs") else {Option.LOGPROBS: 1}))
        return self._streamed(body) if twin is Twin.STREAMED else body

    def _attempt(self, source: Source, body: Body, dropped: tuple[BodyPath, ...] = ()) -> Attempt:
        attempt = attempt_for(self.route, source, body, dropped)
        return replace(attempt, disconnect_after=self._most_tokens(body) + 8) if attempt.request.stream else attempt

    def _send(self, source: Source, body: Body, purpose: Purpose = Purpose.VALID, again: bool = False) -> Observation:
        attempt = replace(self._attempt(source, body), purpose=purpose)
        key = (attempt.request.path, attempt.request.content())
        return self.route.call(attempt) if again else self.route.once(key, lambda: self.route.call(attempt))

    def _symptoms(self, source: Source, body: Body, twin: Twin | None, again: bool = False) -> list[Symptom]:
        protocol = self.route.protocol
        plain = self._send(source, body, Purpose.OWN, again)
        if twin is None:
            return symptoms_of(protocol, plain)
        changed = self._send(source, self._twin_of(body, twin), Purpose.OWN, again or twin is Twin.REPEATED)
        # A server may decline what was added, and the checks of generated requests judge how it does so.
        return differences(protocol, changed, plain, body == self._greedy(body)) if changed.ran_the_model else []

    def _check_expectation(self, source: Source, observation: Observation) -> None:
        expected, reply = source.entry.expected, observation.reply
        if expected is None or source.tool is not None or len(source.entry.turns) > 1 or is_cut(observation):
            return
        if wanted := unmet_expectation(expected, without_reasoning(reply.text), reply.document, self.route.model.name):
            wanted = "what the row's `expect` says" if source.file.is_private else wanted
            symptom = Symptom(Kind.DAMAGE, "expect", wanted, "the reply does not meet `expect`", answer=reply.text)
            self.causes.append(Cause(symptom, observation, ("expect",), [source]))

    def _diagnose(self, source: Source, body: Body, symptom: Symptom, twin: Twin | None = None) -> None:
        alike = [cause for cause in self.causes if cause.symptom == symptom]
        known = next((cause for cause in alike if set(cause.needs) <= set(features_of(body))), None)
        if known or (alike and self._shrunk >= _MOST_SHRUNK):
            (known or alike[0]).sources.append(source)
            return
        # The session has repeated a failure already. Greedy text can differ by chance, so a difference must stay.
        repeats = 0 if symptom.kind in _TRIES else 2 if twin else 1
        if not all(symptom in self._symptoms(source, body, twin, again=True) for _ in range(repeats)):
            return
        self._shrunk += 1
        reduced = self._reduced(source, body, symptom, twin)
        observation = self._for_the_report(source, reduced, twin)
        shown = (
            [symptom] if twin else [each for each in symptoms_of(self.route.protocol, observation) if each == symptom]
        )
        if not shown:
            reduced, observation = Reduced(body, ("its own text",), ()), self._send(source, body)
        cause = Cause([*shown, symptom][0], observation, reduced.needs, [source], twin)
        if same := next((each for each in alike if each.needs == cause.needs), None):
            same.sources.append(source)
        else:
            self.causes.append(cause)

    def _reduced(self, source: Source, body: Body, symptom: Symptom, twin: Twin | None) -> Reduced:
        route, hangs = self.route, "timeout" in symptom.key
        tries = Tries(_TRIES_THAT_GENERATE if hangs else _TRIES.get(symptom.kind, _TRIES_THAT_GENERATE))
        tries.left *= self._shrunk <= _MOST_SHRUNK
        # Without its limit, a candidate that works would write a whole answer.
        limit = route.protocol.max_tokens_field or ""
        kept = {limit.partition(".")[0], "max_completion_tokens", *(["temperature"] if twin else [])}
        short = at_most(route, body, route.model.dialect.least_max_tokens + _TEXT_TOKENS // 6)
        still_fails = partial(self._still_shows, source, symptom, twin)
        if symptom.kind in _TRIES and short != body:
            if still_fails(short):
                return reduce_body(route.protocol, short, frozenset(kept), still_fails, tries)
            reduced = reduce_body(route.protocol, body, frozenset(kept), still_fails, tries)
            return replace(
                reduced,
                needs=(
                    *reduced.needs,
                    "a long answer" if limit_of(route, body) < NO_LIMIT else "no limit on the answer",
                ),
            )
        return reduce_body(route.protocol, body, frozenset(kept), still_fails, tries)

    def _still_shows(self, source: Source, symptom: Symptom, twin: Twin | None, candidate: Body) -> bool:
        route = self.route
        try:
            if twin:
                return symptom in self._symptoms(source, candidate, twin)
            attempt = replace(
                self._attempt(source, candidate), purpose=Purpose.OWN, repeatable=False, may_be_absent=True
            )
            if "timeout" in symptom.key:
                slowest_s = route.session.intermittent[route.model.name].slowest_answer_s
                attempt = replace(attempt, timeout_s=min(attempt.timeout_s or 0, max(_QUICKEST_HANG_S, 4 * slowest_s)))
            return symptom in symptoms_of(route.protocol, route.call(attempt))
        except Inconclusive:
            return False

    def _for_the_report(self, source: Source, reduced: Reduced, twin: Twin | None) -> Observation:
        """Sends the shrunk request once more, as the finding's command will."""
        final = reduced.start or reduced.body
        attempt = self._attempt(source, self._twin_of(final, twin) if twin else final, reduced.dropped or ())
        if reduced.dropped is None:
            attempt = replace(attempt, request=replace(attempt.request, private=None))
        return self.route.call(replace(attempt, purpose=Purpose.OWN))


def examined_requests(route: ModelRoute) -> Examination:
    return route.once("own requests", lambda: Examination(route).run(sources_for(route), _MOST_WITH_TWINS))


def tool_sources(route: ModelRoute) -> list[Source]:
    """One for each distinct tool in the route's requests."""
    distinct: dict[str, Source] = {}
    for source in sources_for(route) if Option.TOOLS in route.protocol.options else ():
        for index, tool in enumerate(tools_in(source.entry.body or {})):
            distinct.setdefault(repr((tool.name, tool.schema)), replace(source, tool=index))
    return list(distinct.values())


def examined_tools(route: ModelRoute) -> Examination:
    def run() -> Examination:
        # The longest schemas have the most that a grammar can trip on.
        sources = sorted(tool_sources(route), key=lambda each: -len(str(each.body(route.protocol, route.model))))
        choice = _way_to_force(route)
        examination = Examination(route).run(
            [replace(each, choice=choice) for each in sources[:_MOST_TOOLS]], _MOST_TOOLS
        )
        if len(sources) > _MOST_TOOLS:
            examination.unjudged[f"only the {_MOST_TOOLS} largest tools are tried"] = len(sources) - _MOST_TOOLS
        return examination

    return route.once("own tools", run)


def _way_to_force(route: ModelRoute) -> str | None:
    """The tool_choice that gets a call of a simple tool. With None, calls are only invited."""
    for choice in ("named", "required") if Option.TOOL_CHOICE in route.protocol.options else ():
        options = {Option.TOOLS: (WEATHER,), Option.TOOL_CHOICE: choice}
        spec = route.small(TOOL_TOKENS, prompt="Say hello.", stream=route.protocol.streams, options=options)
        if (observation := ask(route, "a forced tool call", spec)).reply.tool_calls:
            return choice
        if observation.unserved and choice == "required":
            raise Inconclusive(f"even a simple tool is not taken ({observation.summary})")
    return None
