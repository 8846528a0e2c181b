"""What is wrong with the reply to a generated request, judged by itself. No I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from infercheck.answers.defects import DefectKind
from infercheck.answers.markers import without_reasoning
from infercheck.answers.reasoning import has_reasoning
from infercheck.answers.structured import find_json_defect
from infercheck.answers.text import find_text_defects
from infercheck.answers.tool_calls import find_call_defects, has_miswritten_call, shown
from infercheck.probe.client.observation import Observation, options_of, reached_max_tokens, written
from infercheck.probe.generated.features import Hides, Row, Wording, has, hidden_by
from infercheck.protocols.core.protocol import Protocol, Task
from infercheck.protocols.core.request_spec import Option
from infercheck.results.outcomes import Outcome
from infercheck.results.probe import Severity

FORCED = ("tool-choice-required", "tool-choice-named")
FORMATTED = ("json-schema", "json-object")
OF_ANY_CALL = (
    "tools.unparsed-call",
    "tools.broken-call",
    "tools.wrong-arguments",
    "tools.finish-reason",
    "stream.tool-call",
)

_FEWEST_TOKENS_OF_AN_ANSWER = 4
"""A model that ends at once has written fewer."""


class Kind(Enum):
    FAILURE = auto()
    REFUSAL = auto()
    FORM = auto()
    """One of the general checks reports it. The search only finds out what it needs."""
    DAMAGE = auto()
    IGNORED = auto()
    CALL = auto()
    DIFFERENCE = auto()


@dataclass(frozen=True)
class Symptom:
    """Two are equal if they show the same thing going wrong."""

    kind: Kind
    key: str
    expected: str = field(compare=False)
    observed: str = field(compare=False)
    known_to: tuple[str, ...] = field(default=(), compare=False)
    """The checks that report it where it needs no combination."""
    severity: Severity | None = field(default=None, compare=False)
    may_be_the_model: bool = field(default=False, compare=False)
    answer: str | None = field(default=None, compare=False)
    good_answer: str | None = field(default=None, compare=False)


def without_numbers(text: str) -> str:
    return re.sub(r"\d+", "#", text)


def gist_of(message: str) -> str:
    """Without what differs from one request to the next: numbers, and the input that pydantic's errors end with."""
    return without_numbers(re.split(r"""input_value=|["']input["']: """, message, maxsplit=1)[0])


def failure_of(observation: Observation) -> Symptom | None:
    """A server's message may quote the request, so only refusals, which have many causes, are told apart by it."""
    reply, status = observation.reply, observation.exchange.status_name
    if observation.ran_the_model:
        return None
    if observation.refused:
        return Symptom(Kind.REFUSAL, f"{status} {gist_of(reply.message)}", "an answer", observation.summary)
    if observation.unserved or reply.outcome is Outcome.EMPTY:
        key = f"{status} {reply.outcome}"
        return Symptom(Kind.FAILURE, key, "an answer, or a 4xx that declines it", observation.summary)
    return None


def is_cut(observation: Observation) -> bool:
    return observation.reply.outcome is Outcome.CANCELLED or reached_max_tokens(observation)


def symptoms_of(protocol: Protocol, row: Row, wording: Wording, observation: Observation) -> Iterator[Symptom]:
    if failure := failure_of(observation):
        yield failure
    elif observation.ran_the_model:
        if protocol.task is Task.GENERATE:
            yield from _lost_effects(protocol, row, wording, observation)
            if hidden_by(row) < Hides.ALL_CONTENT:
                yield from _damage(protocol, row, wording, observation)
                yield from _call_defects(protocol, row, observation)
        else:
            yield from _lost_pooling_effects(protocol, observation)


def _ignored(feature: str, expected: str, observed: str, *known_to: str, answer: str | None = None) -> Symptom:
    return Symptom(Kind.IGNORED, feature, expected, observed, known_to, answer=answer)


def _lost_effects(protocol: Protocol, row: Row, wording: Wording, observation: Observation) -> Iterator[Symptom]:
    """The key of each is the name of the feature that had no effect."""
    reply, options, spec = observation.reply, options_of(observation), observation.attempt.spec
    assert spec and wording.question
    names, cut, text = {each.name for each in row}, is_cut(observation), without_reasoning(reply.text).strip()
    # A stop string takes its tokens' log probabilities with it, and those may be all that there were.
    may_have_none = reply.tool_calls or has(row, *FORCED, "tool-call", "stop-match")
    if "logprobs" in names and text and not (reply.logprobs or may_have_none):
        yield _ignored(
            "logprobs", "log probabilities for each token", "the log probabilities are missing", "parameter.logprobs"
        )
    if "choices" in names and reply.ok and reply.choices < 2:
        yield _ignored("choices", "two choices", "there is only one choice", "parameter.choices")
    if "stop-match" in names and wording.question.answer in text and not protocol.keeps_stop_string:
        known_to = ("parameter.stop", "parameter.stop-leak")
        yield _ignored(
            "stop-match", "an end at the stop string", "the text runs past the stop string", *known_to, answer=text
        )
    if names & {"reasoning-off", "thinking-off"} and "".join(reply.reasoning).strip():
        (name,) = names & {"reasoning-off", "thinking-off"}
        yield _ignored(name, "no reasoning", "the model reasons all the same")
    if "max-completion-tokens" in names and len(written(observation).split()) > 2 * spec.max_tokens + 2:
        yield _ignored("max-completion-tokens", f"at most {spec.max_tokens} tokens", "the reply runs past the limit")
    if "tool-choice-none" in names and reply.tool_calls:
        yield _ignored("tool-choice-none", "no call", "a tool is called", "parameter.tool-choice", answer=shown(reply))
    if hidden_by(row) is Hides.ALL_CONTENT or reply.tool_calls:
        return
    forced, formats = names.intersection(FORCED), names.intersection(FORMATTED)
    # A request for a call and for a format may get either.
    if forced and not formats and not cut:
        known_to = ("parameter.tool-choice", "tools.choice-ignored")
        yield _ignored(forced.pop(), "a tool call", "no tool is called", *known_to, answer=reply.text)
    elif formats and text and not has(row, *FORCED, "tool-call"):
        defect = find_json_defect(text, options.get(Option.JSON_SCHEMA, {"type": "object"}), finished=not cut)
        if defect or not text.startswith("{"):
            name, observed = formats.pop(), f"the reply {defect.detail if defect else 'does not begin as JSON'}"
            reporters = (f"parameter.{name}", "output.json", *["tools.response-format"] * has(row, "tools"))
            yield _ignored(name, "JSON in the requested form", observed, *reporters, answer=reply.text)


