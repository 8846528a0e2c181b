"""Turns a request and its reply into text for the reports: short, and without secrets."""

import json
from typing import Any

from infercheck.load.content.canary import Answer
from infercheck.load.scenario.credentials import without_credentials
from infercheck.protocols.core.forms import Upload
from infercheck.protocols.core.reply import Reply
from infercheck.results.outcomes import Outcome
from infercheck.results.redaction import redact

NOT_SHOWN = "(private; --save-replies shows it)"

_LONGEST_TEXT = 600
_NUMBERS_SHOWN = 4
_PROMPT_FIELDS = ("messages", "prompt", "input", "inputs", "text", "text_input", "query", "documents", "texts", "file")
_IMAGE_PARTS = ("image_url", "input_image", "image")

# A server's error may quote the prompt, and our own account of a bad reply may quote the reply.
_MAY_QUOTE = (Outcome.HTTP_ERROR, Outcome.STREAM_ERROR, Outcome.MALFORMED, Outcome.INVALID_OUTPUT, Outcome.TRUNCATED)


def withhold_message(reply: Reply) -> None:
    if reply.outcome in _MAY_QUOTE:
        reply.message = "(not shown, because save_replies is false)"


def prompt_text(body: Any) -> str:
    if isinstance(body, bytes):
        return f"({len(body):,} bytes)"
    fields = [body[name] for name in _PROMPT_FIELDS if name in body] if isinstance(body, dict) else []
    return shortened(_readable(without_credentials(fields or body, is_free_form=True)))


def whole_prompt(body: dict[str, Any]) -> str:
    """For judging a reply, and never to be shown."""
    return _readable([body[name] for name in _PROMPT_FIELDS if name in body])


def reply_text(reply: Reply) -> str:
    parts = [f"(reasoning) {''.join(reply.reasoning)}"] if reply.reasoning else []
    parts += [answer_text(Answer.of(reply))]
    parts += [f"(tool call) {call.name}({call.arguments})" for call in reply.tool_calls.values()]
    text = "\n".join(filter(None, parts))
    has_other_output = reply.answers or reply.tensors or reply.speech or reply.predictions is not None
    return shortened(text or (_readable(reply.document) if has_other_output else ""))


def answer_text(answer: Answer) -> str:
    lists = [*answer.vectors[:_NUMBERS_SHOWN], *([answer.scores] if answer.scores else [])]
    return answer.text or "\n".join(map(_numbers, lists))


def shortened(text: str) -> str:
    """Keeps both ends, since a prompt's question and a reply's breakdown both tend to come last."""
    # A lone surrogate, which JSON can carry, could not be written to any file.
    text = redact(text, from_server=True).encode(errors="replace").decode()
    if len(text) <= _LONGEST_TEXT:
        return text
    half = _LONGEST_TEXT // 2
    return f"{text[:half]} [... {len(text) - 2 * half:,} characters ...] {text[-half:]}"


def _numbers(values: list[float]) -> str:
    rest = f", and {len(values) - _NUMBERS_SHOWN:,} more" if len(values) > _NUMBERS_SHOWN else ""
    return f"[{', '.join(f'{value:.4g}' for value in values[:_NUMBERS_SHOWN])}{rest}]"


def _readable(value: Any) -> str:
    if isinstance(value, str | Upload):
        return str(value)
    if isinstance(value, dict) and value.get("type") in _IMAGE_PARTS:
        return "(an image)"
    if isinstance(value, list) and all(isinstance(item, str | Upload | list | dict) for item in value):
        return "\n".join(map(_readable, value))
    if isinstance(value, dict) and "role" in value and value.get("content"):
        return f"{value['role']}: {_readable(value['content'])}"
    if isinstance(value, dict) and isinstance(value.get("text"), str):
        return str(value["text"])
    return json.dumps(value, ensure_ascii=False, default=str)
