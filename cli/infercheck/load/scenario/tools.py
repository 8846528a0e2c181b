"""The `tools` section of a workload: what an agent offers the model, and how it answers the model's calls."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from infercheck.answers.structured import schema_error
from infercheck.inputs.quantities import Duration
from infercheck.inputs.yaml_file import Section
from infercheck.load.scenario.lengths import Lengths

_MOST_TOOLS = 512


def _valid_schema(schema: dict[str, Any]) -> dict[str, Any]:
    if problem := schema_error(schema):
        raise ValueError(f"not a valid JSON Schema, {problem}")
    return schema


JsonSchema = Annotated[dict[str, Any], AfterValidator(_valid_schema)]


class ToolDefinition(Section):
    name: str = Field(min_length=1, description="The name by which the model calls the tool.")
    description: str = Field(default="", description="What the tool does, for the model to read.")
    parameters: JsonSchema | None = Field(default=None, description="The JSON Schema of its arguments.")


def _unwrapped(value: Any) -> Any:
    """Takes a definition as it is pasted from an OpenAI request, too."""
    return value["function"] if isinstance(value, dict) and "function" in value else value


class Tools(Section):
    definitions: list[Annotated[ToolDefinition, BeforeValidator(_unwrapped)]] = Field(
        min_length=1, max_length=_MOST_TOOLS, description="The tools that every request offers."
    )
    choice: Literal["required", "auto"] = Field(
        default="required", description="Synthetic prompts give a model no reason to call a tool, so it is made to."
    )
    result_tokens: Lengths | None = Field(default=None, description="The length of each tool result. Default: 128.")
    pause: Duration = Field(default=0.0, description="How long the tools run before their results are sent.")


ToolsOrDefinitions = Annotated[
    Tools,
    BeforeValidator(
        lambda value: {"definitions": value} if isinstance(value, list) else value,
        json_schema_input_type=Tools | list[ToolDefinition],
    ),
]
