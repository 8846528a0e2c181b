"""Generated conversations and tool definitions for checks that need only one token of the reply."""

from collections.abc import Iterator
from dataclasses import replace

from infercheck.answers.questions import known_question
from infercheck.probe.cases.tool_definitions import ORDINARY_TOOLS, OrdinaryTool
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.generated import turns
from infercheck.probe.generated.catalogue import tool_features
from infercheck.probe.generated.causes import Cause
from infercheck.probe.generated.features import MANY_TOOLS, Effect, Feature, Row, Wording, as_sent
from infercheck.probe.generated.search import Search
from infercheck.protocols.core.request_spec import Option, RequestSpec

_TOKENS_OF_A_TOOL = 60
# The array has each of these in many pairs. Here they stand together, so that the `tools` checks work without it.
_TOGETHER = (
    ("third-round", "empty-result", "no-arguments", "one-call", "result-last"),
    ("json-result", "text-beside-call", "earlier-reasoning", "parallel-results", "strict-tool"),
)


def brief_search(route: ModelRoute) -> Search:
    """The route's protocol must have tools."""
    tools = list(tool_features(route))
    conversation = list(turns.features_of(route.protocol, tools[0]))
    extra = turns.call_without_arguments(next(each for each in conversation if each.name == "tool-round"))
    definitions = [_offering(each, number, tools[0]) for number, each in enumerate(ORDINARY_TOOLS)]
    # The features that end a conversation must be applied after all that add turns.
    features = sorted([*tools, *definitions, *conversation, extra], key=lambda each: each.slot == "ending")
    first, second = (Wording(RequestSpec(text), question=known_question(0)) for text in ("Hello.", "Hi."))
    return Search(route, features, (first, second), brief=True)


def ordinary_tool_causes(route: ModelRoute) -> list[Cause]:
    """Why ordinary tool definitions or tool turns fail, if any do. Each request holds many of them."""

    def run() -> list[Cause]:
        search = brief_search(route)
        rows = [as_sent(*(each for each in search.features if each.name in names)) for names in _TOGETHER]
        # Some clients send earlier calls in a request that offers no tools.
        rows.append(frozenset(each for each in search.features if each.name == "tool-round"))
        rows += [as_sent(each) for each in search.features if each.name == "many-tools"]
        search.examine_all(rows)
        # Where the number of tools is what fails, it must not be blamed on those that happen to share a request.
        most = 1 if any("many-tools" in cause.needs for cause in search.causes) else MANY_TOOLS - 1
        definitions = [each for each in search.features if each.name.startswith("schema-")]
        search.examine_all(list(_packed(definitions, most, search.most_tokens)))
        return search.causes

    return route.once("ordinary tools", run)


def _offering(ordinary: OrdinaryTool, number: int, tools: Feature) -> Feature:
    tool = replace(ordinary.tool, name=f"{ordinary.tool.name}{number}")

    def change(spec: RequestSpec, _: Wording) -> RequestSpec:
        return spec.with_options({Option.TOOLS: (tool, *spec.options[Option.TOOLS])})

    return Feature(
        f"schema-{ordinary.name}",
        ordinary.words,
        change,
        Effect.PROMPT,
        "tool-schema",
        parent=tools,
        tokens=_TOKENS_OF_A_TOOL,
        is_ordinary=ordinary.is_needed,
        if_refused="error" if ordinary.is_needed else None,
    )


def _packed(definitions: list[Feature], most: int, most_tokens: int) -> Iterator[Row]:
    room = most_tokens - sum(feature.tokens for feature in as_sent(definitions[0])) + _TOKENS_OF_A_TOOL
    count = max(min(room // _TOKENS_OF_A_TOOL, most), 1)
    return (as_sent(*definitions[start : start + count]) for start in range(0, len(definitions), count))
