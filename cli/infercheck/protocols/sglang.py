"""SGLang's own generate route."""

import json
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import msgspec
from msgspec import Struct

from infercheck.protocols.core.conformance import allow, ends_last, event_objects, require
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.fields import ABSENT
from infercheck.protocols.core.framing import SseSplitter
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task
from infercheck.protocols.core.reply import Alternative, Count, Deviation, DeviationKind, Reply, TokenLogprobs
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec
from infercheck.protocols.core.sampling import out_of_range

_FINISHES = ("stop", "length")
_SAMPLING_NAMES = {Option.TEMPERATURE: "temperature", Option.FORCE_LENGTH: "ignore_eos", Option.STOP: "stop"}


class _Token(Struct, gc=False, array_like=True):
    logprob: float | None = None
    id: int | None = None
    text: str | None = None

    @property
    def name(self) -> str:
        """A server that runs without a tokenizer gives only ids."""
        return f"token_id:{self.id}" if self.text is None else self.text


class _FinishReason(Struct, gc=False):
    type: str
    message: str | None = None


class _Meta(Struct, gc=False):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    cached_tokens: Count | None = None
    finish_reason: _FinishReason | None = None
    reasoning_tokens: Count | None = None
    output_token_logprobs: list[_Token] | None = None
    output_top_logprobs: list[list[_Token] | None] | None = None

    def logprobs(self) -> Iterator[TokenLogprobs]:
        for token, top in zip_longest(self.output_token_logprobs or (), self.output_top_logprobs or ()):
            alternatives = [Alternative(each.name, each.logprob) for each in top or ()]
            yield TokenLogprobs(token.name if token else "", token.logprob if token else None, alternatives)


class _Generation(Struct, gc=False):
    text: str
    meta_info: _Meta
    output_ids: list[Any] | None = None


class _StreamedText:
    """Each event holds the whole text so far, or with --incremental-streaming-output only the new part.

    Nothing in the stream says which. It is read as cumulative until an event does not extend the one before, and is
    then read again from the start.
    """

    def __init__(self) -> None:
        self.incremental = False
        self._text = ""
        # While every event is a prefix of the latest, its time and length are enough to restore it.
        self._seen: list[tuple[float, int]] = []

    def add(self, generation: _Generation, at: float, reply: Reply) -> None:
        text = generation.text
        if not (self.incremental or text.startswith(self._text)):
            self._reread(reply)
        if self.incremental:
            reply.add_output(at, text)
        elif text:
            reply.add_output(at, text[len(self._text) :])
            self._text = text
            self._seen.append((at, len(text)))
            if generation.meta_info.finish_reason and self._repeats_one_piece(generation):
                self._reread(reply)

    def _repeats_one_piece(self, last: _Generation) -> bool:
        """An incremental stream of one repeated token never contradicts the cumulative reading."""
        piece = self._text[: self._seen[0][1]]
        if last.output_ids is None:
            # A cumulative stream repeats its text once, for the end-of-text token.
            return piece == self._text and len(self._seen) > 2
        only_new_ids = len(last.output_ids) < (last.meta_info.completion_tokens or 0)
        return only_new_ids and not self._text.replace(piece, "")

    def _reread(self, reply: Reply) -> None:
        self.incremental = True
        reply.pieces.clear()
        reply.output_times.clear()
        for at, length in self._seen:
            reply.add_output(at, self._text[:length])


class Sglang(Protocol):
    name = "sglang"
    task = Task.GENERATE
    listing = "sglang"
    path = "/generate"
    splitter = SseSplitter
    options = frozenset({*_SAMPLING_NAMES, Option.LOGPROBS, Option.JSON_SCHEMA})
    names_model = False
    required = ("text",)
    max_tokens_field = "sampling_params.max_new_tokens"
    known_invalid_requests = (
        InvalidRequest("`prompt` in place of `text`", {"text": ABSENT, "prompt": "Hello"}),
        *out_of_range(
            "temperature",
            "top_p",
            "top_k",
            "min_p",
            "presence_penalty",
            "frequency_penalty",
            "repetition_penalty",
            under="sampling_params",
        ),
        InvalidRequest("stop is a number", {"sampling_params.stop": 7}),
        InvalidRequest("an empty batch", {"text": []}, disruptive=True),
        InvalidRequest("max_new_tokens -5", {"sampling_params.max_new_tokens": -5}, disruptive=True),
        InvalidRequest(
            "huge top_logprobs_num",
            {"return_logprob": True, "return_text_in_logprobs": True, "top_logprobs_num": 1_000_000},
            disruptive=True,
        ),
        InvalidRequest("invalid JSON schema", {"sampling_params.json_schema": '{"type": "nonsense"}'}, disruptive=True),
        InvalidRequest("recursive JSON schema", {"sampling_params.json_schema": '{"$ref": "#"}'}, disruptive=True),
    )

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        sampling = {"max_new_tokens": spec.max_tokens, **spec.options_named(_SAMPLING_NAMES)}
        if Option.JSON_SCHEMA in spec.options:
            sampling["json_schema"] = json.dumps(spec.options[Option.JSON_SCHEMA])
        body: dict[str, Any] = {"text": spec.flat_prompt, "sampling_params": sampling}
        if Option.LOGPROBS in spec.options:
            body |= {"return_logprob": True, "top_logprobs_num": spec.options[Option.LOGPROBS]}
        if spec.stream:
            body["stream"] = True
        return body

    def read(self, document: Any, at: float, reply: Reply) -> None:
        generation = msgspec.convert(document, _Generation)
        streamed = reply.memo = reply.memo or _StreamedText()
        streamed.add(generation, at, reply)
        meta = generation.meta_info
        reply.prompt_tokens, reply.output_tokens = meta.prompt_tokens, meta.completion_tokens
        reply.cached_tokens, reply.reasoning_tokens = meta.cached_tokens, meta.reasoning_tokens
        if logprobs := list(meta.logprobs()):
            is_cumulative = len(logprobs) == meta.completion_tokens
            reply.logprobs = logprobs if is_cumulative else reply.logprobs + logprobs
        if finish := meta.finish_reason:
            reply.ended = True
            reply.add_finish(finish.type)
            if finish.type == "abort":
                reply.add_error(finish.message or "generation was aborted", "a finish reason")

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        last = event_objects(reply)[-1] if request.stream else reply.document
        yield from require(last, "meta_info.id", "meta_info.finish_reason")
        yield from allow(last, "meta_info.finish_reason.type", _FINISHES)
        terminators = [event.data == b"[DONE]" for event in reply.events]
        if request.stream and not any(terminators):
            yield Deviation(DeviationKind.NO_TERMINATOR, "the stream ends without `data: [DONE]`")
        yield from ends_last(terminators, "`data: [DONE]`")


PROTOCOLS = (Sglang(),)
