"""Asks a question that the model gets right again and again, to see whether the plain path stays sound."""

import time
from dataclasses import replace
from typing import NamedTuple

from infercheck.answers.questions import fact_question
from infercheck.probe.cases.known_answers import Answer, ask_again, require_judged, right_answers, spec_for
from infercheck.probe.client.observation import Inconclusive
from infercheck.probe.client.route import ModelRoute

_TRIES = 3
_FEWEST_REPEATS, _MOST_REPEATS = 4, 16
_REPEATS_FOR_S = 3.0


class Repeat(NamedTuple):
    good: Answer
    answer: Answer

    @property
    def is_damaged(self) -> bool:
        return self.answer.damage(self.good) is not None

    @property
    def is_broken(self) -> bool:
        # A wordy model may only have put its answer a little later this time, past max_tokens.
        is_comparable = self.answer.is_greedy and not (self.answer.is_cut and self.good.is_cut)
        is_wrong = self.answer.is_judged and not (self.answer.is_right or self.answer.declines)
        return self.is_damaged or (is_comparable and is_wrong)

    @property
    def detail(self) -> str:
        defect = self.answer.damage(self.good) or self.answer.text_defect
        assert defect
        return defect.detail


def require_plain_path_works(route: ModelRoute) -> None:
    """Blames no path for what the server also does on the plain one, now and then or from some point on."""
    if any(each.is_damaged for each in repeats(route)) or len(broken_now(route)) > 1:
        raise Inconclusive("answers break on the plain path too")


def broken_now(route: ModelRoute) -> list[Repeat]:
    """Asks again what was answered rightly before, and then other easy questions, until one answer is right."""
    good, broken = next(right_answers(route)), []
    for question in (good.question, *map(fact_question, range(3, 2 + _TRIES))):
        answer = ask_again(route, "an easy question, again", question, spec_for(route, question))
        tried = Repeat(good, require_judged(answer))
        if not tried.is_broken:
            break
        broken.append(tried)
    return broken


def repeats(route: ModelRoute) -> list[Repeat]:
    """One question many times in a row, which reaches each replica in turn. If one breaks, a second question too."""

    def send() -> list[Repeat]:
        goods, deadline = right_answers(route), time.monotonic() + _REPEATS_FOR_S
        first = next(goods)
        together = _repeated_at_once(route, first) if route.overlaps else []
        if together and not any(each.is_broken for each in together):
            return together
        sent = _repeated(route, first, deadline)
        if any(each.is_broken for each in sent) and (second := next(goods, None)):
            sent += _repeated(route, second, float("inf"))
        return sent

    return route.once("repeated question", send)


def _repeated_at_once(route: ModelRoute, good: Answer) -> list[Repeat]:
    count = min(route.session.sender.slots.width(route.model.name), _MOST_REPEATS)
    return route.each(lambda number: _repeat(route, good, number), range(count))


def _repeat(route: ModelRoute, good: Answer, number: int) -> Repeat:
    # A gateway's response cache would answer an identical request itself.
    spec = replace(good.spec, max_tokens=good.spec.max_tokens + 1 + number)
    return Repeat(good, ask_again(route, "the same question several times in a row", good.question, spec))


def _repeated(route: ModelRoute, good: Answer, deadline: float) -> list[Repeat]:
    sent: list[Repeat] = []
    while len(sent) < _MOST_REPEATS and sum(each.is_broken for each in sent) < _TRIES:
        if len(sent) >= _FEWEST_REPEATS and time.monotonic() > deadline:
            break
        sent.append(_repeat(route, good, len(sent)))
        if not sent[-1].answer.observation.ran_the_model:
            break
    return sent
