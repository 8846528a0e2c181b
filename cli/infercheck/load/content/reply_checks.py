"""Fails an ordinary reply whose content is never right, or is not what the user expects."""

import json
from collections.abc import Iterable
from dataclasses import replace
from math import isfinite
from typing import NamedTuple

from infercheck.answers.expectations import unmet_expectation
from infercheck.answers.garbage import Garbage, Setting, find_garbage, may_be_garbage
from infercheck.answers.markers import without_reasoning
from infercheck.answers.reasoning import has_reasoning
from infercheck.answers.structured import find_json_defect
from infercheck.answers.tool_calls import Kind, find_call_defects, has_miswritten_call
from infercheck.answers.transcripts import is_transcript_of
from infercheck.discovery.known_speech import SENTENCE
from infercheck.load.content.canary import Habits, defects_from_sampling
from infercheck.load.content.samples import whole_prompt
from infercheck.load.scenario.workload import WorkloadSettings
from infercheck.load.workload.call import Call
from infercheck.protocols.core import demands
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import Finish, Reply
from infercheck.results.outcomes import Outcome
from infercheck.results.redaction import excerpt

_FEWEST_BLANK_TOKENS = 16
"""A healthy reply may begin with a few line breaks, and `max_tokens` may cut it there."""


def load_validator(workloads: Iterable[WorkloadSettings], replays: bool = False) -> None:
    """Importing the JSON Schema library takes long enough to stall every stream, so it must not wait for a stage."""
    if replays or any(each.tools or each.json_schema or each.extra or each.file for each in workloads):
        find_json_defect("{}", {"type": "object"})


class Checked(NamedTuple):
    wanted: str | None = None
    """What `expect` asked for, if that is why the reply failed."""
    suspect: Garbage | None = None
    """How the reply looks broken, if one reply cannot show that."""
    expect_undecided: bool = False


def check_reply(call: Call, reply: Reply, model_name: str, habits: Habits | None, own_prompt: bool) -> Checked:
    """Changes the outcome of a successful reply that fails. Without `habits`, its text is not judged."""
    if not reply.ok:
        return Checked()
    problem, garbage = _never_right(call, reply), None
    if habits and not problem:
        garbage = _garbage(call, reply, habits, own_prompt)
        problem = (
            describe(garbage) if garbage and garbage.is_certain else _unlike_alone(call, reply, habits, own_prompt)
        )
    if problem:
        reply.outcome, reply.message = Outcome.INVALID_OUTPUT, excerpt(problem, 500)
        return Checked()
    for expected in call.expected:
        text = without_reasoning(reply.text)
        if call.protocol.task not in (Task.GENERATE, Task.TRANSCRIBE) and expected.compares_text:
            text = json.dumps(reply.document, ensure_ascii=False, separators=(",", ":"))
        if wanted := unmet_expectation(expected, text, reply.document, model_name):
            if reply.finish is Finish.LENGTH and has_reasoning(reply) and not demands.forces_length(call.request.body):
                return Checked(suspect=garbage, expect_undecided=True)
            # The message leaves out what was wanted, so that the rows of a file make one group of failures.
            cut = ", and was cut off by the limit on output tokens" if reply.finish is Finish.LENGTH else ""
            reply.outcome, reply.message = Outcome.UNEXPECTED, f"the reply does not meet `expect`{cut}"
            return Checked(wanted)
    return Checked(suspect=garbage)


def describe(garbage: Garbage) -> str:
    return f"the reply {garbage.detail}; for dummy weights, set `canaries: false`"


def _garbage(call: Call, reply: Reply, habits: Habits, own_prompt: bool) -> Garbage | None:
    body, chat = call.request.body, call.protocol.takes_messages or call.protocol.task is Task.TRANSCRIBE
    if not isinstance(body, dict):
        return None
    texts = [("".join(reply.reasoning), False), (reply.text, True)]
    texts += [
        (text, True)
        for text in (*reply.other_choices.values(), *(each.arguments for each in reply.tool_calls.values()))
    ]
    for text, is_answer in texts:
        if not text or (text.isspace() and (reply.reasoning or reply.tool_calls)):
            continue
        # Reasoning comes before a model can end, so all of it counts even if the length is forced.
        if not may_be_garbage(text, forced := is_answer and demands.forces_length(body)):
            continue
        prompt = whole_prompt(body) if own_prompt else None
        stopped = reply.finish in (Finish.STOP, Finish.TOOL_CALL) or not (is_answer or reply.finish is Finish.LENGTH)
        found = find_garbage(text, Setting(chat, forced, stopped, prompt))
        is_excused = found and found.kind in (*habits.defects, *defects_from_sampling(body))
        if found and (found.is_certain or not is_excused):
            return found
    return None


