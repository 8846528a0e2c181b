"""What makes traffic an agent's: tools and a JSON schema in each request, and results for the model's tool calls."""

from typing import Any

from infercheck.answers.structured import find_json_defect
from infercheck.load.scenario.workload import WorkloadSettings
from infercheck.load.workload.text import passage
from infercheck.protocols.core.conversation import Message, Tool
from infercheck.protocols.core.reply import Reply
from infercheck.protocols.core.request_spec import Option


def agent_options(settings: WorkloadSettings) -> dict[Option, Any]:
    options: dict[Option, Any] = {}
    if tools := settings.tools:
        options[Option.TOOLS] = tuple(Tool(each.name, each.description, each.parameters) for each in tools.definitions)
        options[Option.TOOL_CHOICE] = tools.choice
    if settings.json_schema is not None:
        options[Option.JSON_SCHEMA] = settings.json_schema
    return options


def tool_results(reply: Reply, identity: str, words: int) -> tuple[Message, ...]:
    """A result for each call, or none if `max_tokens` cut a call short, since servers refuse to take that back."""
    calls = reply.tool_calls.values()
    if any(find_json_defect(call.arguments or "{}") for call in calls):
        return ()
    return tuple(
        Message("tool", passage(f"{identity} result {number}", words), result_of=call)
        for number, call in enumerate(calls)
    )
