"""Validates a request's JSON, and returns a job or a refusal that names what is wrong."""

from typing import Any

from infercheck.demo.completion import CONTEXT_TOKENS, MODEL, Job, Json
from infercheck.demo.model import answer_to

ROLES = ("system", "developer", "user", "assistant", "tool")
# A model with a single possible answer honours any sampling setting.
SAMPLING_RANGES = {"temperature": (0, 2), "top_p": (0, 1), "presence_penalty": (-2, 2), "frequency_penalty": (-2, 2)}
NUMBER = (int, float)
FIELD_TYPES: dict[str, tuple[type, ...]] = {
    "model": (str,),
    "max_tokens": (int,),
    "max_completion_tokens": (int,),
    "stop": (str, list),
    "ignore_eos": (bool,),
    "stream": (bool,),
    "stream_options": (dict,),
    "seed": (int,),
    "user": (str,),
    **dict.fromkeys(SAMPLING_RANGES, NUMBER),
}
ONLY_AT_DEFAULT = {"n": 1, "best_of": 1, "logprobs": False, "echo": False, "response_format": {"type": "text"}}


class Refusal(Exception):
    def __init__(self, message: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = "invalid_request_error" if status < 500 else "server_error"
        self.body = {"error": {"message": message, "type": kind, "param": None, "code": code}}


def read_job(body: Any, *, chat: bool) -> Job:
    if not isinstance(body, dict):
        raise Refusal("The request body must be a JSON object.")
    fields = {name: value for name, value in body.items() if value is not None}
    given = fields.pop("messages" if chat else "prompt", None)
    for name, value in fields.items():
        _check_field(name, value)
    if "model" not in fields:
        raise Refusal("'model' is required.")
    check_model(fields["model"])
    texts = _message_texts(given) if chat else [_prompt_text(given)]
    return Job(
        chat=chat,
        prompt_tokens=sum(map(_count_words, texts)),
        answer=answer_to("\n".join(texts)),
        max_tokens=fields.get("max_completion_tokens", fields.get("max_tokens")),
        stop=_stop_strings(fields.get("stop", [])),
        ignore_eos=fields.get("ignore_eos", False),
        stream=fields.get("stream", False),
        include_usage=_include_usage(fields),
    )


def check_model(name: str) -> None:
    if name != MODEL:
        raise Refusal(f"The model {name!r} does not exist.", 404, "model_not_found")


def overflow(job: Job) -> Refusal | None:
    if job.prompt_tokens < CONTEXT_TOKENS:
        return None
    return Refusal(
        f"This model's maximum context length is {CONTEXT_TOKENS} tokens. "
        f"The prompt has {job.prompt_tokens} tokens, which leaves no room for an answer.",
        code="context_length_exceeded",
    )


def _check_field(name: str, value: Any) -> None:
    # Types are compared exactly because True is an int in Python, and not in JSON.
    if name in ONLY_AT_DEFAULT and type(value) is type(ONLY_AT_DEFAULT[name]) and value == ONLY_AT_DEFAULT[name]:
        return
    if name not in FIELD_TYPES:
        raise Refusal(f"This server does not support {name!r} as given.", code="unsupported_parameter")
    if type(value) not in FIELD_TYPES[name]:
        raise Refusal(f"{name!r} has the wrong type.")
    if name in ("max_tokens", "max_completion_tokens") and value < 1:
        raise Refusal(f"{name!r} must be at least 1.")
    if name in SAMPLING_RANGES:
        low, high = SAMPLING_RANGES[name]
        if not low <= value <= high:
            raise Refusal(f"{name!r} must be between {low} and {high}.")


def _stop_strings(stop: str | list[Any]) -> tuple[str, ...]:
    strings = (stop,) if isinstance(stop, str) else tuple(stop)
    if len(strings) > 4 or not all(isinstance(string, str) and string for string in strings):
        raise Refusal("'stop' takes up to four strings, none of them empty.")
    return strings


def _include_usage(fields: Json) -> bool:
    if "stream_options" in fields and not fields.get("stream"):
        raise Refusal("'stream_options' needs 'stream' to be true.")
    wanted = fields.get("stream_options", {}).get("include_usage")
    if not isinstance(wanted, bool | None):
        raise Refusal("'include_usage' must be true or false.")
    return bool(wanted)


def _prompt_text(prompt: Any) -> str:
    if not isinstance(prompt, str) or not prompt:
        raise Refusal("'prompt' must be one string, and not empty.")
    return prompt


def _message_texts(messages: Any) -> list[str]:
    if not isinstance(messages, list) or not messages:
        raise Refusal("'messages' must be a list of at least one message.")
    if not all(isinstance(message, dict) and message.get("role") in ROLES for message in messages):
        raise Refusal(f"Each message needs a 'role', one of: {', '.join(ROLES)}.")
    return [text for message in messages for text in _content_texts(message.get("content"))]


def _content_texts(content: Any) -> list[str]:
    if isinstance(content, str):
        return [content]
    if isinstance(content, list) and content and all(map(_is_text_part, content)):
        return [part["text"] for part in content]
    raise Refusal("Each message needs 'content': a string, or a list of text parts.")


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)


def _count_words(text: str) -> int:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise Refusal("The text is not valid Unicode.") from None
    return max(1, len(text.split()))