def _damage(protocol: Protocol, row: Row, wording: Wording, observation: Observation) -> Iterator[Symptom]:
    reply, chat = observation.reply, protocol.takes_messages
    assert wording.question
    if not wording.answer:
        return
    expected, good = "a clean answer", wording.answer
    # A model that was shown tools or calls may write one where no parser looks for it. Blank replies come below.
    excused = {DefectKind.TOOL_MARKUP, DefectKind.BLANK, *(each.kind for each in find_text_defects(good, chat=chat))}
    texts = [(text, chat) for text in (reply.text, *reply.other_choices.values())]
    # A model may mention a tag or a next turn while it reasons.
    for text, is_parsed in (*texts, ("".join(reply.reasoning), False)):
        for kind, detail in find_text_defects(text, chat=is_parsed):
            if kind not in excused:
                known_to: tuple[str, ...] = ("output.reasoning-tag",) if kind is DefectKind.REASONING_TAG else ()
                known_to += (*OF_ANY_CALL, "parameter.tool-choice") if has(row, *FORCED, "tool-call") else ()
                weak = kind is DefectKind.NEXT_TURN
                yield Symptom(Kind.DAMAGE, kind, expected, f"the reply {detail}", known_to, None, weak, text, good)
    if not chat or reply.tool_calls or is_cut(observation) or has(row, *FORCED, "tool-call"):
        return
    if not reply.text.strip():
        detail = "ends with all of its text in the reasoning field" if reply.reasoning else "has no text"
        was_written = not has_reasoning(reply) and (reply.output_tokens or 0) >= _FEWEST_TOKENS_OF_AN_ANSWER
        weak = not (was_written and not reply.text) or has(row, "tools")
        known_to = ("tools.plain-answer",) * has(row, "tools") + ("output.json",) * has(row, *FORMATTED)
        answer = reply.text or "".join(reply.reasoning)
        yield Symptom(Kind.DAMAGE, "blank", expected, f"the reply {detail}", known_to, None, weak, answer, good)
    elif wording.question.is_echoed_by(reply.text) and not has(row, *FORMATTED):
        yield Symptom(Kind.DAMAGE, "echo", expected, "the reply only repeats the question", (), None, True, reply.text)


def _call_defects(protocol: Protocol, row: Row, observation: Observation) -> Iterator[Symptom]:
    reply, forced = observation.reply, has(row, *FORCED)
    if not (forced or has(row, "tool-call")) or has_miswritten_call(reply.text):
        return
    tools, finished = options_of(observation)[Option.TOOLS], not is_cut(observation)
    for defect in find_call_defects(reply, tools, protocol.name, finished=finished, forced=forced):
        known_to = (*OF_ANY_CALL, *["tools.response-format"] * has(row, *FORMATTED))
        # A model that chooses its call is under no grammar, so it may write anything.
        weak = defect.may_be_the_model or not forced
        yield Symptom(Kind.CALL, defect.kind.name, defect.expected, defect.observed, known_to, None, weak, shown(reply))


def _lost_pooling_effects(protocol: Protocol, observation: Observation) -> Iterator[Symptom]:
    reply, options, spec = observation.reply, options_of(observation), observation.attempt.spec
    assert spec
    if protocol.task is Task.RANK:
        if (most := options.get(Option.TOP_N)) and len(reply.scores) != most:
            yield _ignored("top-n", f"{most} results", f"there are {len(reply.scores)} results", "parameter.top-n")
        return
    if spec.texts and len(reply.vectors) != 1 + len(spec.texts):
        observed = f"there are {len(reply.vectors)} vectors for {1 + len(spec.texts)} texts"
        yield _ignored("batch", "a vector for each text", observed, "output.embedding-batch")
    if Option.BASE64 in options and not reply.base64:
        yield _ignored("base64", "base64 strings", "the vectors are lists of numbers", "parameter.base64")
    sizes = {len(vector) for vector in reply.vectors}
    if (size := options.get(Option.DIMENSIONS)) and sizes - {size}:
        observed = f"a vector has {max(sizes - {size})} values"
        yield _ignored("dimensions", f"vectors of {size} values", observed, "parameter.dimensions")
