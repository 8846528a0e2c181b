"""Checks a reply's usage against the request and the text, and works out how many of its tokens were sent.

There is no tokenizer here, so every rule allows for any tokenizer: a count is rejected only if none could give it.
"""

from typing import Any, NamedTuple

from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.protocol import Protocol, Task
from infercheck.protocols.core.reply import Reply

_TEXT_FIELDS = {"input", "inputs", "prompt", "text", "texts", "messages", "content"}
_USUAL_BYTES_PER_TOKEN = 4
_SLACK_TOKENS = 4
"""Speculative decoding may overshoot `max_tokens` by a few tokens, and an end-of-text token shows no text."""
_TOOL_CALL_MARKUP_TOKENS = 32
_SHORTEST_TELLING_TEXT = 16
_SHORTEST_TELLING_PROMPT = 120
"""A chat template can bring a shorter prompt's tokens up to its characters by chance."""


class OutputCount(NamedTuple):
    tokens: int | None
    """The server's count, if it can be believed."""
    streamed: int | None = None
    """How many tokens the timed text holds, where that is not `tokens`. 0 means that it cannot be told."""
    hidden_reasoning: int = 0
    """Reasoning tokens that were counted but not sent, or sent only as a summary."""
    fault: str | None = None
    """Why the server's count is not believed."""


def checked_output_count(protocol: Protocol, request: Request, reply: Reply) -> OutputCount:
    counted = reply.output_tokens
    if counted is None and not reply.declares_reasoning:
        return OutputCount(None)
    if counted and counted < 0:
        return OutputCount(None, fault=f"{counted} output tokens")
    counted = counted or 0
    reasoning = "".join(reply.reasoning)
    answer = reply.text + "".join(call.name + call.arguments for call in reply.tool_calls.values())
    declared, beside = max(reply.reasoning_tokens or 0, 0), reply.tokens_only_in_total
    within = 0 if beside or declared > counted else declared
    # Some servers leave the reasoning in the text, between tags.
    if within and len(answer.split()) > counted - within + _SLACK_TOKENS:
        declared = within = 0
    thought = declared or beside
    is_hidden = thought > 0 and len(reply.reasoning) < 0.8 * thought and len(reasoning) < 3 * thought
    shown = answer if is_hidden else reasoning + answer
    streamed = counted - within if is_hidden else counted - within + thought
    if streamed and (fault := _output_fault(streamed, shown, protocol, request, reply)):
        return OutputCount(None, hidden_reasoning=thought * is_hidden, fault=fault)
    markup = _SLACK_TOKENS + _TOOL_CALL_MARKUP_TOKENS * len(reply.tool_calls)
    has_unseen = (reply.sealed_reasoning and not (thought or reasoning)) or streamed > _bytes_in(shown) + markup
    # Only the first choice's text is kept, so with several the text says nothing about the count.
    if has_unseen and reply.choices == 1:
        streamed = 0
    return OutputCount(reply.output_tokens, None if streamed == counted else streamed, thought * is_hidden)


def _output_fault(tokens: int, text: str, protocol: Protocol, request: Request, reply: Reply) -> str | None:
    words = text.count(" ")
    if words > 2 * tokens + _SLACK_TOKENS and (words := len(text.split())) > 2 * tokens + _SLACK_TOKENS:
        return f"{tokens:,} output tokens for {words:,} words"
    max_tokens = protocol.max_tokens_in(request)
    if tokens == len(text) >= _SHORTEST_TELLING_TEXT and tokens != max_tokens and 2 * len(reply.pieces) < tokens:
        # Many tokenizers give each digit and each space a token, so only prose shows that characters were counted.
        is_prose = words > 1 and 2 * sum(map(str.isalpha, text)) > len(text) and 3 * words < len(text)
        return f"{tokens:,} output tokens for exactly as many characters" if is_prose else None
    allowed = (max_tokens or 0) * reply.choices
    if not allowed or tokens <= 1.05 * allowed + _SLACK_TOKENS:
        return None
    # A server may ignore or raise max_tokens, and then the text is longer too.
    at_least = max(len(text.split()), len(reply.output_times))
    likely = max(at_least, _bytes_in(text) / _USUAL_BYTES_PER_TOKEN)
    if tokens > 3 * likely or (at_least <= allowed and likely <= 2 * allowed and tokens > 1.25 * likely):
        return f"{tokens:,} output tokens under a max_tokens of {max_tokens:,}, for {len(text):,} characters"
    return None


def prompt_count_fault(protocol: Protocol, request: Request, reply: Reply) -> str | None:
    """Why the server's count of the prompt is not believed, if it is not."""
    if (tokens := reply.prompt_tokens) is None:
        return None
    if tokens < 0:
        return f"{tokens} prompt tokens"
    shortest = _SHORTEST_TELLING_PROMPT if protocol.task is Task.GENERATE else _SHORTEST_TELLING_TEXT
    if tokens >= shortest and tokens == _prompt_characters(request.body):
        return f"{tokens:,} prompt tokens for exactly as many characters"
    return None


def _prompt_characters(body: Any) -> int:
    if isinstance(body, dict) and isinstance(documents := body.get("documents"), list):
        # A reranker reads the query once with each document.
        return len(documents) * _characters(body.get("query")) + _characters(documents)
    return _characters(body)


def _characters(node: Any) -> int:
    if isinstance(node, str):
        # In Chinese or Japanese, a token can really be one character.
        return len(node) if node.isascii() or node.count(" ") * 12 > len(node) else 0
    if isinstance(node, dict):
        node = [*map(node.get, node.keys() & _TEXT_FIELDS)]
    return sum(map(_characters, node)) if isinstance(node, list) else 0


def _bytes_in(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))
