"""Sends a route's generated requests, and shrinks each one that goes wrong to a cause."""

import random
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from infercheck.answers.reasoning import LEAST_ROOM
from infercheck.discovery.limits import limit_in_error
from infercheck.probe.cases.accounting import fewest_tokens
from infercheck.probe.client.ask import room_to_reason
from infercheck.probe.client.observation import Attempt, Inconclusive, Observation, Purpose
from infercheck.probe.client.route import ModelRoute, all_routes
from infercheck.probe.client.slots import MAX_IN_FLIGHT
from infercheck.probe.client.token_costs import OverBudget
from infercheck.probe.generated.catalogue import features_of, wordings_of
from infercheck.probe.generated.causes import Case, Cause, known_causes, listed
from infercheck.probe.generated.covering import Covering
from infercheck.probe.generated.features import (
    Effect,
    Feature,
    Hides,
    Row,
    Wording,
    as_sent,
    has,
    hidden_by,
    leaves,
    marks_of,
    without_orphans,
)
from infercheck.probe.generated.relations import SEEN_IN_USAGE, differences, is_suspect, twin_of
from infercheck.probe.generated.reviews import review_symptoms
from infercheck.probe.generated.symptoms import (
    FORCED,
    FORMATTED,
    Kind,
    Symptom,
    failure_of,
    symptoms_of,
)
from infercheck.probe.shrinking import Tries, shrink_parts, shrink_size
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.request_spec import Option, RequestSpec
from infercheck.results.redaction import redacting_logger

_CALL_TOKENS = 48
_PLAIN_TOKENS = 80
"""The question, a template's default system prompt, and the answer."""
_LEAST_CONTEXT = 512
_TRIES_OF_ONE_FAULT = 60
_MOST_FAULTS_SHRUNK = 16
_MOST_ROUNDS = 12
_MOST_NAMED = 4
_MOST_IDLE_DRAWS = 50
"""After this many draws with nothing new or affordable in them, exploring ends."""
_KEPT_TOKENS = 25_000
_QUICKEST_HANG_S = 3.0
_STOPS = (Kind.FAILURE, Kind.REFUSAL)

_log = redacting_logger(__name__)


