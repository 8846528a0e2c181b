"""A fault that has been shrunk to the features that it needs, and how a finding says so."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from infercheck.probe.client.observation import Observation
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.client.sender import Stopped
from infercheck.probe.generated.features import Effect, Feature, leaves, marks_of
from infercheck.probe.generated.symptoms import Kind, Symptom, failure_of, gist_of

_MOST_OF_A_KIND = 2
"""A fault that needs more definitions than this needs their number, and not what is in them."""
_TELLING_OVERLAP = 3
"""Cases that fail alike and share this many features are one fault, to which the others only open a way."""


@dataclass(frozen=True)
class Case:
    """The smallest request that shows a symptom."""

    features: tuple[Feature, ...]
    """In the order of their catalogue."""
    symptom: Symptom
    observation: Observation
    marks: frozenset[Hashable]
    """Those that its features add to the plain request."""
    remark: str = ""
    """What else the shrinking has shown, such as the size at which the fault begins."""

    @property
    def kinds(self) -> frozenset[str]:
        return frozenset(feature.kind or feature.name for feature in leaves(self.features))


@dataclass(eq=False)
class Cause:
    """Cases that fail alike, and differ only in features of one kind, or in that one has all that another has."""

    cases: list[Case] = field(default_factory=list)
    is_reported: bool = False
    is_doubtful: bool = False
    """It showed on one wording only, so a slip of the model may have set it off."""

    @property
    def first(self) -> Case:
        return self._simplest[0]

    @property
    def symptom(self) -> Symptom:
        return self.first.symptom

    @property
    def _simplest(self) -> list[Case]:
        """The cases that no other explains."""
        cases = [case for case in self.cases if not any(other.marks < case.marks for other in self.cases)]
        alike = [case for case in cases if case.kinds == cases[0].kinds]
        return sorted(alike, key=lambda case: [feature.name for feature in case.features], reverse=True)

    def takes(self, case: Case) -> bool:
        return any(_fail_alike(case, own) and _are_related(case, own) for own in self.cases)

    def explains(self, observation: Observation, check: str = "") -> bool:
        """Whether this is why the request failed, or why the given check finds fault with its reply."""
        spec, symptom = observation.attempt.spec, self.symptom
        shows_it = check in symptom.known_to if symptom.kind is Kind.FORM else failure_of(observation) == symptom
        if spec is None or not shows_it:
            return False
        marks = marks_of(spec)
        cases = (case for case in self.cases if case.marks <= marks)
        if symptom.kind is Kind.FORM or observation.attempt.is_generated:
            return any(cases)
        return any(_message(case.observation) == _message(observation) for case in cases)

    @property
    def needs(self) -> tuple[str, ...]:
        """Where several features of one kind will do, the kind stands for them."""
        return tuple(group[0].name if len(group) == 1 else group[0].kind for group in self._alternatives())

    def _alternatives(self) -> list[list[Feature]]:
        own = leaves(self.first.features)
        if len(own) > _MOST_OF_A_KIND and len(self.first.kinds) == 1 and own[0].kind == "tool-schema":
            return [[replace(own[0], name="many-tools", words=f"{len(own) + 1} tools")]]
        others = dict.fromkeys(each for case in self._simplest for each in leaves(case.features) if each not in own)
        return [[feature, *(each for each in others if each.kind and each.kind == feature.kind)] for feature in own]

    def sentence(self, observed: str) -> str:
        """Such as: 500 when `stop` and a JSON schema are sent together; each works alone."""
        groups = self._alternatives()
        if not groups:
            return observed
        words = [
            group[0].words + (f" (or {', or '.join(each.words for each in group[1:3])})" if group[1:] else "")
            for group in groups
        ]
        when = f"when {listed(words)} are sent together" if len(words) > 1 else f"for a request with {words[0]}"
        when = "when the request is streamed" if self.needs == ("stream",) else when
        remark = f"; {self.first.remark}" if self.first.remark else ""
        if self.symptom.kind in (Kind.FAILURE, Kind.REFUSAL):
            status, colon, message = observed.partition(": ")
            if colon and len(status) < 60:
                return f"{status} {when}{remark}. The server says: {message}"
        return f"{observed.rstrip('.')}{',' if ',' in observed or ':' in observed else ''} {when}{remark}"

    @property
    def changes_nothing(self) -> list[Feature]:
        return [feature for feature in self.first.features if feature.effect is Effect.NONE]


def known_causes(route: ModelRoute) -> list[Cause]:
    """All that the route's searches have found. They add to this list."""
    try:
        return route.once("causes", list[Cause])
    except Stopped:
        return []


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1]))) if words else ""


def _message(observation: Observation) -> str:
    return gist_of(observation.reply.message)


def _fail_alike(first: Case, second: Case) -> bool:
    return first.symptom == second.symptom and _message(first.observation) == _message(second.observation)


def _are_related(first: Case, second: Case) -> bool:
    is_within = first.marks < second.marks or second.marks < first.marks
    return first.kinds == second.kinds or is_within or len({*first.features} & {*second.features}) >= _TELLING_OVERLAP
