"""OpenAI's two spellings of `usage`, which other APIs have borrowed."""

from msgspec import Struct

from infercheck.protocols.core.reply import Count, Reply


class _CacheDetails(Struct, gc=False):
    cached_tokens: Count | None = None


class _OutputDetails(Struct, gc=False):
    reasoning_tokens: Count | None = None


class Usage(Struct, gc=False):
    """As completions write it."""

    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    total_tokens: Count | None = None
    prompt_tokens_details: _CacheDetails | None = None
    completion_tokens_details: _OutputDetails | None = None
    reasoning_tokens: Count | None = None
    """Where SGLang puts them."""

    def record(self, reply: Reply) -> None:
        reply.prompt_tokens, reply.output_tokens = self.prompt_tokens, self.completion_tokens
        reply.total_tokens = self.total_tokens
        reply.cached_tokens = self.prompt_tokens_details.cached_tokens if self.prompt_tokens_details else None
        details = self.completion_tokens_details
        reply.reasoning_tokens = (details.reasoning_tokens if details else None) or self.reasoning_tokens


class ResponsesUsage(Struct, gc=False):
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    total_tokens: Count | None = None
    input_tokens_details: _CacheDetails | None = None
    output_tokens_details: _OutputDetails | None = None

    def record(self, reply: Reply) -> None:
        reply.prompt_tokens, reply.output_tokens = self.input_tokens, self.output_tokens
        reply.total_tokens = self.total_tokens
        reply.cached_tokens = self.input_tokens_details.cached_tokens if self.input_tokens_details else None
        reply.reasoning_tokens = self.output_tokens_details.reasoning_tokens if self.output_tokens_details else None