class Search:
    """What is found is added to `known_causes`. One thread at a time may use a search."""

    def __init__(
        self, route: ModelRoute, features: Sequence[Feature], wordings: tuple[Wording, Wording], brief: bool = False
    ) -> None:
        """A brief search asks for one token, and so sees only failures and refusals."""
        self.route, self.features, self.wordings = route, features, wordings
        self.unsent: Inconclusive | None = None
        """Why a request could not be sent, if one could not."""
        self.left_out: str | None = None
        """Why some costly requests were not sent, if so."""
        self.causes: list[Cause] = []
        self.rows_sent = 0
        self._answered: list[Row] = []
        self._brief = brief
        self._cases: list[tuple[Row, Symptom]] = []
        self._shrunk = 0
        limit = route.probed.limit
        self.most_tokens = max(limit.for_prompt, _LEAST_CONTEXT) - _PLAIN_TOKENS if limit else 1 << 20
        self._covering = Covering(features, self.most_tokens, route.has_small_context and not route.is_primary)
        generates = route.protocol.task is Task.GENERATE
        self._room = room_to_reason(route) if generates and not brief else 0

    def cover_pairs(self) -> None:
        """A row that fails hides its other pairs, so those are planned again without what it needed."""
        self.examine_all([self._largest_idle_row()], compare=True)
        for _ in range(_MOST_ROUNDS):
            if not (plan := self.send_ahead()):
                return
            for row, compare in plan:
                if not self._is_ruled_out(row):
                    self.examine(row, compare)
        self.unsent = Inconclusive("so many combinations fail that some pairs were never tried")

    def send_ahead(self) -> list[tuple[Row, bool]]:
        """Plans the open pairs, and says which rows get a twin. If the model batches, it sends them side by side."""
        streamed: set[Feature] = set()
        plan = [(row, self._is_worth_a_twin(row, streamed)) for row in self._covering.plan()]
        rows = [row for row, _ in plan] + [twin_of(row) for row, compare in plan if compare]
        self.route.prepare(self.send, [*rows, self._largest_idle_row(), frozenset()])
        return plan

    def explore(self, chance: random.Random, seconds: float) -> None:
        """Draws deeper combinations until the time is up."""
        deadline, self._shrunk = time.monotonic() + seconds, 0
        drawn, idle_draws = set[Row](), 0
        while time.monotonic() < deadline and idle_draws < _MOST_IDLE_DRAWS and not self.unsent:
            rows = dict.fromkeys(self._covering.draw(chance) for _ in range(MAX_IN_FLIGHT))
            new = [row for row in rows if row not in drawn and self._is_affordable(row)]
            idle_draws = 0 if new else idle_draws + 1
            drawn.update(new)
            self.route.prepare(self.send, [*new, *map(twin_of, new)])
            for row in new:
                self.examine(row, compare=True)

    def examine_all(self, rows: Sequence[Row], compare: bool = False) -> None:
        """Whatever stops a row is taken out of it, so that the rest is still tried."""
        self.route.prepare(self.send, rows)
        for row in rows:
            self.examine(row, compare)
            while blocked := [needs for needs, symptom in self._cases if needs <= row and symptom.kind in _STOPS]:
                row = without_orphans(row.difference(*map(leaves, blocked)))
                self.examine(row, compare)

    def can_send(self, row: Row) -> bool:
        return not self._is_ruled_out(row) and sum(feature.tokens for feature in row) <= self.most_tokens

    def examine(self, row: Row, compare: bool = False) -> None:
        """Sends the row and shrinks what is wrong with its reply. With `compare`, its twin is sent too."""
        observation, wording = self.send(row), self.wordings[0]
        self.rows_sent += observation is not None
        if observation and observation.ran_the_model:
            self._answered.append(row)
            compare = compare or is_suspect(row, wording, observation, self._room != 0)
        for symptom in self._symptoms(row, wording, compare and not self._brief):
            if not self._is_known(row, symptom) and (compare or symptom.kind is not Kind.DIFFERENCE):
                self._diagnose(row, symptom)
        if observation and _is_of_its_size(row, observation):
            self.left_out = "some requests were too long for the context or the timeout"
        if not self._is_ruled_out(row):
            self._covering.mark_covered(row)

    def spec_of(self, row: Row, wording: Wording | None = None, brief: bool = False) -> RequestSpec:
        wording = wording or self.wordings[0]
        spec = wording.plain
        for feature in self._in_order(row):
            spec = feature.change(spec, wording)
        if self.route.protocol.task is not Task.GENERATE:
            return spec
        if brief or self._brief:
            return replace(spec, max_tokens=fewest_tokens(self.route))
        is_held = has(row, *FORCED, *FORMATTED, "tool-call")
        # Long reasoning is waited for only where a grammar or a parser has to take over after it.
        is_worth_waiting = (self._room or 0) <= LEAST_ROOM or (self.route.is_primary and self._is_short(row))
        room = (self._room or 0) * is_worth_waiting
        return replace(spec, max_tokens=room + (_CALL_TOKENS if is_held else spec.max_tokens))

    def attempt(self, row: Row, wording: Wording | None = None, brief: bool = False) -> Attempt:
        words = [feature.words for feature in leaves(self._in_order(row)) if feature.name != "stream"]
        words = words if len(words) <= _MOST_NAMED else [f"{len(words)} features at once"]
        case = f"a request with {listed(words)}" if words else "a plain request"
        attempt = self.route.attempt(case, self.spec_of(row, wording, brief))
        prefill_s = sum(feature.tokens for feature in row) / 1000 * self.route.session.server.endpoint.timeout_s
        return replace(attempt, is_generated=True, timeout_s=(attempt.timeout_s or 0) + prefill_s)

    def send(
        self, row: Row, wording: Wording | None = None, brief: bool = False, again: bool = False, hurry: bool = False
    ) -> Observation | None:
        """An equal request is sent only once, unless `again`. None if it could not be sent."""
        route, attempt = self.route, self.attempt(row, wording, brief)
        if hurry:
            slowest_s = route.session.intermittent[route.model.name].slowest_answer_s
            attempt = replace(attempt, timeout_s=min(attempt.timeout_s or 0, max(_QUICKEST_HANG_S, 4 * slowest_s)))

        def call() -> Observation:
            tokens = sum(feature.tokens for feature in row if feature.name == "long-prompt")
            if tokens and not route.spend_prompt_budget(tokens):
                raise OverBudget(tokens)
            observation = route.call(attempt)
            if _is_of_its_size(row, observation):
                route.note_reported(observation)
            return observation

        try:
            return call() if again else route.once((attempt.request.path, attempt.request.content()), call)
        except Inconclusive as reason:
            if isinstance(reason, OverBudget) and any(feature.size for feature in row):
                self.left_out = "some long prompts did not fit in what is left of --prompt-budget"
            else:
                self.unsent = reason
            return None

    def _in_order(self, row: Iterable[Feature]) -> list[Feature]:
        return sorted(row, key=self.features.index)

    def _is_short(self, row: Row) -> bool:
        return has(row, *FORCED, *FORMATTED) or all(feature.effect is Effect.NONE for feature in row)

    def _is_affordable(self, row: Row) -> bool:
        """Exploring leaves tokens for the checks that follow it."""
        budget = self.route.session.sender.tokens
        if budget and not budget.affords(_KEPT_TOKENS + sum(feature.tokens for feature in row)):
            self.left_out = "exploring ended early, to stay within --prompt-budget"
            return False
        return True

    def _largest_idle_row(self) -> Row:
        """Its twin is the plain request, which has been sent."""
        slots: dict[str, Feature] = {}
        for feature in self.features:
            if all(each.effect is Effect.NONE for each in as_sent(feature)):
                slots.setdefault(feature.slot or feature.name, feature)
        return frozenset(slots.values())

    def _is_worth_a_twin(self, row: Row, streamed: set[Feature]) -> bool:
        """Each feature is compared with its twin in one greedy stream at least, unless the context is small."""
        if self.route.protocol.task is not Task.GENERATE:
            return True
        if self.route.has_small_context or has(row, "temperature", "default-sampling", "long-prompt", "image"):
            return False
        is_new = has(row, "stream") and not row <= streamed
        streamed |= row if is_new else set()
        is_cheap = self.route.is_primary and self._room is not None and self._room <= LEAST_ROOM
        return is_new or (is_cheap and hidden_by(row) is Hides.NOTHING)

    def _symptoms(
        self, row: Row, wording: Wording, compare: bool, again: bool = False, like: Symptom | None = None
    ) -> list[Symptom]:
        """`like` is the symptom that is being looked for, which may take a cheaper request to see."""
        brief = like is not None and like.kind is Kind.REFUSAL
        observation = self.send(row, wording, brief, again, hurry=like is not None and "timeout" in like.key)
        if observation is None or _is_of_its_size(row, observation):
            return []
        if brief or self._brief:
            return list(filter(None, [failure_of(observation)]))
        found = [
            *symptoms_of(self.route.protocol, row, wording, observation),
            *review_symptoms(self.route, observation),
        ]
        if compare and observation.ran_the_model and twin_of(row) != row:
            twin = self.send(twin_of(row), wording, again=again)
            if twin and not any(map(_explains_a_difference, found)):
                found += differences(self.route.protocol, wording, observation, twin)
        return found

    def _shows(self, symptom: Symptom, row: Row, wording: Wording | None = None, again: bool = False) -> bool:
        compare = symptom.kind is Kind.DIFFERENCE
        return symptom in self._symptoms(row, wording or self.wordings[0], compare, again, symptom)

    def _is_ruled_out(self, row: Row) -> bool:
        return any(needs <= row and symptom.kind in _STOPS for needs, symptom in self._cases)

    def _is_known(self, row: Row, symptom: Symptom) -> bool:
        if symptom.kind in _STOPS:
            return self._is_ruled_out(row)
        if any(needs <= row and known == symptom for needs, known in self._cases):
            return True
        if symptom.kind is not Kind.FORM:
            return not self.route.found.isdisjoint(symptom.known_to)
        simplest = filter(None, (self.route.baseline, self.route.working_stream()))
        return any(symptom in review_symptoms(self.route, each) for each in simplest)

    def _diagnose(self, row: Row, symptom: Symptom) -> None:
        _log.debug("%s; shrinking %s", symptom.observed, self._in_order(row))
        if self._fails_singly(row, symptom):
            return
        if symptom.kind not in (*_STOPS, Kind.FORM) and not self._shows(symptom, row, again=True):
            return
        # Refusals cost next to nothing, and each one found lets more pairs be tried.
        self._shrunk += symptom.kind is not Kind.REFUSAL
        if self._shrunk > _MOST_FAULTS_SHRUNK:
            return

        def candidate(parts: Iterable[Feature]) -> Row:
            # A server may rightly refuse a feature without its companion, which would be another refusal.
            return as_sent(*without_orphans(parts)) if symptom.kind is Kind.REFUSAL else without_orphans(parts)

        # The costly features are left out first, which makes the other tries cheap.
        parts = sorted(
            self._in_order(row), key=lambda each: (not each.is_costly, -each.hides, each.effect is Effect.NONE)
        )
        shrunk = shrink_parts(parts, lambda kept: self._shows(symptom, candidate(kept)), Tries(_TRIES_OF_ONE_FAULT))
        self._confirm(candidate(shrunk.parts), symptom)

    def _fails_singly(self, row: Row, symptom: Symptom) -> bool:
        """Most refusals, and most ignored parameters, need no second feature. Trying that first takes few requests."""
        if symptom.kind is Kind.IGNORED:
            alone = as_sent(*(feature for feature in row if feature.name == symptom.key))
            if is_ignored := self._shows(symptom, alone):
                self._cases.append((alone, symptom))  # The `parameter` checks report it.
            return is_ignored
        if symptom.kind is not Kind.REFUSAL:
            return False
        message = symptom.observed.lower().replace("_", "-")
        untried = self._in_order(row.difference(*self._answered))
        for feature in sorted(untried, key=lambda each: each.name not in message):
            alone = as_sent(feature)
            if self._is_ruled_out(alone) or (observation := self.send(alone, brief=True)) is None:
                continue
            if observation.ran_the_model:
                self._answered.append(alone)
            elif (found := failure_of(observation)) and found.kind is Kind.REFUSAL:
                kept = shrink_parts(self._in_order(alone), partial(self._is_refused_as_sent, found)).parts
                self._confirm(as_sent(*without_orphans(kept)), found)
                if found == symptom:
                    break
        return self._is_ruled_out(row)

    def _is_refused_as_sent(self, symptom: Symptom, parts: Iterable[Feature]) -> bool:
        return self._shows(symptom, as_sent(*without_orphans(parts)))

    def _confirm(self, row: Row, symptom: Symptom) -> None:
        """A cause must show again, and on another wording, while the plain request still does not show it."""
        if not row or not self._shows(symptom, row, again=True):
            return
        if self._shows(symptom, frozenset(), again=True):
            self.route.session.confirm_alive(self.route.model.name)
            return
        self._cases.append((row, symptom))
        if symptom.kind in _STOPS:
            self._covering.forbid(row)
        wording, remarks = self._smallest_sizes(row, symptom)
        compare = symptom.kind is Kind.DIFFERENCE
        shown = self._symptoms(row, wording, compare, like=symptom)
        observation = self.send(row, wording, brief=symptom.kind is Kind.REFUSAL)
        if observation is None or symptom not in shown:
            return
        symptom = shown[shown.index(symptom)]
        # A refusal was never tried without the companions, so they are not known to be needed.
        needed = row - {each.companion for each in row} if symptom.kind is Kind.REFUSAL else row
        if symptom.kind is Kind.DIFFERENCE and symptom.key in SEEN_IN_USAGE:
            needed = frozenset(each for each in needed if each.name != "stream-usage")
        if len(leaves(needed)) > 1 and symptom.kind in _STOPS and all(map(self._works_alone, leaves(needed))):
            remarks.insert(0, "each works alone")
        marks = marks_of(self.spec_of(without_orphans(needed), wording)) - marks_of(self.spec_of(frozenset()))
        if not has(frozenset(leaves(row)), "temperature", "default-sampling"):
            marks -= {(Option.TEMPERATURE, True)}  # It was only there to make several choices valid.
        case = Case(tuple(self._in_order(needed)), symptom, observation, marks, ", and ".join(remarks))
        is_doubtful = symptom.kind is not Kind.REFUSAL and not self._shows(symptom, row, self.wordings[1])
        _log.debug("%s needs %s%s", symptom.observed, case.features, ", on one wording" * is_doubtful)
        if symptom.kind is Kind.FAILURE or not (is_doubtful or _is_the_models(row, symptom)):
            self._record(case, is_doubtful)

    def _works_alone(self, feature: Feature) -> bool:
        if any(feature in row for row in self._answered):
            return True
        observation = self.send(as_sent(feature), brief=True)
        return observation is not None and observation.ran_the_model

    def _smallest_sizes(self, row: Row, symptom: Symptom) -> tuple[Wording, list[str]]:
        wording, remarks = self.wordings[0], []
        for feature in self._in_order(row):
            if size := feature.size:

                def sized(count: int, name: str = feature.name, base: Wording = wording) -> Wording:
                    return replace(base, sizes={**base.sizes, name: count})

                works, fails = shrink_size(
                    size.least, size.usual, lambda count: self._shows(symptom, row, sized(count)), Tries(7), within=0.15
                )
                wording = sized(fails)
                remarks.append(f"it takes {fails:,} {size.unit}, not {works:,}")
        return wording, remarks

    def _record(self, case: Case, is_doubtful: bool) -> None:
        if (cause := next((each for each in known_causes(self.route) if each.takes(case)), None)) is None:
            cause = Cause([case], is_doubtful=is_doubtful)
            known_causes(self.route).append(cause)
        else:
            cause.cases.append(case)
            cause.is_doubtful &= is_doubtful
        if cause not in self.causes:
            self.causes.append(cause)