def _unlike_alone(call: Call, reply: Reply, habits: Habits, own_prompt: bool) -> str | None:
    """What only a model that was sound without load can be blamed for, since simulators do it all the time."""
    if not habits.is_sound:
        return None
    if call.protocol.task is Task.TRANSCRIBE and not own_prompt:
        # A long recording repeats the sentence.
        if not any(is_transcript_of(SENTENCE, text) for text in (reply.text, reply.text[: len(SENTENCE) + 2])):
            return "the transcript is not what the recording says"
    elif len(vectors := reply.vectors) > 1 and not own_prompt and vectors[0] == vectors[-1]:
        return "different texts got the same vector"
    return None


def _missing_output(call: Call, reply: Reply) -> str | None:
    """A request to rank may ask for only the best few, and a tensor's rows need not be those of its input."""
    body, task = call.request.body, call.protocol.task
    if task is Task.INFER:
        has_rows = isinstance(body, dict) and "instances" in body and isinstance(reply.predictions, list)
        name, got = "predictions", len(reply.predictions) if has_rows else None
    elif task is Task.RANK:
        name, got = "scores", None if demands.limits_results(body) else len(reply.scores)
    else:
        name, got = "vectors", len(reply.vectors) if task is Task.EMBED else None
    return (
        f"the reply has {got:,} {name} for {call.items:,} inputs"
        if got is not None and got < (call.items or 0)
        else None
    )


def _never_right(call: Call, reply: Reply) -> str | None:
    if call.items and (missing := _missing_output(call, reply)):
        return missing
    if not all(isfinite(sum(vector)) for vector in reply.vectors):
        return "an embedding holds NaN or infinity"
    if not all(map(any, reply.vectors)):
        return "an embedding is empty or all zero"
    if len(set(map(len, reply.vectors))) > 1:
        return "the embeddings differ in length"
    if not all(isfinite(score) for _, score in reply.scores):
        return "a score is NaN or infinite"
    body = call.request.body
    if call.protocol.task is not Task.GENERATE or not isinstance(body, dict):
        return None
    if (reply.tool_calls or body.get("tools")) and _is_finished(call, reply) and (problem := _bad_call(call, reply)):
        return problem
    if reply.tool_calls:
        return None
    if (schema := demands.json_schema(body)) is not None and _is_finished(call, reply):
        defect = find_json_defect(reply.text, schema or None)
        return defect and f"the reply {defect.detail}"
    # A base model may well continue a text with nothing but line breaks.
    if call.protocol.takes_messages and _is_blank(reply) and not demands.forces_length(body):
        long_enough = (reply.output_tokens or len(reply.pieces)) >= _FEWEST_BLANK_TOKENS
        return "the reply is only white space" if long_enough or _is_finished(call, reply) else None
    return None


def _is_blank(reply: Reply) -> bool:
    return bool(reply.pieces) and not reply.reasoning and all(map(str.isspace, reply.pieces))


def _is_finished(call: Call, reply: Reply) -> bool:
    """Whether the model chose to end. Some servers give `tool_calls` as the reason even when the limit cut the call."""
    if reply.finish not in (Finish.STOP, Finish.TOOL_CALL) or demands.has_stop_strings(call.request.body):
        return False
    limit = call.protocol.max_tokens_in(call.request)
    return limit is None or (reply.output_tokens or len(reply.output_times)) < limit


def _bad_call(call: Call, reply: Reply) -> str | None:
    """A departure from a schema that the server did not promise to enforce may be the model's own."""
    body = call.request.body
    tools, forced = demands.tools(body), demands.forces_a_call(body)
    enforced = [tool if forced or tool.strict else replace(tool, schema=None) for tool in tools]
    for defect in find_call_defects(reply, enforced, call.protocol.name, finished=True, forced=forced):
        is_the_models = defect.may_be_the_model and defect.kind is not Kind.MISMATCH
        if forced or not (is_the_models or has_miswritten_call(reply.text)):
            return defect.observed
    return "the reply has no call, though one is required" if forced and not reply.tool_calls else None
