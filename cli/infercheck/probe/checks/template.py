"""Whether every part of a conversation reaches the model, or is refused."""

from collections.abc import Iterator
from dataclasses import replace

from infercheck.probe.cases.accounting import (
    Discrepancy,
    can_recall,
    discrepancies,
    expressible,
    is_counted,
    lost_tools,
    send_padded,
    send_whole,
    tokens_per_word,
)
from infercheck.probe.cases.conversations import (
    CONVERSATIONS,
    DEVELOPER_MESSAGES,
    ONE_CALL,
    ONE_MESSAGE,
    ONE_SYSTEM_MESSAGE,
    ONE_TOOL,
    SECOND_ASSISTANT_PART,
    SECOND_PARALLEL_CALL,
    SECOND_SYSTEM_PART,
    SEVERAL_SYSTEM_MESSAGES,
    TOOL_CONVERSATIONS,
    Conversation,
)
from infercheck.probe.cases.template_causes import KNOWN_LOSSES
from infercheck.probe.cases.tool_requests import PARALLEL, both_ways
from infercheck.probe.cases.valid_requests import answer_unless_declined
from infercheck.probe.check import Diagnosis, Fault, Note, check
from infercheck.probe.client.observation import Inconclusive, Observation
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import TEMPLATE_HINTS
from infercheck.results.probe import Severity

_NO_COUNTS = "the server's token counts do not follow the prompt"


def chats(route: ModelRoute) -> bool:
    return route.works and route.protocol.takes_messages


def _fault(found: Discrepancy) -> Fault:
    severity: Severity | None = None if found.counts else "warning"
    return Fault(
        found.observation,
        found.expected,
        found.observed,
        found.place,
        severity,
        cases=(found.place,),
        answer=found.answer,
    )


def _reply_to(route: ModelRoute, conversation: Conversation) -> Observation:
    """A failure is taken from the short form, since the padded one may only have been too long."""
    whole = send_whole(route, conversation)
    return whole if whole.ran_the_model else send_padded(route, conversation)


def _losses(route: ModelRoute, conversations: tuple[Conversation, ...]) -> Iterator[Fault | Note]:
    if not tokens_per_word(route):
        if not can_recall(route):
            raise Inconclusive(f"{_NO_COUNTS}, and the model does not recall a code word")
        yield Note(f"{_NO_COUNTS}, so the model was asked to recall code words")
    for conversation in expressible(route, conversations):
        if (observation := _reply_to(route, conversation)).refused:
            yield Note(f"{conversation.name}: refused with {observation.exchange.status_name}")
        for found in discrepancies(route, conversation):
            if found.kind != "repeated":
                yield _explained(route, conversation, found)


def _explained(route: ModelRoute, conversation: Conversation, found: Discrepancy) -> Fault:
    """Blames the loss on the template's own design or on the route, where the other replies show which it is."""
    place, fault = found.place, _fault(found)
    # On the Responses API, clients send back the model's own message, which has one part. vLLM reads no others.
    if place == SECOND_ASSISTANT_PART and route.protocol.name == "openai-responses":
        return replace(fault, severity="warning", diagnosis=_lost_by_the_route(None))
    known = KNOWN_LOSSES.get(place)
    if known and not _is_ordinary(route, place):
        fault = replace(fault, severity="warning")
    if witness := _route_that_delivers(route, conversation, place):
        return replace(fault, diagnosis=_lost_by_the_route(witness))
    return replace(fault, diagnosis=known) if known and not _loses_all_system_text(route, place) else fault


def _is_ordinary(route: ModelRoute, place: str) -> bool:
    """Whether ordinary use of a common library sends text in this place."""
    if place == SECOND_SYSTEM_PART:
        return route.protocol.name == "anthropic-messages"
    # Clients send back what the model wrote, so a model that makes one call at a time never meets it.
    return place == SECOND_PARALLEL_CALL and any(len(each.reply.tool_calls) != 1 for each in both_ways(route, PARALLEL))


def _loses_all_system_text(route: ModelRoute, place: str) -> bool:
    """Then no model's own template is the cause of losing a part of it."""
    is_system_text = place in (SECOND_SYSTEM_PART, *SEVERAL_SYSTEM_MESSAGES, *DEVELOPER_MESSAGES)
    return is_system_text and any(each.kind != "repeated" for each in discrepancies(route, ONE_SYSTEM_MESSAGE))


def _route_that_delivers(route: ModelRoute, conversation: Conversation, place: str) -> ModelRoute | None:
    """All of a model's routes share its template. Only Chat Completions hands it the messages as they came."""
    chat = next((each for each in route.probed.routes if each.protocol.name == "openai-chat" and each.works), route)
    if chat is route or not expressible(chat, (conversation,)) or not tokens_per_word(chat):
        return None
    is_lost = any(each.place == place for each in discrepancies(chat, conversation))
    return chat if send_padded(chat, conversation).ran_the_model and not is_lost else None


