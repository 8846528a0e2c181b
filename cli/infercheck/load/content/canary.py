"""A canary: a small request whose right answer is known, because the model gave it when nothing else was running."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from infercheck.answers.defects import DefectKind
from infercheck.answers.degenerate import find_degeneration
from infercheck.answers.fingerprint.distance import variations
from infercheck.answers.fingerprint.reading import ALTERNATIVES, positions_of
from infercheck.answers.garbage import Setting, find_garbage
from infercheck.answers.markers import without_reasoning
from infercheck.answers.questions import known_question
from infercheck.answers.refusals import is_polite_refusal
from infercheck.answers.text import GARBLED
from infercheck.answers.transcripts import is_transcript_of
from infercheck.answers.vectors import cosine
from infercheck.discovery.known_speech import SENTENCE, known_recording
from infercheck.load.records.format import CanaryMark
from infercheck.load.scenario.workload import WorkloadSettings
from infercheck.load.workload.agent import agent_options
from infercheck.load.workload.text import passage
from infercheck.protocols.core import demands
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.protocol import Protocol, Task
from infercheck.protocols.core.reply import Finish, Reply
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec
from infercheck.results.fingerprint import Position
from infercheck.results.outcomes import Outcome

# Padding, other kernels and dynamic quantization move a vector by far less than this.
_LEAST_COSINE = 0.95
_SCORE_TOLERANCE = 0.25
"""As a share of the distance between the best and the worst document's scores."""


# Fields of `workload.extra` that decide what the model says or how much. The rest, such as an adapter's name or
# Ollama's `num_ctx`, decide which model answers, so a canary needs them too.
_SHAPES_OUTPUT = (
    *("min_", "max_", "guided_", "tool", "parallel_tool", "function", "stop", "logit_bias", "bad_words", "grammar"),
    *("response_format", "structured_outputs", "format", "json_schema", "output_config", "output_format", "regex"),
    *("ebnf", "temperature", "do_sample", "ignore_eos", "n_predict", "num_predict", "best_of", "use_beam", "echo"),
    *("frequency_", "presence_", "repetition_", "repeat_", "allowed_token", "top_n", "stream", "suffix", "thinking"),
    *("logprobs", "top_logprobs", "n_probs"),
)
_CHOOSES_PATH = (
    *("temperature", "do_sample", "top_p", "top_k", "min_p", "frequency_", "presence_", "repetition_", "repeat_"),
    "tools",
)
_ENDS_OR_FORMATS = (
    *(each for each in _SHAPES_OUTPUT if each not in (*_CHOOSES_PATH, "tool", "min_")),
    *("tool_choice", "min_tokens", "min_new_tokens"),
)
_HIGHEST_SOBER_TEMPERATURE = 1.2
_REPLACES_INPUT = ("n", "text", "prompt", "messages", "input", "inputs", "query", "documents", "system", "instructions")


class Answer(Struct, frozen=True):
    """What is kept of a reply to a canary, to compare later replies with."""

    text: str = ""
    vectors: list[list[float]] = []
    scores: list[float] = []
    """In the order of the documents."""
    positions: list[tuple[str, dict[str, float]]] = []
    """The first tokens, each with the probabilities of the likeliest tokens at its place."""

    @classmethod
    def of(cls, reply: Reply) -> "Answer":
        positions = [(each.token, each.top) for each in positions_of(reply.logprobs)]
        return cls(reply.text, reply.vectors, [score for _, score in sorted(reply.scores)], positions)

    def distances_to(self, reply: Reply) -> list[float]:
        """The distance in log probabilities at each position that can be compared."""
        own = [Position(token=token, top=top) for token, top in self.positions]
        return [round(each, 4) for each in variations(own, positions_of(reply.logprobs))]


