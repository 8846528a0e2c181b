"""Asks questions whose answers are known, and judges the replies. The `output` checks share these requests."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from infercheck.answers.defects import Defect, DefectKind
from infercheck.answers.degenerate import find_degeneration
from infercheck.answers.markers import without_reasoning
from infercheck.answers.questions import ANSWER_TOKENS, KnownQuestion, known_question
from infercheck.answers.text import GARBLED, find_leaks
from infercheck.probe.cases.valid_requests import answer_unless_declined
from infercheck.probe.check import Fault
from infercheck.probe.client.ask import PLAIN_CASE, largest_max_tokens
from infercheck.probe.client.observation import Inconclusive, Observation, reached_max_tokens
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import Finish
from infercheck.protocols.core.request_spec import Option, RequestSpec
from infercheck.results.probe import Severity

# A chat model ends well before this. The rest is room for a loop to show itself.
CHAT_TOKENS = 64
# A wordy model fills whatever it is given, and has given its answer by this many.
_WORDY_TOKENS = 24
# On the primary route the two modes open with different questions, so that two requests show two prompts.
_QUESTION_ORDER = {False: (0, 1, 2, 3), True: (1, 0, 2, 3)}
_MOST_QUESTIONS = 6


@dataclass(frozen=True)
class Answer:
    """A reply to a known question."""

    question: KnownQuestion
    observation: Observation
    chat: bool

    @property
    def spec(self) -> RequestSpec:
        assert self.observation.attempt.spec
        return self.observation.attempt.spec

    @property
    def text(self) -> str:
        """Some completion routes put the prompt before the answer."""
        text = self.observation.reply.text
        return text if self.chat else text.split(self.spec.flat_prompt, 1)[-1]

    @property
    def reasoning(self) -> str:
        return "".join(self.observation.reply.reasoning)

    @property
    def reasons(self) -> bool:
        """Some servers hide the reasoning, and only count its tokens."""
        return bool(self.reasoning) or self.observation.reply.declares_reasoning

    @property
    def is_cut(self) -> bool:
        return reached_max_tokens(self.observation)

    @property
    def is_still_reasoning(self) -> bool:
        """This includes reasoning that left room for only the first few words of the answer."""
        answer = without_reasoning(self.text)
        if not self.is_cut or not (self.reasons or answer != self.text):
            return False
        flaw = self.question.judge(answer)
        has_just_begun = (
            flaw is not None and flaw.kind is DefectKind.WRONG_ANSWER and len(answer.split()) < ANSWER_TOKENS
        )
        return has_just_begun or not answer.strip()

    @cached_property
    def text_defect(self) -> Defect | None:
        """What is wrong with the words themselves: they are degenerate, or not the answer."""
        if self.is_still_reasoning:
            shown = self.reasoning or self.text.strip()
            return find_degeneration(shown) if shown else None
        if (garbage := self.reasoning and find_degeneration(self.reasoning)) and garbage.kind in GARBLED:
            return Defect(garbage.kind, f"{garbage.detail} in its reasoning")
        if self.reasoning and not self.text.strip():
            return Defect(DefectKind.BLANK, "ends with all of its text in the reasoning field")
        # Healthy base models often follow a sentence with line breaks until max_tokens.
        text = self.text if self.chat else self.text.rstrip() or self.text
        return self.question.judge(without_reasoning(text) or text) or self._defect_of_other_choices()

    def _defect_of_other_choices(self) -> Defect | None:
        reply = self.observation.reply
        for index, text in reply.other_choices.items():
            defect = self.question.judge(text) if text.strip() or reply.finishes.get(index) is Finish.STOP else None
            if defect and self.chat and defect.kind is not DefectKind.WRONG_ANSWER:
                return Defect(defect.kind, f"{defect.detail} in choice {index}")
        return None

    @cached_property
    def defects(self) -> list[Defect]:
        markers = find_leaks(self.text, chat=self.chat)
        # A chat reply that loops after the right answer is right, but it is not clean.
        loop = find_degeneration(self.text) if self.chat and self.question.is_answered_by(self.text) else None
        return [*filter(None, [self.text_defect or loop]), *markers]

    @property
    def kinds(self) -> set[DefectKind]:
        return {defect.kind for defect in self.defects}

    @cached_property
    def declines(self) -> bool:
        """A polite refusal is the deployment's own choice. It is not the answer, but it is no wrong one."""
        return DefectKind.WRONG_ANSWER in self.kinds and self.observation.declines

    @property
    def is_judged(self) -> bool:
        """False if the request failed, which other checks report, if it was filtered, or if it had no room."""
        is_the_models = self.observation.ran_the_model and not self.observation.filtered
        return is_the_models and (bool(self.text_defect) or not self.is_still_reasoning)

    @property
    def is_right(self) -> bool:
        return self.is_judged and self.text_defect is None

    @property
    def is_greedy(self) -> bool:
        return self.spec.options.get(Option.TEMPERATURE) == 0

    def damage(self, good: "Answer") -> Defect | None:
        """A defect that the good answer lacks, and that a weak model does not explain as it does a wrong answer."""
        excused = good.kinds | {DefectKind.WRONG_ANSWER}
        if not self.chat:
            excused |= {DefectKind.LOOPING_PHRASE} if self.text else {DefectKind.BLANK}
        return next((each for each in self.defects if each.kind not in excused), None) if self.is_judged else None

    def fault(self, observed: str, good: "Answer | None" = None, severity: Severity | None = None) -> Fault:
        shown = [self.text or self.reasoning, *self.observation.reply.other_choices.values()]
        return Fault(
            self.observation,
            f'a clean answer that says "{self.question.answer}"',
            observed,
            cause="",
            severity=severity,
            answer=" | ".join(shown),
            good_answer=good.text if good else None,
        )


