"""Finds, before the run, the canaries that a model answers correctly without load."""

import time
from collections.abc import Callable, Iterator
from itertools import combinations
from statistics import fmean

from msgspec.structs import replace

from infercheck.answers.defects import DefectKind
from infercheck.answers.degenerate import find_degeneration, find_noise
from infercheck.answers.markers import without_reasoning
from infercheck.answers.questions import ANSWER_TOKENS, known_question
from infercheck.answers.reasoning import has_reasoning, most_room
from infercheck.answers.vectors import cosine
from infercheck.discovery.resolve import Resolved
from infercheck.load.content.canary import (
    Answer,
    Canary,
    CanarySet,
    Habits,
    computed_tokens,
    find_miss,
    find_path_miss,
    is_answer,
    is_declined,
    is_still_reasoning,
)
from infercheck.load.scenario.workload import WorkloadSettings
from infercheck.load.workload.calibration import is_refusal
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import Finish, Reply
from infercheck.protocols.core.request_spec import Option
from infercheck.results.outcomes import Outcome
from infercheck.results.redaction import redacting_logger

_WANTED, _FEWEST, _CANDIDATES = 5, 3, 8
_TRIES_WITHOUT_SUCCESS = 2
_ENOUGH_AFTER_S = 15.0
_PATIENCE_S = (5.0, 60.0)
"""A canary that takes longer than 50 one-token replies is of no use, but this is the least and the most it gets."""
_CHATTY_TOKENS = (64, 256)
"""Room for a model that talks before it answers: what it writes in `_CHATTY_S`, within these bounds."""
_CHATTY_S = 3.0
_PATH_CANARIES = 3
_LONGEST_PATH_TOKENS = 8192
_PATH_PATIENCE_S = 300.0
_DISTINCT_COSINE = 0.999
_WISHES = (Option.TEMPERATURE, Option.STOP, Option.LOGPROBS)
_FAILURES_OF_LOGPROBS = (Outcome.HTTP_ERROR, Outcome.STREAM_ERROR, Outcome.TRUNCATED, Outcome.MALFORMED)
"""A server that cannot give log probabilities does not always refuse them properly."""

# This puts the code word into a whole block of the prefix cache, so that a damaged block spoils the answer.
_FILLER = "Please keep it in mind, because I am going to ask you about it now."
_TOPICS = (
    ("Where do whales live?", "Whales live in the ocean."),
    ("How is bread baked?", "Bread is baked in a hot oven."),
    ("How many strings has a violin?", "A violin has four strings."),
    ("When does the night train leave?", "The night train leaves at ten."),
    ("Why does iron rust?", "Iron rusts because of damp air."),
)

_log = redacting_logger(__name__)

Send = Callable[[Request, float], Reply]
"""Sends a request alone, with a timeout in seconds."""


def select_canaries(found: Resolved, workload: WorkloadSettings, options: tuple[Option, ...], send: Send) -> CanarySet:
    """`options` are those that the workload's own requests use."""
    if found.protocol.task not in (Task.GENERATE, Task.EMBED, Task.RANK, Task.TRANSCRIBE):
        return CanarySet(missing_because=f"there are no canaries for {found.protocol.name}")
    chosen = _Selection(found, workload, options, send).choose()
    _log.debug("%s: %d canaries (%s)", found.model.name, len(chosen.canaries), chosen.missing_because or "in use")
    return chosen