class Canary(Struct, frozen=True, kw_only=True):
    question: int
    """For generation, the number of a known question."""
    prompt: str
    texts: tuple[str, ...] = ()
    max_tokens: int = 1
    options: tuple[Option, ...] = ()
    alone: Answer = Answer()
    alone_s: float = 0.0
    """How long the answer took alone."""
    tokens: int = 0
    """The tokens that the server had to compute for it."""
    padding_words: int | None = None
    """Set if it follows the workload's own path: with its sampling and tools, after this many new words."""

    def request(self, protocol: Protocol, model: Model, workload: WorkloadSettings) -> Request:
        # A stop string that never matches makes each request new to a gateway's response cache, without changing the
        # prompt, which is meant to hit the prefix cache.
        values = {Option.TEMPERATURE: 0, Option.LOGPROBS: ALTERNATIVES, Option.STOP: [f"~{secrets.token_hex(4)}"]}
        options = {option: values.get(option, True) for option in self.options}
        prompt, extra = self.prompt, _fields_without(_SHAPES_OUTPUT, workload.extra)
        if self.padding_words is not None:
            prompt = f"{passage(secrets.token_hex(8), self.padding_words)}\n\n{prompt}".lstrip()
            options |= {Option.TOOLS: tools} if (tools := agent_options(workload).get(Option.TOOLS)) else {}
            extra = path_fields(workload)
        audio = known_recording() if protocol.task is Task.TRANSCRIBE else None
        spec = RequestSpec(
            prompt,
            self.max_tokens,
            workload.stream and not audio,
            texts=self.texts,
            options=options,
            extra=extra,
            audio=audio,
        )
        return protocol.build(model, spec)


class Habits(Struct, frozen=True, kw_only=True):
    """What the model did without load, against which its ordinary replies are judged."""

    is_sound: bool = False
    """It answered the canaries rightly."""
    defects: tuple[DefectKind, ...] = ()
    """What it does to any prompt without being broken, as a simulator repeats one word."""
    reasons: bool = False
    obeys_forced_length: bool | None = None


class CanarySet(Struct, frozen=True, kw_only=True):
    """The canaries of one part of the mix."""

    canaries: list[Canary] = []
    along_path: list[Canary] = []
    habits: Habits = Habits()
    answers_wrongly: bool = False
    garbage_along_path: bool = False
    sampled: bool = False
    """The model's answers are not reproducible, so it may miss by chance."""
    missing_because: str | None = None
    garbage_alone: bool = False
    distance_alone: float | None = None
    """The distance in log probabilities between the first answers and their repeats, both without load."""


class Miss(NamedTuple):
    defect: str
    detail: str
    """Completes "The reply ..."."""
    garbled: bool = False


def computed_tokens(reply: Reply) -> int:
    return max((reply.prompt_tokens or 0) - (reply.cached_tokens or 0), 0) + max(reply.output_tokens or 0, 0)


def is_still_reasoning(canary: Canary, reply: Reply) -> bool:
    """The reply ran out of tokens in the middle of sensible reasoning, so it is neither right nor wrong."""
    if reply.finish is not Finish.LENGTH or known_question(canary.question).is_answered_by(reply.text):
        return False
    reasoning = "".join(reply.reasoning) or ("" if without_reasoning(reply.text).strip() else reply.text)
    if not reasoning.strip():
        # Some servers count reasoning tokens and send none of them.
        return not reply.text and (reply.output_tokens or 0) > 0
    defect = find_degeneration(reasoning)
    return defect is None or defect.kind not in GARBLED


def is_answer(task: Task, canary: Canary, reply: Reply) -> bool:
    """Whether the reply can be judged. An error says nothing about content, but a success with no output does."""
    succeeded = reply.outcome in (Outcome.OK, Outcome.EMPTY)
    if not succeeded or task is not Task.GENERATE:
        return succeeded
    return not (reply.tool_calls or is_still_reasoning(canary, reply) or is_declined(canary, reply))


def is_declined(canary: Canary, reply: Reply) -> bool:
    """A polite refusal and a content filter are the deployment's own choices."""
    if known_question(canary.question).is_answered_by(reply.text):
        return False
    return reply.finish is Finish.CONTENT_FILTER or is_polite_refusal(reply.text)


def defects_from_sampling(body: Any) -> tuple[DefectKind, ...]:
    """What a healthy model writes at the temperature that the request asks for."""
    is_wild = isinstance(body, dict) and demands.temperature(body) > _HIGHEST_SOBER_TEMPERATURE
    return (DefectKind.NOISE, DefectKind.REPLACEMENT_CHARACTERS) if is_wild else ()


def path_fields(workload: WorkloadSettings) -> dict[str, Any]:
    """The fields of the workload's requests that choose the model, the sampling and the tools."""
    body = next((entry.body for entry in workload.entries[:1] if entry.body), {})
    own = {key: value for key, value in body.items() if key.startswith(_CHOOSES_PATH)}
    return own | _fields_without(_ENDS_OR_FORMATS, workload.extra)


