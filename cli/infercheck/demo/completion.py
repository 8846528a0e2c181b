"""Paces the demo's answers, one word to a token, and puts them in OpenAI's shapes."""

import itertools
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

MODEL = "demo"
CONTEXT_TOKENS = 2048
FIRST_TOKEN_S = 0.020
NEXT_TOKEN_S = 0.004

Json = dict[str, Any]


@dataclass(frozen=True)
class Job:
    chat: bool
    prompt_tokens: int
    answer: str
    max_tokens: int | None
    stop: tuple[str, ...]
    ignore_eos: bool
    stream: bool
    include_usage: bool


def whole(job: Job) -> Json:
    tokens, finish_reason = _generate(job)
    text = "".join(_paced(tokens))
    output = {"message": {"role": "assistant", "content": text}} if job.chat else {"text": text}
    return {**_envelope(job), "choices": _choices(output, finish_reason), "usage": _usage(job, tokens)}


def streamed(job: Job) -> Iterator[Json]:
    tokens, finish_reason = _generate(job)
    envelope = _envelope(job)
    role = {"role": "assistant"}
    for token in _paced(tokens):
        yield {**envelope, "choices": _choices({"delta": {**role, "content": token}} if job.chat else {"text": token})}
        role = {}
    yield {**envelope, "choices": _choices({"delta": {}} if job.chat else {"text": ""}, finish_reason)}
    if job.include_usage:
        yield {**envelope, "choices": [], "usage": _usage(job, tokens)}


def _generate(job: Job) -> tuple[list[str], str]:
    """The text of each token, and the finish reason. A token within a stop string counts, but shows no text."""
    words = job.answer.split()
    limit = min(job.max_tokens or CONTEXT_TOKENS, CONTEXT_TOKENS - job.prompt_tokens)
    tokens: list[str] = []
    text = ""
    for word in itertools.islice(itertools.cycle(words) if job.ignore_eos else words, limit):
        tokens.append(f" {word}" if tokens else word)
        text += tokens[-1]
        if stops := [text.index(stop) for stop in job.stop if stop in text]:
            kept = text[: min(stops)]
            offsets = itertools.accumulate(map(len, tokens), initial=0)
            return [kept[start:end] for start, end in itertools.pairwise(offsets)], "stop"
    return tokens, "length" if len(tokens) == limit else "stop"


def _paced(tokens: list[str]) -> Iterator[str]:
    first = time.monotonic() + FIRST_TOKEN_S
    for index, token in enumerate(tokens):
        time.sleep(max(0.0, first + index * NEXT_TOKEN_S - time.monotonic()))
        yield token


def _envelope(job: Job) -> Json:
    chat_object = "chat.completion.chunk" if job.stream else "chat.completion"
    prefix, kind = ("chatcmpl", chat_object) if job.chat else ("cmpl", "text_completion")
    return {"id": f"{prefix}-{uuid.uuid4().hex}", "object": kind, "created": int(time.time()), "model": MODEL}


def _choices(output: Json, finish_reason: str | None = None) -> list[Json]:
    return [{"index": 0, **output, "logprobs": None, "finish_reason": finish_reason}]


def _usage(job: Job, tokens: list[str]) -> Json:
    total = job.prompt_tokens + len(tokens)
    return {"prompt_tokens": job.prompt_tokens, "completion_tokens": len(tokens), "total_tokens": total}
