"""Timed groups of valid requests: shared prefixes, long beside short, adapters and disconnects.

A reply that is wrong in a group is held against the same request sent alone. If the group breaks again when it is
replayed, it is shrunk to the requests and the traits that it needs.
"""

import random
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from infercheck.answers.questions import MARKER_WORDS, marker_question
from infercheck.probe.cases.filler import MOST_TOKENS_PER_WORD, filler
from infercheck.probe.cases.valid_requests import LONG_ANSWER_PROMPTS
from infercheck.probe.client.observation import Attempt, Observation, Purpose, quoted, written
from infercheck.probe.client.reproduce import command_for
from infercheck.probe.client.token_costs import OverBudget
from infercheck.probe.generated.causes import listed
from infercheck.probe.generated.features import Row, Wording, as_sent, has, leaves, without_orphans
from infercheck.probe.generated.relations import differences, is_suspect
from infercheck.probe.generated.search import Search
from infercheck.probe.generated.symptoms import Kind, Symptom, symptoms_of
from infercheck.probe.shrinking import Tries, shrink_parts
from infercheck.protocols.core.protocol import Task
from infercheck.threads import in_parallel

SHARED, LONG, WRITES, LEAVES = "shared-prefix", "long-prompt", "long-answer", "disconnect"
_TRAIT_WORDS = {
    SHARED: "a prefix that others share",
    LONG: "a long prompt",
    WRITES: "a long answer",
    LEAVES: "a client that disconnects",
}
_FEATURES = (
    *("stream", "logprobs", "stop", "json-schema", "temperature", "choices", "penalties", "tool-choice-named"),
    *("batch", "long-text", "base64", "dimensions", "top-n"),
)
_OTHER_ROUTE = "route"
"""The part of a member that sends it elsewhere than to the primary route."""
_LARGEST_GROUP = 8
_SHARED_WORDS, _LONG_WORDS = 120, 1200
_WORDS_THAT_ANY_ENCODER_READS = 60
_LONG_ANSWER_TOKENS = 64
_REPLAYS, _REPEATS_TO_CONFIRM = 6, 2
_TRIES = 48


@dataclass(frozen=True, eq=False)
class Member:
    search: Search
    """That of its route."""
    number: int
    """It picks the member's code word."""
    at_s: float
    row: Row
    traits: frozenset[str]

    @property
    def words(self) -> str:
        features = (each.words for each in self.search.features if each in leaves(self.row))
        words = [*(text for trait, text in _TRAIT_WORDS.items() if trait in self.traits), *features]
        return f"one with {listed(words)}" if words else "a plain one"


Group = tuple[Member, ...]


class Broken(NamedTuple):
    """One run of a group, in which the victim's reply showed the symptom."""

    group: Group
    sent: list[Observation]
    victim: Member
    symptom: Symptom

    @property
    def observation(self) -> Observation:
        return self.sent[self.group.index(self.victim)]