def generates(route: ModelRoute) -> bool:
    """This includes a route that detection called broken because the model ended before its first word."""
    is_mute = route.state == "broken" and route.baseline is not None and route.baseline.ran_the_model
    return route.protocol.task is Task.GENERATE and (route.works or is_mute)


def generates_first(route: ModelRoute) -> bool:
    """Paths through the engine are the same on every route of a model, so they are tried on its primary route."""
    return route.protocol.task is Task.GENERATE and route.is_primary


def modes(route: ModelRoute) -> tuple[bool, ...]:
    """The values of `stream` that work."""
    return (False, True) if route.working_stream() else (False,)


def can_switch_thinking_off(route: ModelRoute) -> bool:
    """The switch is a field of the open-source servers' chat route, and matters only to a model that reasons."""
    return Option.THINKING in route.protocol.options and bool(_openings(route)[0].reasoning)


def spec_for(route: ModelRoute, question: KnownQuestion, *, before: str = "", between: str = "") -> RequestSpec:
    prompt = question.prompt(chat=route.protocol.takes_messages, before=before, between=between)
    return RequestSpec(prompt, answer_tokens(route), options=route.accepted(Option.TEMPERATURE))


def ask(route: ModelRoute, case: str, question: KnownQuestion, spec: RequestSpec) -> Answer:
    """Reuses the reply to an equal request, if one has been sent."""
    return Answer(question, route.send(case, spec), route.protocol.takes_messages)


def ask_again(route: ModelRoute, case: str, question: KnownQuestion, spec: RequestSpec) -> Answer:
    return Answer(question, route.call(route.attempt(case, spec)), route.protocol.takes_messages)


def ask_plainly(route: ModelRoute, question: KnownQuestion, stream: bool = False) -> Answer:
    spec = replace(spec_for(route, question), stream=stream)
    answer = ask(route, PLAIN_CASE, question, spec)
    if answer.chat and answer.is_cut and not answer.is_right and spec.max_tokens < CHAT_TOKENS:
        return ask(route, PLAIN_CASE, question, replace(spec, max_tokens=CHAT_TOKENS))
    return answer