def _lost_by_the_route(witness: ModelRoute | None) -> Diagnosis:
    way_round = f" Until then, use {witness.protocol.name}, on which this text arrives." if witness else ""
    return Diagnosis(
        "One route loses a part of the conversation",
        "The model answers without it, and the reply looks normal.",
        f"The route's conversion of messages drops it, not the template. Upgrade the server or gateway.{way_round}",
        fixer="makers",
    )


@check(
    "template.lost-message",
    "error",
    "A part of the conversation never reaches the model",
    why="The model answers without its instructions or the earlier turns, and the reply looks normal.",
    fix="Serve the model with its own chat template. If only one route loses the text, the fault is in that route's "
    "conversion of messages, in the server or a gateway. A message that cannot be rendered should get a 400.",
    applies=chats,
    fixer="configuration",
    harm="wrong-answer",
    hints=TEMPLATE_HINTS,
)
def lost_message(route: ModelRoute) -> Iterator[Fault | Note]:
    return _losses(route, CONVERSATIONS)


@check(
    "template.lost-tool-data",
    "error",
    "A tool's definition, call or result never reaches the model",
    why="An agent calls the same tool again and again, or invents what the tool returned.",
    fix="Use the model's tool-calling chat template, and check that it renders every tool, every call and every `tool` "
    "message, whether the content is a string or a list of parts.",
    applies=chats,
    fixer="configuration",
    harm="wrong-answer",
    hints=TEMPLATE_HINTS,
)
def lost_tool_data(route: ModelRoute) -> Iterator[Fault | Note]:
    answer_unless_declined(send_padded(route, ONE_TOOL))
    if lost := lost_tools(route):
        if not _template_has_tools(route):
            raise Inconclusive("the chat template has no place for tools")
        yield _fault(lost)
    elif tokens_per_word(route):
        yield from _losses(route, TOOL_CONVERSATIONS)
    else:
        # A model need not quote from a tool's definition or from its own calls, so only results can be asked for.
        for outcome in _losses(route, TOOL_CONVERSATIONS[2:]):
            if isinstance(outcome, Note) or "tool result" in outcome.cases[0]:
                yield outcome


def _template_has_tools(route: ModelRoute) -> bool:
    """Whether the model's template is known to support tools, so that losing their definitions is the route's fault."""
    counted = [each for each in route.probed.routes if chats(each) and tokens_per_word(each)]
    if any(send_padded(each, ONE_TOOL).ran_the_model and not lost_tools(each) for each in counted):
        return True
    # A template that renders earlier calls was written for tools. One route is enough to ask.
    return is_counted(counted[0], ONE_CALL)


@check(
    "template.no-tools",
    "warning",
    "Tools are accepted, but the chat template has no place for them",
    why="The model never learns of the tools, so an agent gets prose where it expects a call.",
    fix="Serve a model and chat template that support tools, or refuse requests with tools. If no client sends tools, "
    "waive this check.",
    applies=chats,
    fixer="configuration",
    harm="wrong-answer",
    hints=TEMPLATE_HINTS,
)
def no_tools(route: ModelRoute) -> Iterator[Fault]:
    answer_unless_declined(send_padded(route, ONE_TOOL))
    if not tokens_per_word(route):
        raise Inconclusive(_NO_COUNTS)
    if (lost := lost_tools(route)) and not _template_has_tools(route):
        # All of a model's routes share its template, so one of them reports it.
        first = next(each for each in route.probed.routes if chats(each) and lost_tools(each))
        if first is not route:
            raise Inconclusive(f"the chat template has no place for tools, as reported for {first.protocol.name}")
        yield _fault(lost)


@check(
    "template.repeated-message",
    "warning",
    "A part of the conversation reaches the model more than once",
    why="It takes up context and is billed twice, and the model was not trained on such a prompt.",
    fix="Check whether both the server and the chat template, or a gateway, insert this text.",
    applies=chats,
    fixer="configuration",
    harm="wrong-answer",
)
def repeated_message(route: ModelRoute) -> Iterator[Fault]:
    if not tokens_per_word(route):
        raise Inconclusive(_NO_COUNTS)
    for conversation in expressible(route, CONVERSATIONS):
        yield from (_fault(found) for found in discrepancies(route, conversation) if found.kind == "repeated")


@check(
    "template.server-error",
    "error",
    "A valid conversation gets a server error",
    why="Clients retry it for ever, and the conversation cannot go on, since each later request holds the same turns.",
    fix="Read the server's log for the template's exception. Use a template that renders such a conversation, or "
    "refuse it with a 400.",
    applies=chats,
    fixer="configuration",
    harm="wrong-answer",
    hints=TEMPLATE_HINTS,
)
def server_error(route: ModelRoute) -> Iterator[Fault]:
    if (control := send_padded(route, ONE_MESSAGE)).failed:
        raise Inconclusive(f"{control.case}: {control.summary}")
    for conversation in expressible(route, CONVERSATIONS):
        if (observation := _reply_to(route, conversation)).failed:
            yield Fault(observation, "an answer, or a 4xx that declines it")