def with_path(chosen: CanarySet, found: Resolved, workload: WorkloadSettings, words: int, send: Send) -> CanarySet:
    """Adds canaries that have the workload's sampling and tools, and prompts of `words` words."""
    if found.protocol.task is not Task.GENERATE or not chosen.canaries:
        return chosen
    began, kept, misses = time.monotonic(), [], []
    for plain in chosen.canaries[:_PATH_CANARIES]:
        room = found.limit.for_prompt - plain.max_tokens if found.limit else _LONGEST_PATH_TOKENS
        padding = max(0, min(words, _LONGEST_PATH_TOKENS, room * 3 // 4) - len(plain.prompt.split()))
        options = tuple(option for option in plain.options if option not in _WISHES)
        canary = replace(plain, padding_words=padding, options=options, alone=Answer(text=plain.alone.text))
        request = canary.request(found.protocol, found.model, workload)
        if not (reply := send(request, _PATH_PATIENCE_S)).ok:
            break
        if is_answer(Task.GENERATE, canary, reply):
            misses.append(find_path_miss(canary, reply, request, found.protocol.takes_messages))
            kept.append(replace(canary, alone_s=max(reply.output_times, default=0), tokens=computed_tokens(reply)))
        if time.monotonic() - began > _ENOUGH_AFTER_S and not any(miss and miss.garbled for miss in misses):
            break
    if any(misses) or len(kept) < _PATH_CANARIES:
        kept = [replace(canary, alone=Answer()) for canary in kept]
    return replace(chosen, along_path=kept, garbage_along_path=sum(bool(m and m.garbled) for m in misses) > 1)


class _Selection:
    def __init__(self, found: Resolved, workload: WorkloadSettings, options: tuple[Option, ...], send: Send) -> None:
        self._found, self._workload, self._send = found, workload, send
        self._task = found.protocol.task
        self._began = time.monotonic()
        self._max_tokens = ANSWER_TOKENS
        self._room = most_room(found.limit.tokens if found.limit else None)
        self._own_options = tuple(option for option in options if option is not Option.FORCE_LENGTH)
        self._forces_length = Option.FORCE_LENGTH in options
        self._wishes = [option for option in _WISHES if option in found.protocol.options]
        """A server that refuses the request loses these one by one, from the last."""
        self._has_tried_longer = False
        self._replies: list[Reply] = []
        quickest_s = min((reply.output_times[0] for reply in found.replies if reply.output_times), default=0)
        self._patience_s = min(max(50 * quickest_s, _PATIENCE_S[0]), _PATIENCE_S[1])

    def choose(self) -> CanarySet:
        chosen = self._choose_transcript() if self._task is Task.TRANSCRIBE else self._choose()
        texts = [reply.text or "".join(reply.reasoning) for reply in self._replies if reply.ok]
        # A simulator says one word to anything, and a server without a reasoning parser always leaves the tags in.
        speaks = bool(chosen.canaries) or any(len(set(text.split())) > _FEWEST for text in texts)
        defects = () if speaks else (DefectKind.REPEATED_TOKEN, DefectKind.BLANK)
        has_tags = not texts or any(without_reasoning(text) != text for text in texts)
        habits = Habits(
            is_sound=bool(chosen.canaries),
            defects=(*defects, *([DefectKind.REASONING_TAG] * has_tags)),
            reasons=any(map(has_reasoning, self._replies)),
            obeys_forced_length=self._obeys_forced_length(chosen.canaries),
        )
        return replace(chosen, habits=habits)

    def _obeys_forced_length(self, canaries: list[Canary]) -> bool | None:
        """It matters only for the user's own prompts, which may have short answers."""
        if not (self._forces_length and self._workload.file and canaries and self._task is Task.GENERATE):
            return None
        limit = min(self._max_tokens, _CHATTY_TOKENS[0])
        if not any(reply.finish is Finish.STOP and (reply.output_tokens or limit) < limit for reply in self._replies):
            return None
        canary = min(canaries, key=lambda each: len(each.alone.text))
        reply = self._ask(replace(canary, max_tokens=limit, options=(*self._own_options, Option.FORCE_LENGTH)))
        return reply.output_tokens >= limit - 1 if reply.ok and reply.output_tokens else None

    def _choose_transcript(self) -> CanarySet:
        canary = Canary(question=0, prompt="")
        for _ in range(2):
            reply = self._ask(canary)
            if not reply.ok or find_miss(self._task, canary, reply):
                return self._none([reply], any_right=True)
        return CanarySet(canaries=[replace(canary, alone=Answer.of(reply), alone_s=max(reply.output_times, default=0))])

    def _choose(self) -> CanarySet:
        right: list[Canary] = []
        wrong: list[Reply] = []
        for candidate in self._candidates():
            canary, reply = self._ask_first(candidate)
            if self._task is Task.GENERATE and is_declined(canary, reply):
                continue
            if reply.ok and self._is_usable(canary, reply):
                right.append(canary)
            else:
                wrong.append(reply)
            hopeless = reply.outcome is Outcome.TIMEOUT or (not right and len(wrong) >= _TRIES_WITHOUT_SUCCESS)
            out_of_time = time.monotonic() - self._began > _ENOUGH_AFTER_S
            if hopeless or len(right) >= (_FEWEST if out_of_time else _WANTED):
                break
        if len(right) < _FEWEST and not wrong:
            return CanarySet(missing_because="the model or a content filter declines the canaries' questions")
        if len(right) < _FEWEST:
            return self._none(wrong, any_right=bool(right))
        if self._task is Task.EMBED and not _vectors_differ(right):
            return CanarySet(missing_because="the model gives different texts the same vector")
        return self._confirmed(right, none_wrong=not wrong)

    def _candidates(self) -> Iterator[Canary]:
        protocol = self._found.protocol
        if self._task is Task.GENERATE:
            for number in range(_CANDIDATES):
                question = known_question(number)
                prompt = question.prompt(chat=protocol.takes_messages, between=_FILLER if question.statement else "")
                yield Canary(question=number, prompt=prompt)
            return
        for number, (query, answer) in enumerate(_TOPICS):
            unrelated = _TOPICS[number - 1][1]
            if self._task is Task.RANK:
                yield Canary(question=number, prompt=query, texts=(unrelated, answer)[:: -1 if number % 2 else 1])
            else:
                batches = protocol.takes_batches and self._workload.batch_size > 1
                yield Canary(question=number, prompt=answer, texts=(_TOPICS[number - 1][0],) if batches else ())

    def _ask_first(self, candidate: Canary) -> tuple[Canary, Reply]:
        """Adapts the request to the server, which may refuse an option or need room to reason."""
        while True:
            canary = replace(candidate, max_tokens=self._max_tokens, options=(*self._own_options, *self._wishes))
            reply = self._ask(canary)
            fails_on_logprobs = Option.LOGPROBS in self._wishes and reply.outcome in _FAILURES_OF_LOGPROBS
            if (is_refusal(reply) and self._wishes) or fails_on_logprobs:
                self._wishes.pop()
            elif self._max_tokens < self._room and self._reasons(canary, reply):
                self._max_tokens, self._patience_s = self._room, _PATIENCE_S[1]
            else:
                canary, reply = self._with_room_to_talk(canary, reply)
                return replace(canary, alone=Answer.of(reply)), reply

    def _with_room_to_talk(self, canary: Canary, reply: Reply) -> tuple[Canary, Reply]:
        """A chatty model is cut off before its answer. One that already goes round in a circle has none."""
        words, times = reply.text.split(), reply.output_times
        is_cut = self._task is Task.GENERATE and reply.ok and reply.finish in (Finish.LENGTH, None)
        if self._has_tried_longer or not is_cut or 2 * len(set(words)) <= len(words) or _is_one_sign_repeated(reply):
            return canary, reply
        if self._max_tokens > ANSWER_TOKENS or known_question(canary.question).is_answered_by(reply.text):
            return canary, reply
        self._has_tried_longer, self._patience_s = True, _PATIENCE_S[1]
        in_time = _CHATTY_S * ANSWER_TOKENS / max(times[-1] - (times[0] if len(times) > 1 else 0), 1e-3)
        tokens = int(min(max(in_time, _CHATTY_TOKENS[0]), _CHATTY_TOKENS[1], self._room))
        longer = self._ask(roomy := replace(canary, max_tokens=tokens))
        if not (longer.ok and (self._is_usable(roomy, longer) or _is_noise(longer))):
            return canary, reply
        self._max_tokens = tokens
        return roomy, longer

    def _reasons(self, canary: Canary, reply: Reply) -> bool:
        return self._task is Task.GENERATE and (has_reasoning(reply) or is_still_reasoning(canary, reply))

    def _ask(self, canary: Canary) -> Reply:
        found, workload = self._found, self._workload
        self._replies.append(self._send(canary.request(found.protocol, found.model, workload), self._patience_s))
        return self._replies[-1]

    def _is_usable(self, canary: Canary, reply: Reply) -> bool:
        if self._task is Task.RANK and len(set(canary.alone.scores)) != len(canary.texts):
            return False
        return find_miss(self._task, canary, reply) is None

    def _confirmed(self, canaries: list[Canary], none_wrong: bool) -> CanarySet:
        """Asks again, which rules out luck, and shows what a canary costs once its prompt is in the cache."""
        kept: list[Canary] = []
        broke: list[Canary] = []
        distances: list[float] = []
        varied = garbled = False
        for canary in canaries:
            reply = self._ask(canary)
            measured = replace(canary, alone_s=max(reply.output_times, default=0), tokens=computed_tokens(reply))
            if not (reply.ok and is_answer(self._task, canary, reply)):
                kept.append(canary)
            elif (miss := find_miss(self._task, canary, reply)) is None:
                kept.append(measured)
                distances += canary.alone.distances_to(reply)
                varied = varied or reply.text != canary.alone.text
            else:
                broke.append(measured)
                garbled = garbled or miss.garbled
        # Answers that break only when repeated point to the server's cache, so the stages should see them too.
        if self._task is Task.GENERATE and garbled:
            return CanarySet(canaries=[*broke, *kept])
        if self._task is Task.GENERATE and none_wrong and len(broke) >= _FEWEST:
            return CanarySet(canaries=broke, sampled=True)
        if len(kept) < _FEWEST:
            return CanarySet(missing_because="the model's answers to the canaries change from one request to the next")
        greedy = Option.TEMPERATURE in self._wishes
        sampled = self._task is Task.GENERATE and (varied or bool(broke) or not greedy)
        return CanarySet(
            canaries=kept, sampled=sampled, distance_alone=round(fmean(distances), 4) if distances else None
        )

    def _none(self, wrong: list[Reply], any_right: bool) -> CanarySet:
        if not wrong[-1].ok:
            failure = " ".join(filter(None, (wrong[-1].outcome.value, str(wrong[-1].status or ""))))
            return CanarySet(missing_because=f"a canary sent alone got no answer ({failure})")
        # Simulators repeat a word, which is harmless. One sign again and again is how NaN in the logits looks.
        is_nan = self._found.protocol.takes_messages and all(map(_is_one_sign_repeated, wrong))
        garbage = not any_right and (is_nan or all(map(_is_noise, wrong)))
        reason = "the model does not answer the canaries' easy questions correctly, even without load"
        return CanarySet(missing_because=reason, garbage_alone=garbage, answers_wrongly=not any_right)


def _vectors_differ(canaries: list[Canary]) -> bool:
    firsts = [canary.alone.vectors[0] for canary in canaries]
    return any(cosine(one, other) < _DISTINCT_COSINE for one, other in combinations(firsts, 2))


def _is_noise(reply: Reply) -> bool:
    return find_noise(reply.text or "".join(reply.reasoning)) is not None


def _is_one_sign_repeated(reply: Reply) -> bool:
    defect = find_degeneration(text := reply.text or "".join(reply.reasoning))
    broken = defect is not None and defect.kind in (DefectKind.REPEATED_TOKEN, DefectKind.REPLACEMENT_CHARACTERS)
    return broken and not any(map(str.isalnum, text))
