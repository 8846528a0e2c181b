"""Fills in a record's token counts and finish reason, and compares a forced output length with what came."""

from infercheck.load.records.format import ForcedLength, Record
from infercheck.load.scenario.workload import WorkloadSettings
from infercheck.load.workload.call import Call, may_end_early
from infercheck.load.workload.prepared import PreparedPart
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import Finish, Reply
from infercheck.protocols.core.request_spec import Option
from infercheck.protocols.core.token_counts import checked_output_count, prompt_count_fault

_CONTEXT_MARGIN_TOKENS = 16
_MOST_WORDS_PER_EVENT = 1.2
_BRIEF_ANSWER_TOKENS = 4
"""A name or a number needs no full stop to be a whole answer."""


class ReplyCounter:
    """For one part of the mix."""

    def __init__(self, part: PreparedPart, workload: WorkloadSettings, obeys_forced_length: bool | None) -> None:
        extra = workload.extra
        self.forces_length = Option.FORCE_LENGTH in part.options and not may_end_early(extra)
        self._obeys_forced_length = obeys_forced_length
        self._may_answer_briefly = bool(workload.file) and not obeys_forced_length
        self._context_tokens = part.limit.tokens if part.limit else None

    def fill(self, record: Record, call: Call, reply: Reply) -> None:
        protocol, request = call.protocol, call.request
        record.finish = reply.finish
        record.prompt_usage_fault = prompt_count_fault(protocol, request, reply)
        if record.prompt_usage_fault is None:
            record.prompt_tokens, cached = reply.prompt_tokens, reply.cached_tokens
            record.cached_tokens = cached if cached is None or 0 <= cached <= (reply.prompt_tokens or cached) else None
        if protocol.task is not Task.GENERATE:
            record.audio_s = reply.speech.seconds if reply.speech else call.audio_s
            record.ttfa_ms = round(reply.speech.first_audio_at * 1000, 3) if reply.speech else None
            record.output_tokens = reply.output_tokens if (reply.output_tokens or 0) >= 0 else None
            return
        count = checked_output_count(protocol, request, reply)
        record.output_tokens, record.output_usage_fault = count.tokens, count.fault
        record.hidden_reasoning_tokens = count.hidden_reasoning
        record.streamed_tokens = count.streamed if request.stream else None
        if request.stream and not count.tokens:
            words = len(reply.text.split()) + len("".join(reply.reasoning).split())
            record.several_tokens_per_event = words > _MOST_WORDS_PER_EVENT * len(reply.output_times)
        if (
            self.forces_length
            and self._obeys_forced_length is not False
            and reply.ok
            and not (reply.tool_calls or call.may_end_early)
        ):
            record.forced_length = self._forced_length(record, protocol.max_tokens_in(request), reply)

    def _forced_length(self, record: Record, asked: int | None, reply: Reply) -> ForcedLength | None:
        if record.output_tokens:
            got = record.output_tokens + reply.tokens_only_in_total
        elif reply.finish is Finish.LENGTH:
            got = asked or 0
        else:
            got = 0 if record.ttft_ms is None else len(reply.output_times)
        if not (asked and got):
            return None
        used = (record.prompt_tokens or record.asked_prompt_tokens or 0) + got
        if self._context_tokens is None:
            context_is_full = reply.finish is Finish.LENGTH
        else:
            context_is_full = used + _CONTEXT_MARGIN_TOKENS >= self._context_tokens
        if got < asked - 1 and context_is_full:
            return None
        last = ("".join((reply.pieces or reply.reasoning)[-2:])).rstrip(" ")[-1:]
        is_whole_answer = self._may_answer_briefly and got <= _BRIEF_ANSWER_TOKENS
        return ForcedLength(asked, got, mid_sentence=(last.isalnum() or last == ",") and not is_whole_answer)
