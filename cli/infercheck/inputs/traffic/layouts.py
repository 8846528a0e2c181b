"""The table of the layouts that we know. To read another tool's log, add a row to `LAYOUTS`."""

import re
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from infercheck.inputs.tables import parse_count
from infercheck.inputs.traffic import bodies
from infercheck.inputs.traffic.bodies import Logged, as_sent, from_parts, parameters_in
from infercheck.inputs.traffic.fields import Row, objects_in
from infercheck.inputs.traffic.spans import SPAN_ID, span_request

OTHER_KIND = "are not requests to a model"

Field = str | Callable[[Row], Any]
"""Names for `Row.get`, or a function where names are not enough."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    name: str
    marks: tuple[str, ...]
    """A row has this layout if it has a key for each of these."""
    has_value: str = ""
    """Where the keys are too common to tell, the row must also have a value here."""
    time: Field = ""
    unit_s: float = 1.0
    """What a numeric time of 1 is in seconds, unless the times are Unix times."""
    prompt_tokens: Field = ""
    output_tokens: Field = ""
    model: Field = "model"
    session: Field = ""
    request: Callable[[Row], Logged] | None = None
    """None reads the row as that of a dataset."""
    first_token_time: Field = ""
    end_time: Field = ""
    ttft_ms: Field = ""
    latency_ms: Field = ""
    failed: Callable[[Row], bool] | None = None
    left_out: Callable[[Row], str | None] | None = None
    """Says why a row is not traffic, in words that follow "3 rows"."""
    block_tokens: int | None = None
    """The tokens that a hash id stands for, where the rows cannot be trusted to show it."""
    is_log: bool = True
    """A log also has rows of other kinds, which are counted. In any other file they are mistakes."""

    def fits(self, row: Row) -> bool:
        return all(map(row.has, self.marks)) and not (self.has_value and row.get(self.has_value) is None)


def _milliseconds(names: str, unit_s: float = 1.0) -> Callable[[Row], float | None]:
    def read(row: Row) -> float | None:
        with suppress(TypeError, ValueError, OverflowError):
            return float(row.get(names)) * unit_s * 1000
        return None

    return read


_LITELLM_ROUTES = {
    "completion": bodies.CHAT,
    "text_completion": bodies.COMPLETIONS,
    "embedding": bodies.EMBEDDINGS,
    "responses": bodies.RESPONSES,
    "anthropic_messages": bodies.MESSAGES,
    "rerank": bodies.RERANK,
}


def _litellm_route(row: Row) -> str | None:
    """`acompletion` is the asynchronous `completion`. A request that failed early has no type."""
    call = row.text("call_type") or "completion"
    return _LITELLM_ROUTES.get(call) or _LITELLM_ROUTES.get(call.removeprefix("a"))


def _litellm_left_out(row: Row) -> str | None:
    if row.text("cache_hit") == "true":
        return "were answered from LiteLLM's cache"
    return None if _litellm_route(row) else OTHER_KIND


def _litellm_request(row: Row) -> Logged:
    route = _litellm_route(row)
    sent, asked = row.json("proxy_server_request.body | proxy_server_request"), row.json("messages")
    logged = as_sent(sent, route or "") if sent else Logged(None, None)
    if not logged.body and route in (bodies.COMPLETIONS, bodies.EMBEDDINGS):
        texts = [each.get("content") for each in objects_in(asked)] or asked
        settings = row.json("model_parameters")
        field = {"prompt" if route == bodies.COMPLETIONS else "input": texts[0] if _is_one(texts) else texts}
        logged = Logged(field | parameters_in(settings if isinstance(settings, dict) else {}) if texts else None, route)
    elif not logged.body and route != bodies.RERANK:
        logged = from_parts(asked, row.get("model_parameters"))
    text = repr(logged.body)
    is_cut = "redacted-by-litellm" in text or "litellm_truncated" in text
    return logged if logged.body and not is_cut else Logged(None, route)


def _is_one(texts: Any) -> bool:
    return isinstance(texts, list) and len(texts) == 1


def _langfuse_usage(side: str, older: str) -> Callable[[Row], Any]:
    """Cached and reasoning tokens have entries of their own, which `input` and `output` leave out."""
    others = f"usageDetails.{side} | {side}Usage | usage.{side} | {older}Tokens | usageDetails.{older}_tokens"

    def read(row: Row) -> Any:
        details = row.json("usageDetails")
        pairs = details.items() if isinstance(details, dict) else ()
        counts = [parse_count(count) for name, count in pairs if side in name and isinstance(count, int | float | str)]
        return sum(counts) if counts else row.get(others)

    return read


def _langfuse_request(row: Row) -> Logged:
    if "embed" in row.text("model | providedModelName") or row.text("type") == "embedding":
        return Logged(None, bodies.EMBEDDINGS)
    return from_parts(
        row.get("input"), {"response_format": row.get("metadata.response_format")}, row.get("modelParameters")
    )


_SPAN_PROMPT = "gen_ai.usage.input_tokens | gen_ai.usage.prompt_tokens | llm.token_count.prompt"
_MODEL_CALLS = ("", "chat", "text_completion", "completion", "acompletion", "generate_content", "embeddings", "llm")


def _span_left_out(span: Row) -> str | None:
    """An agent's span repeats the messages and the usage of the calls beneath it."""
    operation = span.text("gen_ai.operation.name | openinference.span.kind")
    return None if operation in _MODEL_CALLS and span.text("name") != "raw_gen_ai_request" else OTHER_KIND


