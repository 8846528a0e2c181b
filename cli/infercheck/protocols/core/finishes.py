"""Reads a finish reason. Gateways pass on their upstream's words, so one table serves every protocol."""

import re

from infercheck.results.finish_reasons import Finish

ENDED_BY_SERVER = (Finish.CONTENT_FILTER, Finish.INTERRUPTED)

_ORDINARY = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence", "word"), Finish.STOP),
    **dict.fromkeys(("length", "limit", "max_tokens", "max_output_tokens", "token_limit"), Finish.LENGTH),
    **dict.fromkeys(("model_length", "model_context_window_exceeded"), Finish.LENGTH),
    **dict.fromkeys(("tool_calls", "tool_use", "function_call"), Finish.TOOL_CALL),
}
_FILTERED = re.compile(r"filter|safety|refusal|recitation|block|prohibited|guardrail|sensitive|spii|moderat|policy")
_INTERRUPTED = re.compile(
    r"time_?(out|limit)|deadline|cancel|abort|interrupt|preempt|shutdown|overload|insufficient|repetition|malformed"
    r"|fail|error"
)


def finish_of(reason: str) -> Finish:
    reason = reason.lower()
    if finish := _ORDINARY.get(reason):
        return finish
    if _FILTERED.search(reason):
        return Finish.CONTENT_FILTER
    return Finish.INTERRUPTED if _INTERRUPTED.search(reason) else Finish.OTHER
