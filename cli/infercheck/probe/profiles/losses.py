"""Finds the parts of a client's request that do not reach the model, by the counting of `cases/accounting.py`."""

import json
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

from infercheck.probe.cases import images
from infercheck.probe.cases.accounting import Discrepancy, can_recall, discrepancies, send_padded, tokens_per_word
from infercheck.probe.cases.conversations import QUESTION, Conversation, Fill
from infercheck.probe.check import Fault
from infercheck.probe.client.observation import Inconclusive
from infercheck.probe.profiles.faults import ClientFault, Trouble
from infercheck.probe.profiles.requests import TASK_TOOLS, Wording, plain_sentence
from infercheck.probe.profiles.stand_in import Body, StandIn
from infercheck.probe.profiles.tool_loop import ToolLoop
from infercheck.probe.profiles.turns import tool_round
from infercheck.protocols.core.request_spec import Option, RequestSpec

CALL, RESULT = "a tool call's arguments", "the last tool result"

_TOPICS = ("namespace", "developer", "instructions", "system", "result", "call", "tool", "user")


def lost_parts(client: StandIn, loop: ToolLoop, with_later_turns: bool) -> Iterator[ClientFault]:
    """Raises Inconclusive if neither the server's counts nor the model can tell."""
    route, protocol = client.route, client.route.protocol.name

    def whole(fill: Fill) -> Body:
        wording = Wording(client.usage, QUESTION, fill)
        turns = _with_arguments(tool_round(protocol, wording, loop.call, loop.streamed, fill(RESULT)), fill(CALL))
        return client.body(wording, False, [*turns, *wording.filled(client.usage.later if with_later_turns else ())])

    def texts_only(fill: Fill) -> Body:
        """A model need not quote from a tool's description."""
        wording = Wording(client.usage, QUESTION, lambda place: (plain_sentence if "tool" in place else fill)(place))
        return client.body(wording, False)

    is_counted = bool(tokens_per_word(route))
    if not (is_counted or can_recall(route)):
        raise Inconclusive("the server's token counts do not show whether the whole request reaches the model")
    build = whole if is_counted else texts_only
    # A place is gone if it is in a part that the client has dropped after a refusal.
    sent = json.dumps(build(lambda place: f"<{place}>"))

    def spec(fill: Fill) -> RequestSpec:
        return _spec(client, build(lambda place: fill(place) if f"<{place}>" in sent else ""))

    conversation = Conversation(f"{client.profile.name}: its request", spec, (protocol,))
    yield from (_fault(client, each) for each in discrepancies(route, conversation) if each.kind != "repeated")
    if not (short := send_padded(route, conversation)).ran_the_model:
        raise Inconclusive(f"its request could not be counted: {short.summary}")
    if not is_counted and any("tools" in tool for tool in build(plain_sentence)["tools"]):
        raise Inconclusive("the server's token counts do not show whether tools in a namespace reach the model")


def lost_image(client: StandIn) -> Iterator[ClientFault]:
    """Raises Broken if a model that sees is refused the image."""
    route, wording = client.route, Wording(client.usage)
    if not (client.usage.image_result and images.sees(route)):
        return
    case = "an image in a tool result"
    shown = client.send_briefly(case, client.body(wording, False, wording.filled(client.usage.image_result)))
    plain = tool_round(route.protocol.name, wording, ToolLoop(client, False, wording).call, False, "Done.")
    added = images.tokens_added(shown, client.send_briefly("a tool result", client.body(wording, False, plain)))
    if (expected := images.image_tokens(route)) and added is not None and added < expected / 2:
        observed = f"the image adds {max(added, 0)} tokens in a tool result, and {expected} in a user's message"
        reason = f"{case} never reaches the model"
        yield client.fault(
            Trouble.LOST, shown, "an image that the model sees", reason, observed=observed, needs=(case,)
        )


def _spec(client: StandIn, body: Body) -> RequestSpec:
    """The body's fields replace the protocol's own, but for the limit on the output."""
    own = {name: value for name, value in body.items() if not name.startswith("max_")}
    return RequestSpec(QUESTION, options={Option.TOOLS: TASK_TOOLS}, extra=own, headers=client.headers())


def _with_arguments(turns: list[Any], text: str) -> list[Any]:
    """A copy in which the first call has this text for its argument."""
    turns = deepcopy(turns)
    call = next(_calls_in(turns))
    call.update({"input": {"city": text}} if "input" in call else {"arguments": json.dumps({"city": text})})
    return turns


def _calls_in(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict) and "name" in node and ("arguments" in node or "input" in node):
        yield node
    elif isinstance(node, dict | list):
        for each in node.values() if isinstance(node, dict) else node:
            yield from _calls_in(each)


def _topic(place: str) -> str | None:
    return next((topic for topic in _TOPICS if topic in place), None)


def _fault(client: StandIn, found: Discrepancy) -> ClientFault:
    def is_same_as(check: str, other: Fault) -> bool:
        is_grave = check.startswith("template.lost-") and other.severity is None
        return is_grave and _topic(other.cause or "") == _topic(found.place)

    reason = f"{found.place} never reaches the model"
    fault = client.fault(
        Trouble.LOST,
        found.observation,
        found.expected,
        reason,
        observed=found.observed,
        cause=_topic(found.place),
        cases=(f"{client.profile.name}: {found.place}",),
        identity=(_topic(found.place) or "",),
        is_same_as=is_same_as,
    )
    if found.counts is None:
        return replace(fault, hurt="degraded", severity="warning", reason=f"{found.place} may not reach the model")
    return fault