class GroupExplorer:
    def __init__(self, searches: Sequence[Search], chance: random.Random) -> None:
        """The searches are those of one model's routes, and of its adapters. The first is the primary route's."""
        self._searches, self._chance = searches, chance
        self._session, self._model = searches[0].route.session, searches[0].route.model.name
        self._pace_s = max(searches[0].route.baseline.exchange.elapsed_s if searches[0].route.baseline else 0, 0.01)
        self._runs = 0
        self.last: tuple[Group, list[Observation]] = ((), [])

    def draw(self) -> Group:
        chance = self._chance
        # Each group has its own mix, so that some are all of one kind and others have a little of everything.
        shares = {name: chance.choice((0, 0.3, 0.8)) for name in _TRAIT_WORDS}
        feature_share, spread_s = chance.choice((0, 0.1, 0.3)), chance.choice((0, 0.2, 1, 3)) * self._pace_s

        def member(number: int) -> Member:
            search = self._searches[0] if chance.random() < 0.5 else chance.choice(self._searches)
            traits = {name for name, share in shares.items() if chance.random() < share}
            wanted = [each for each in search.features if each.name in _FEATURES and chance.random() < feature_share]
            if adapters := [each for each in search.features if each.kind == "adapter"]:
                wanted += chance.sample(adapters, chance.randint(0, 1))
            wanted += [each for each in search.features if each.name == "stream" and chance.random() < 0.5]
            if search.route.protocol.task is not Task.GENERATE:
                traits -= {WRITES}
            row = as_sent(*wanted)
            row = row if search.can_send(row) else frozenset()
            return Member(search, number, round(chance.random() * spread_s, 3), row, frozenset(traits))

        return tuple(sorted(map(member, range(chance.randint(2, _LARGEST_GROUP))), key=lambda each: each.at_s))

    def run(self, group: Group, only: Member | None = None) -> list[Broken]:
        """Every run has new prompts and code words, so that no cache helps it, and no model's slip repeats."""
        self._runs += 1
        sender, run = self._session.sender, self._runs
        attempts = [self._attempt(member, run, len(group)) for member in group]

        def send(place: int) -> Observation:
            sender.pause(group[place].at_s - group[0].at_s)
            return sender.send(group[place].search.route.protocol, attempts[place])

        with sender.alone():
            sent = in_parallel(send, range(len(group)), len(group))
        self.last = group, sent
        for member, observation in zip(group, sent, strict=True):
            self._session.suspect(member.search.route.protocol, member.search.route.model.name, [observation])
        self._session.confirm_alive(self._model)
        return [
            Broken(group, sent, member, symptom)
            for member, observation in zip(group, sent, strict=True)
            if LEAVES not in member.traits and (only is None or member.number == only.number)
            for symptom in self._only_in_company(member, run, observation, group)
        ]

    def confirmed(self, broken: Broken) -> Broken | None:
        """The smallest group that breaks in the same way, if this one does so again."""
        hits = replays = 0
        while hits < _REPEATS_TO_CONFIRM and replays < _REPLAYS:
            hits, replays = hits + bool(self._again(broken.group, broken, 1)), replays + 1
        if hits < _REPEATS_TO_CONFIRM or self._again((broken.victim,), broken, _REPLAYS):
            return None
        runs, smallest, tries = (3 if hits == replays else 5), broken, Tries(_TRIES)

        def still_fails(group: Iterable[Member]) -> bool:
            nonlocal smallest
            found = self._again(tuple(sorted(group, key=lambda each: each.at_s)), broken, runs)
            smallest = found or smallest
            return found is not None

        others = [member for member in broken.group if member is not broken.victim]
        # What has been confirmed is reported, even if the tokens run out before it is as small as it could be.
        with suppress(OverBudget):
            shrink_parts(others, lambda kept: bool(kept) and still_fails((*kept, broken.victim)), tries)
            members = smallest.group
            parts = [(member, part) for member in members for part in _parts_of(member)]
            shrink_parts(parts, lambda kept: still_fails(self._having(member, kept) for member in members), tries)
        return smallest

    def _having(self, member: Member, kept: Sequence[tuple[Member, str]]) -> Member:
        names = {part for owner, part in kept if owner is member}
        row = without_orphans(each for each in member.row if each.name in names)
        is_moved = _OTHER_ROUTE not in names and self._searches[0].can_send(row)
        search = self._searches[0] if is_moved and row <= set(self._searches[0].features) else member.search
        return replace(member, search=search, row=row, traits=member.traits & names)

    def _again(self, group: Group, broken: Broken, runs: int) -> Broken | None:
        found = (each for _ in range(runs) for each in self.run(group, broken.victim))
        return next((each for each in found if each.symptom == broken.symptom), None)

    def _wording(self, member: Member, run: int, salt: int = 0) -> Wording:
        route, usual = member.search.route, member.search.wordings[0]
        limit, budget = route.probed.limit, self._session.sender.tokens
        words = _LONG_WORDS if LONG in member.traits else _SHARED_WORDS if SHARED in member.traits else 0
        if route.protocol.task is not Task.GENERATE:
            words = words if limit else min(words, _WORDS_THAT_ANY_ENCODER_READS)
        if limit:
            words = min(words, int(limit.for_prompt / 2 / MOST_TOKENS_PER_WORD))
        if budget and not budget.affords(_LARGEST_GROUP * words):
            words = min(words, 2 * _SHARED_WORDS)
        # A shorter text of one seed is a prefix of a longer one.
        before = filler(words, seed=1000 * run + 100 * salt + (0 if SHARED in member.traits else 1 + member.number))
        if route.protocol.task is not Task.GENERATE:
            return replace(usual, plain=replace(usual.plain, prompt=f"{before} {usual.plain.prompt}".lstrip()))
        question = marker_question(run + member.number)
        prompt = question.prompt(chat=route.protocol.takes_messages, before=before)
        if member.traits & {WRITES, LEAVES}:
            story = f"{before} {LONG_ANSWER_PROMPTS[member.number % 2]}".lstrip()
            return Wording(replace(usual.plain, prompt=story, max_tokens=_LONG_ANSWER_TOKENS), 0, question)
        return Wording(replace(usual.plain, prompt=prompt), 0, question, usual.answer and question.answer)

    def _attempt(self, member: Member, run: int, company: int, salt: int = 0) -> Attempt:
        attempt = member.search.attempt(member.row, self._wording(member, run, salt))
        case = f"one of {company} requests at once" if company > 1 else "a request of a group, alone"
        attempt = replace(
            attempt, case=case, purpose=Purpose.OWN, timeout_s=(attempt.timeout_s or 0) * max(company / 2, 2)
        )
        if LEAVES not in member.traits:
            return attempt
        # An odd one leaves in the middle of its stream, and an even one while its prompt may still be read.
        if attempt.request.stream and member.number % 2:
            return replace(attempt, disconnect_after=member.number)
        return replace(attempt, timeout_s=self._pace_s * (1 + member.number) / _LARGEST_GROUP)

    def _only_in_company(self, member: Member, run: int, observation: Observation, group: Group) -> list[Symptom]:
        route, wording = member.search.route, self._wording(member, run)
        is_chance = self._session.intermittent[route.model.name].may_explain(observation)
        if observation.busy or is_chance:
            return []
        found = list(self._symptoms(member, wording, observation, [run + each.number for each in group]))
        generates = route.protocol.task is Task.GENERATE
        if generates and not found:
            return []
        # Another prefix keeps it clear of whatever the group has left in the cache.
        attempt = self._attempt(member, run, 1, salt=int(generates))
        alone = route.call(attempt)
        if not alone.ran_the_model:
            return []
        if not generates:
            found += differences(route.protocol, wording, observation, alone)
        usual = list(self._symptoms(member, wording, alone, [run + each.number for each in group]))
        return [replace(each, good_answer=alone.reply.text or None) for each in found if each not in usual]

    def _symptoms(
        self, member: Member, wording: Wording, observation: Observation, markers: list[int]
    ) -> Iterator[Symptom]:
        protocol, question, text = member.search.route.protocol, wording.question, written(observation).lower()
        found = [each for each in symptoms_of(protocol, member.row, wording, observation) if not each.may_be_the_model]
        yield from found
        if found or question is None or not wording.answer or not observation.reply.ok:
            return
        others = (MARKER_WORDS[number % len(MARKER_WORDS)] for number in markers)
        if foreign := next((word for word in others if word != question.answer and word in text), None):
            observed = f"the reply has another request's code word, {quoted(foreign)}"
            yield Symptom(Kind.DAMAGE, "crossed", "its own code word", observed, answer=observation.reply.text)
            return
        row = frozenset(each for each in member.row if each.kind != "adapter")
        if is_suspect(row, wording, observation, model_reasons=False) and not has(row, "penalties"):
            observed = f'the reply does not say "{question.answer}"'
            yield Symptom(Kind.DAMAGE, "wrong", "its own code word", observed, answer=observation.reply.text)

    def needs(self, broken: Broken) -> tuple[str, ...]:
        names = {each.kind if each.kind == "adapter" else each.name for m in broken.group for each in leaves(m.row)}
        names |= {trait for member in broken.group for trait in member.traits}
        others = {member.search.route for member in broken.group} - {self._searches[0].route}
        names |= {"adapter" if route.model.name != self._model else route.protocol.name for route in others}
        return ("overlap", *sorted(names))

    def describe(self, broken: Broken) -> str:
        def where(member: Member) -> str:
            route = member.search.route
            model = f" to {route.model.name}" if route.model.name != self._model else ""
            is_usual = route.protocol is self._searches[0].route.protocol
            return member.words + model + ("" if is_usual else f" on {route.protocol.name}")

        others = [where(member) for member in broken.group if member is not broken.victim]
        beside = listed(others) if len(others) <= 3 else f"{len(others)} others"
        return f"{broken.symptom.observed}, for a request ({where(broken.victim)}) beside {beside}; alone it works"


def _parts_of(member: Member) -> list[str]:
    return [_OTHER_ROUTE, *sorted(member.traits), *sorted(feature.name for feature in member.row)]


def script_for(group: Group, sent: Sequence[Observation], victim: Member | None) -> str:
    """A shell command that sends the group at its times, and prints the victim's reply. With --out, it is saved.

    Processes do not start as punctually as threads, so the group is sent a few times, with the victim later each time.
    """
    lines = ["for late in 0 0.01 0.03 0.1; do"]
    for member, observation in zip(group, sent, strict=True):
        flags = "" if victim in (member, None) else "-o /dev/null"
        flags += f" --max-time {max(observation.exchange.elapsed_s, 0.01):.3f}" if LEAVES in member.traits else ""
        wait = f"sleep {delay_s:.3f}; " if (delay_s := member.at_s - group[0].at_s) else ""
        wait += "sleep $late; " if member is victim else ""
        lines.append(f"({wait}{command_for(member.search.route, observation, flags)}) &")
    lines.append("wait; echo; done")
    command, save = " ".join(lines), group[0].search.route.session.settings.save_body
    path = save("\n".join([*lines, ""]).encode(), ".sh") if save else None
    return f"sh {shlex.quote(str(path))}" if path else command