def mark_of(
    part: int, chosen: CanarySet, canary: Canary, reply: Reply, answered: bool, miss: Miss | None
) -> CanaryMark:
    """The canary's line in the records. The sender fills in its times."""
    return CanaryMark(
        part=part,
        question=canary.question,
        sent_s=0,
        e2e_ms=0,
        answered=answered,
        prompt_tokens=reply.prompt_tokens or 0,
        output_tokens=reply.output_tokens or 0,
        defect=miss.defect if miss else None,
        garbled=bool(miss and miss.garbled),
        sampled=chosen.sampled,
        along_path=canary.padding_words is not None,
        distances=canary.alone.distances_to(reply) if answered else [],
        distance_alone=chosen.distance_alone,
    )


def find_miss(task: Task, canary: Canary, reply: Reply, others: Sequence[Canary] = ()) -> Miss | None:
    """Judges an answer. `others` are the model's canaries, whose answers this one must not get."""
    if task is Task.TRANSCRIBE:
        is_right = is_transcript_of(SENTENCE, reply.text)
        return None if is_right else Miss("wrong-transcript", "is not what the recording says", garbled=True)
    if task is Task.GENERATE:
        return _text_miss(canary, reply.text or "".join(reply.reasoning), others)
    found = Answer.of(reply)
    return _vector_miss(canary, found, others) if task is Task.EMBED else _score_miss(canary.alone, found)


def find_path_miss(canary: Canary, reply: Reply, request: Request, chat: bool) -> Miss | None:
    """Sampling and a long prompt can make a healthy model miss, so only a breakdown counts as garbage."""
    for text in filter(None, ("".join(reply.reasoning), reply.text)):
        found = find_garbage(text, Setting(chat, stopped=reply.finish is Finish.STOP))
        if found and found.kind in GARBLED and found.kind not in defects_from_sampling(request.body):
            return Miss(found.kind.value, found.detail, garbled=True)
    question = known_question(canary.question)
    # A model that did not answer it alone either has no `alone`.
    if canary.alone.text and not question.is_answered_by(reply.text):
        return Miss(DefectKind.WRONG_ANSWER.value, f'does not say "{question.answer}"')
    return None


def _text_miss(canary: Canary, text: str, others: Sequence[Canary]) -> Miss | None:
    question = known_question(canary.question)
    if (defect := question.judge(text)) is None:
        return None
    if defect.kind not in GARBLED:
        # A model may confuse two capitals, but it cannot know a code word that only another request was told.
        for other in (known_question(each.question) for each in others):
            if other.statement and other.is_answered_by(text):
                return Miss("crossed", f'says "{other.answer}", which only another request was told', garbled=True)
    # A base model may run on in line breaks after a right answer.
    runs_on = defect.kind is DefectKind.REPEATED_TOKEN and question.is_answered_by(text)
    return Miss(defect.kind.value, defect.detail, defect.kind in GARBLED and not runs_on)


def _vector_miss(canary: Canary, found: Answer, others: Sequence[Canary]) -> Miss | None:
    if len(found.vectors) != len(canary.alone.vectors):
        return Miss("wrong-vector", f"has {len(found.vectors)} vectors for {len(canary.alone.vectors)} texts", True)
    for vector, alone in zip(found.vectors, canary.alone.vectors, strict=True):
        if not (similarity := cosine(vector, alone)) >= _LEAST_COSINE:
            crossed = any(cosine(vector, known) >= _LEAST_COSINE for each in others for known in each.alone.vectors)
            detail = "has the vector of another text" if crossed else "has a vector unlike the one given alone"
            return Miss("crossed" if crossed else "wrong-vector", f"{detail} (cosine {similarity:.2f})", True)
    return None


def _score_miss(alone: Answer, found: Answer) -> Miss | None:
    tolerance = _SCORE_TOLERANCE * (max(alone.scores) - min(alone.scores))
    pairs = zip(found.scores, alone.scores, strict=False)
    if len(found.scores) == len(alone.scores) and all(abs(now - before) <= tolerance for now, before in pairs):
        return None
    return Miss("wrong-scores", "scores the documents unlike it did alone", garbled=True)


def _fields_without(left_out: tuple[str, ...], extra: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _fields_without(left_out, value)
        if key in ("options", "parameters", "sampling_params") and isinstance(value, dict)
        else value
        for key, value in extra.items()
        if not key.startswith(left_out) and key not in _REPLACES_INPUT
    }
