"""OpenAI's two spellings of `usage`, which other APIs have borrowed."""

from msgspec import Struct

from infercheck.protocols.core.reply import Count, Reply


class _CacheDetails(Struct, gc=False):
    cached_tokens: Count | None = None


class Usage(Struct, gc=False):
    """As completions write it."""

    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    total_tokens: Count | None = None
    prompt_tokens_details: _CacheDetails | None = None

    def record(self, reply: Reply) -> None:
        reply.prompt_tokens, reply.output_tokens = self.prompt_tokens, self.completion_tokens
        reply.total_tokens = self.total_tokens
        reply.cached_tokens = self.prompt_tokens_details.cached_tokens if self.prompt_tokens_details else None


class ResponsesUsage(Struct, gc=False):
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    total_tokens: Count | None = None
    input_tokens_details: _CacheDetails | None = None

    def record(self, reply: Reply) -> None:
        reply.prompt_tokens, reply.output_tokens = self.input_tokens, self.output_tokens
        reply.total_tokens = self.total_tokens
        reply.cached_tokens = self.input_tokens_details.cached_tokens if self.input_tokens_details else None