def require_judged(answer: Answer) -> Answer:
    if answer.observation.filtered:
        raise Inconclusive(f"{answer.observation.case}: stopped by a content filter")
    if not answer.observation.ran_the_model:
        answer_unless_declined(answer.observation)
    if not answer.is_judged:
        raise Inconclusive(f"the model was still reasoning after {answer.spec.max_tokens:,} tokens")
    return answer


def answer_tokens(route: ModelRoute) -> int:
    """The `max_tokens` for a known question. It is large only if what matters comes late, as after reasoning."""
    short, roomy = _openings(route)
    if short.reasons or (roomy and _shows_more(short, roomy)):
        return largest_max_tokens(route)
    return _WORDY_TOKENS if short.chat and short.is_cut and not short.defects else short.spec.max_tokens


def _shows_more(short: Answer, roomy: Answer) -> bool:
    has_late_marker = bool(roomy.kinds & {DefectKind.REASONING_TAG, DefectKind.CONTROL_TOKEN, DefectKind.NEXT_TURN})
    has_late_answer = not short.text or (roomy.is_right and not short.is_right)
    return roomy.observation.ran_the_model and (has_late_marker or has_late_answer)


def endless_answer(route: ModelRoute) -> Answer | None:
    """A right answer that had not ended even with plenty of room."""
    _, roomy = _openings(route)
    return roomy if roomy and roomy.chat and roomy.is_cut and roomy.is_right else None


def _openings(route: ModelRoute) -> tuple[Answer, Answer | None]:
    """The first question, and the same with more room if it was cut short with nothing wrong in sight."""
    question, chat = known_question(0), route.protocol.takes_messages
    options = route.accepted(Option.TEMPERATURE)
    # The model's first chat route finds out how much of a reply is worth reading, and the others follow it.
    first = next((each for each in route.probed.routes if generates(each) and each.protocol.takes_messages), route)
    worth_reading = ANSWER_TOKENS if not chat else None if first is route else _answer_tokens_if_known(first)
    spec = RequestSpec(question.prompt(chat=chat), min(worth_reading or CHAT_TOKENS, CHAT_TOKENS), options=options)
    short = ask(route, PLAIN_CASE, question, spec)
    # Some servers hide the reasoning, and some templates open it themselves, so that only its closing tag shows.
    may_be_reasoning = (
        short.is_still_reasoning or not short.text or worth_reading is None or worth_reading > CHAT_TOKENS
    )
    is_sound = not short.text or short.kinds <= {DefectKind.WRONG_ANSWER, DefectKind.REASONING_TAG}
    if not (short.observation.ran_the_model and short.is_cut and may_be_reasoning and is_sound):
        return short, None
    return short, ask(route, PLAIN_CASE, question, replace(spec, max_tokens=largest_max_tokens(route)))


def _answer_tokens_if_known(route: ModelRoute) -> int | None:
    with suppress(Inconclusive):
        return answer_tokens(route)
    return None


def plain_answers(route: ModelRoute, stream: bool = False) -> list[Answer]:
    """Asks one question, and more only until it is clear whether a defect is the rule."""
    answers: list[Answer] = []
    for number in _QUESTION_ORDER[stream and route.is_primary]:
        answer = ask_plainly(route, known_question(number), stream)
        if answer.observation.filtered:
            continue
        if not answer.is_judged:
            return answers or [require_judged(answer)]
        answers.append(answer)
        seen = Counter(kind for each in answers for kind in each.kinds - {DefectKind.WRONG_ANSWER})
        if min(seen.values(), default=0) >= 2 or (not seen and (answer.is_right or len(answers) == 3)):
            break
    return answers or [require_judged(answer)]


def right_answers(route: ModelRoute) -> Iterator[Answer]:
    """Yields plain answers that are right, asking for each only when it is wanted. Raises Inconclusive if none is."""
    if not any(answer.is_right for answer in plain_answers(route)):
        raise Inconclusive("the model answers no easy question correctly, so there is nothing to compare with")
    answers = (ask_plainly(route, known_question(number)) for number in range(_MOST_QUESTIONS))
    return (answer for answer in answers if answer.is_right)