def _span_failed(span: Row) -> bool:
    status = span.text("status.code | status.status_code | StatusCode | otel.status_code")
    return status == "2" or status.endswith("error") or bool(span.get("error.type"))


def _har_usage(names: str) -> Callable[[Row], int | None]:
    """The response may be JSON, SSE or JSON Lines. In a stream, the last count is the highest."""
    count = re.compile(rf'"(?:{names})" ?: ?([0-9]{{1,9}})')

    def read(row: Row) -> int | None:
        text = str(row.get("response.content.text"))
        if row.text("response.content.encoding") == "base64":
            with suppress(ValueError):
                text = b64decode(text).decode(errors="replace")
        return max(map(int, count.findall(text)), default=None)

    return read


def _has_error_status(names: str) -> Callable[[Row], bool]:
    return lambda row: bool(re.fullmatch(r"[45]\d\d|0|error|fail(ed|ure)", row.text(names)))


_TIME = "timestamp | time | arrival_time | arrived_at | start_time"
_PROMPT = "input_length | ContextTokens | Request tokens | prompt_tokens | input_tokens | usage.prompt_tokens"
_OUTPUT = (
    "output_length | GeneratedTokens | Response tokens | output_tokens | completion_tokens | usage.completion_tokens"
)
has_failed = _has_error_status("status | status_code")

OWN = Layout(
    name="a file of your own",
    marks=(),
    time=_TIME,
    prompt_tokens=f"{_PROMPT} | usage.input_tokens | response.usage.prompt_tokens",
    output_tokens=f"{_OUTPUT} | usage.output_tokens | response.usage.completion_tokens",
    session="session_id | session | conversation_id",
    ttft_ms="ttft_ms",
    latency_ms="latency_ms | e2e_ms | duration_ms",
    failed=lambda row: row.has(_TIME) and has_failed(row),
    is_log=False,
)
"""Datasets, single requests, and the traces and logs whose fields have the usual names. `--column` changes it."""


def _trace(name: str, *marks: str, **fields: Any) -> Layout:
    usual: dict[str, Any] = {"time": _TIME, "prompt_tokens": _PROMPT, "output_tokens": _OUTPUT, "session": "session_id"}
    return Layout(name=name, marks=marks, is_log=False, **usual | fields)