def _is_of_its_size(row: Row, observation: Observation) -> bool:
    """The `context` checks judge an overflow, and how long a costly prompt may take is only our estimate."""
    is_slow = observation.hung and any(feature.is_costly for feature in row)
    return is_slow or (not observation.answered and limit_in_error(observation.exchange.body) is not None)


def _explains_a_difference(symptom: Symptom) -> bool:
    """A reply that is damaged by itself also differs from its twin, which needs no second report."""
    return symptom.kind in (Kind.DAMAGE, Kind.CALL) and not symptom.may_be_the_model


def _is_the_models(row: Row, symptom: Symptom) -> bool:
    """The model is cleared if the prompt is the plain one, or if the fault needs a feature that it cannot see."""
    effects = {feature.effect for feature in leaves(row)}
    return symptom.may_be_the_model and Effect.PROMPT in effects and Effect.NONE not in effects


def is_searched(route: ModelRoute) -> bool:
    return route.works and route.protocol.task in (Task.GENERATE, Task.EMBED, Task.RANK)


def search_of(route: ModelRoute) -> Search:
    return route.once("search", lambda: Search(route, features_of(route), wordings_of(route)))


def searched(route: ModelRoute) -> Search:
    """The route's search, once it has covered every pair and used its share of --explore."""

    def run() -> Search:
        search, settings = search_of(route), route.session.settings
        with route.session.until_out_of_time():
            peers = list(filter(is_searched, route.probed.routes))
            peers[0].once("sent ahead", lambda: route.prepare(lambda peer: search_of(peer).send_ahead(), peers))
            search.cover_pairs()
            if settings.explore_s:
                # The other half of the time goes to groups.
                routes = sum(map(is_searched, all_routes(route.probed.target_models)))
                search.explore(random.Random(f"{settings.seed} {route.protocol.name}"), settings.explore_s / 2 / routes)
        # A check that reported one of these causes earlier has not seen the requests that met it since.
        for observation in route.sent(Purpose.VALID):
            if any(cause.is_reported and cause.explains(observation) for cause in known_causes(route)):
                route.note_reported(observation)
        return search

    return route.once("generated requests", run)
