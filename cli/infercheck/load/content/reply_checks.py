"""Fails an ordinary reply whose content is never right, or is not what the user expects.

Synthetic prompts and forced lengths make healthy models loop and print special tokens, so text is not judged here.
The canaries do that.
"""

import json
from collections.abc import Iterable
from dataclasses import replace
from math import isfinite

from infercheck.answers.expectations import unmet_expectation
from infercheck.answers.structured import find_json_defect
from infercheck.answers.tool_calls import Kind, find_call_defects, has_miswritten_call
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


def check_reply(call: Call, reply: Reply, model_name: str) -> str | None:
    """Changes the outcome of a successful reply that fails. Returns what `expect` asked for, if that was the reason."""
    if not reply.ok:
        return None
    if problem := _never_right(call, reply):
        reply.outcome, reply.message = Outcome.INVALID_OUTPUT, excerpt(problem, 500)
        return None
    for expected in call.expected:
        text = reply.text
        if call.protocol.task not in (Task.GENERATE, Task.TRANSCRIBE) and expected.compares_text:
            text = json.dumps(reply.document, ensure_ascii=False, separators=(",", ":"))
        if wanted := unmet_expectation(expected, text, reply.document, model_name):
            # The message leaves out what was wanted, so that the rows of a file make one group of failures.
            cut = ", and was cut off by the limit on output tokens" if reply.finish is Finish.LENGTH else ""
            reply.outcome, reply.message = Outcome.UNEXPECTED, f"the reply does not meet `expect`{cut}"
            return wanted
    return None


def _never_right(call: Call, reply: Reply) -> str | None:
    if not all(isfinite(sum(vector)) for vector in reply.vectors):
        return "an embedding holds NaN or infinity"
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