LAYOUTS = (
    Layout(
        name="a LiteLLM log",
        marks=("call_type", "startTime"),
        time="startTime",
        prompt_tokens="prompt_tokens",
        output_tokens="completion_tokens",
        model="model_group | model",
        session="session_id | metadata.session_id",
        request=_litellm_request,
        first_token_time="completionStartTime",
        end_time="endTime",
        failed=_has_error_status("status | metadata.status"),
        left_out=_litellm_left_out,
    ),
    Layout(
        name="Langfuse's observations",
        marks=("type", "startTime", "traceId | usageDetails | modelParameters"),
        time="startTime",
        prompt_tokens=_langfuse_usage("input", "prompt"),
        output_tokens=_langfuse_usage("output", "completion"),
        model="model | providedModelName",
        session="sessionId | traceId",
        request=_langfuse_request,
        first_token_time="completionStartTime",
        end_time="endTime",
        failed=_has_error_status("level"),
        left_out=lambda row: None if row.text("type") in ("generation", "embedding") else OTHER_KIND,
    ),
    Layout(
        name="OpenTelemetry's spans",
        marks=(f"{SPAN_ID} | gen_ai.request.model", "startTimeUnixNano | start_time | Timestamp"),
        time="startTimeUnixNano | start_time | Timestamp",
        unit_s=1e-9,
        prompt_tokens=_SPAN_PROMPT,
        output_tokens="gen_ai.usage.output_tokens | gen_ai.usage.completion_tokens | llm.token_count.completion",
        model="gen_ai.request.model | gen_ai.response.model | llm.model_name",
        session="gen_ai.conversation.id | session.id",
        request=span_request,
        end_time="endTimeUnixNano | end_time",
        ttft_ms=_milliseconds("gen_ai.latency.time_to_first_token | gen_ai.response.time_to_first_chunk"),
        latency_ms=_milliseconds("gen_ai.latency.e2e"),
        failed=_span_failed,
        left_out=_span_left_out,
    ),
    Layout(
        name="a HAR file",
        marks=("startedDateTime", "request"),
        time="startedDateTime",
        prompt_tokens=_har_usage("prompt_tokens|input_tokens|prompt_eval_count"),
        output_tokens=_har_usage("completion_tokens|output_tokens|eval_count"),
        request=lambda row: as_sent(row.json("request.postData.text"), row.text("request.url")),
        latency_ms="time",
        failed=_has_error_status("response.status"),
        left_out=lambda row: None if row.text("request.method") == "post" else OTHER_KIND,
    ),
    Layout(
        name="curl commands",
        marks=("curl_url", "curl_body"),
        request=lambda row: as_sent(row.get("curl_body"), row.text("curl_url")),
    ),
    Layout(
        name="AIPerf's records",
        marks=("metadata",),
        has_value="metadata.request_start_ns",
        time="metadata.request_start_ns",
        unit_s=1e-9,
        prompt_tokens="metrics.input_sequence_length.value | metrics.usage_prompt_tokens.value",
        output_tokens="metrics.output_sequence_length.value | metrics.output_token_count.value",
        session="metadata.x_correlation_id | metadata.conversation_id",
        request=lambda _: Logged(None, None),
        ttft_ms="metrics.time_to_first_token.value",
        latency_ms="metrics.request_latency.value",
        failed=lambda row: bool(row.get("error") or row.get("metadata.was_cancelled")),
        left_out=lambda row: None if row.text("metadata.benchmark_phase") in ("", "profiling") else "were a warm-up",
    ),
    # Bailian's fields have Mooncake's names, but its times are seconds and its blocks 16 tokens.
    _trace("a Bailian trace", "input_length", "parent_chat_id", block_tokens=16),
    _trace("a Mooncake trace", "input_length", unit_s=1e-3),
    _trace("an Azure trace", "ContextTokens"),
    _trace("a BurstGPT trace", "Request tokens", latency_ms=_milliseconds("Elapsed time")),
    _trace(
        "a Vidur trace", "num_prefill_tokens", prompt_tokens="num_prefill_tokens", output_tokens="num_decode_tokens"
    ),
)

_RESULT_HINT = (
    "It holds figures about requests, not the requests. Give the prompts or the trace that the run was made with."
)

NOT_TRAFFIC: tuple[tuple[tuple[str, ...], str, str], ...] = (
    (
        ("total_input_tokens", "request_throughput"),
        "a result of `vllm bench serve` or of SGLang's benchmark",
        _RESULT_HINT,
    ),
    (
        ("request_throughput", "request_latency"),
        "a summary from AIPerf or GenAI-Perf",
        "Give AIPerf's profile_export.jsonl.",
    ),
    (("experiments", "service_kind | version"), "a result of GenAI-Perf", _RESULT_HINT),
    (("benchmarks",), "a result of GuideLLM", _RESULT_HINT),
    (("load_summary", "successes"), "a result of inference-perf", _RESULT_HINT),
    (("aggregated_metrics",), "a result of genai-bench", _RESULT_HINT),
    (("results_ttft_s_mean | number_input_tokens",), "a result of LLMPerf", _RESULT_HINT),
    (("Failure Count | num_failures",), "a result of Locust", _RESULT_HINT),
    (("root_group",), "a result of k6", _RESULT_HINT),
    (("type", "metric", "data"), "a result of k6", _RESULT_HINT),
    (("results", "configs", "versions"), "a result of lm-evaluation-harness", _RESULT_HINT),
    (("evalId", "results"), "a result of promptfoo", _RESULT_HINT),
    (
        ("kind", "format", "stages | targets | parts"),
        "a result of infercheck",
        "To compare with it, give it as --baseline.",
    ),
    (("custom_id", "response", "error"), "the output of an OpenAI batch", "Give the batch's input file."),
    (("choices", "object | usage"), "a model's reply, not a request", "Give the request that it answered."),
    (
        ("timestamp", "input", "sessionId | userId", "tags | release | bookmarked | observations"),
        "an export of Langfuse's traces, which hold an application's input and not what it sent to the model",
        "Export the observations instead, of the type GENERATION.",
    ),
)
"""Files that are easily taken for traffic: their marks, what they are, and what to give instead."""
