"""A target's `template`: how to ask a text model that has an API of its own, and where its replies hold what."""

import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from infercheck.errors import did_you_mean
from infercheck.inputs.yaml_file import Section

PLACEHOLDER = re.compile(r"\{\{ *(\w+) *\}\}")
_NAMES = ("prompt", "messages", "max_tokens", "temperature", "stream", "model")


def _expression(text: str) -> str:
    import jmespath

    try:
        jmespath.compile(text)
    except ValueError:
        raise ValueError("not a JMESPath expression. Examples: output.text, results[0].generated_text") from None
    return text


Expression = Annotated[str, AfterValidator(_expression)]


class TemplateSettings(Section):
    body: dict[str, Any] = Field(
        description='The request, with "{{prompt}}" or "{{messages}}", and any of "{{max_tokens}}", '
        '"{{temperature}}", "{{stream}}" and "{{model}}".'
    )
    text: Expression = Field(description="A JMESPath expression for the text of a reply, or of each event.")
    stream: Literal["sse", "ndjson"] | None = Field(default=None, description="The format, if the API streams.")
    event_text: Expression | None = Field(default=None, description="The text of each event, if `text` does not fit.")
    prompt_tokens: Expression | None = Field(default=None, description="Where the prompt's token count is.")
    output_tokens: Expression | None = Field(default=None, description="Where the count of all output so far is.")
    finish: Expression | None = Field(
        default=None, description="The finish reason, or a flag that is true in the last event."
    )

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        used = PLACEHOLDER.findall(json.dumps(self.body, default=str))
        if unknown := next((name for name in used if name not in _NAMES), None):
            hint = did_you_mean(unknown, _NAMES) or f"The placeholders are: {', '.join(_NAMES)}."
            raise ValueError(f"the body has the unknown placeholder {unknown!r}. {hint}")
        if not {"prompt", "messages"} & set(used):
            raise ValueError('the body needs "{{prompt}}" or "{{messages}}", in quotes')
        if not self.stream and ("stream" in used or self.event_text):
            raise ValueError("say how the API streams, with `stream: sse` or `stream: ndjson`")
        return self
