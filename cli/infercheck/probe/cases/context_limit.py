"""The requests at a model's context limit, shared by the checks that judge them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from infercheck.discovery.limits import limit_in_error
from infercheck.discovery.server import ContextLimit
from infercheck.probe.cases.sized_prompts import PromptSizer, SizedPrompt, calibrated_sizer, new_opening
from infercheck.probe.cases.vector_truncation import Cut, find_cut
from infercheck.probe.client.evidence import collecting_evidence
from infercheck.probe.client.observation import Inconclusive, max_tokens_of
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.protocol import AUDIO_TASKS, Task
from infercheck.protocols.core.reply import Finish
from infercheck.protocols.core.request_spec import Option

SEARCHED = "a search"

_ROOM = 24
"""Tokens left free by a nearly full prompt. Servers reserve a few of their own."""
_ROOM_ON_OTHER_ROUTES = 10
"""The model writes until this room is full, and once it has done so on one route, less of that will do."""
_TOKENS_PAST_THE_LIMIT = 2 * _ROOM
_SEARCH_FROM = 128
"""Less than twice the longer of the two calibration prompts."""
_SEARCH_UP_TO = 1 << 19
_HUGE_MAX_TOKENS = 10_000_000
_MANY_TIMES = 4
_PROMPTS_PER_ROUTE = 6


def has_a_context(route: ModelRoute) -> bool:
    return route.works and route.protocol.task not in (Task.INFER, *AUDIO_TASKS)


def overflows(route: ModelRoute) -> list[SizedPrompt]:
    """A prompt just over the limit, unstreamed and streamed."""

    def send() -> list[SizedPrompt]:
        tokens = _just_over(route)
        if (budget := route.session.sender.tokens) and not budget.affords(tokens, may_be_refused=True):
            # This is cheap, and its refusal shows that a prompt which we could not pay for will be refused too.
            large_max_tokens(route)
        sent = (_sizer(route).send("a prompt just over the limit", tokens, stream=mode) for mode in _modes(route))
        return [each for sized in sent for each in _survived(route, [sized])]

    return route.once("overflows", send)


def long_conversation(route: ModelRoute) -> list[SizedPrompt]:
    def send() -> list[SizedPrompt]:
        if "messages" not in route.protocol.body(route.model, route.small()):
            return []
        sized = _sizer(route).send_conversation("a conversation just over the limit", _just_over(route))
        return _survived(route, [sized])

    return route.once("conversation", send)


def nearly_full(route: ModelRoute) -> list[SizedPrompt]:
    """A prompt that just fits, with a `max_tokens` that does not."""

    def send() -> list[SizedPrompt]:
        limit, sizer = context_limit(route), _sizer(route)
        if not sizer.exact and limit.source != SEARCHED:
            raise Inconclusive("the server gives no token counts, so a prompt just under the limit cannot be made")
        if route.protocol.task is not Task.GENERATE:
            return _survived(route, [sizer.send("a prompt just under the limit", limit.for_prompt - _ROOM)])
        if route.is_primary:
            _fill_on_every_route(route)
        sent = _filled_once(route)
        if not route.is_primary and any(each.truncated for each in sent):
            # The route may leave cached tokens out of its count, which looks like truncation.
            sent = _fill_the_context(route, new_opening())
        return _survived(route, sent)

    return route.once("nearly full", send)


def _filled_once(route: ModelRoute) -> list[SizedPrompt]:
    opening = route.probed.routes[0].once("shared opening", new_opening)
    return route.once("filled", lambda: _fill_the_context(route, opening))


def _fill_on_every_route(primary: ModelRoute) -> None:
    """Sends the same full prompt to each route with nothing in between, so that even a small prefix cache holds it."""
    session, probed = primary.session, primary.probed
    routes = [each for each in probed.routes if each.works and each.protocol.task is Task.GENERATE]
    routes.sort(key=lambda each: (each.protocol.takes_messages != primary.protocol.takes_messages, each is not primary))
    all_prompts = _PROMPTS_PER_ROUTE * len(routes) * context_limit(primary).tokens
    # Where time or tokens are short, the first route's other cases and every route's overflow matter more.
    if session.budget.is_limited or probed.long_prompt_tokens + all_prompts > session.settings.prompt_budget:
        return
    if (budget := session.sender.tokens) and not budget.affords(all_prompts // _PROMPTS_PER_ROUTE):
        return
    # Another route's timeout or refusal is for that route's own checks to report.
    with collecting_evidence(), suppress(Inconclusive):
        routes = [each for each in routes if _sizer(each).exact]
        for route in routes:
            route.working_stream()
            route.accepted(Option.USAGE, Option.FORCE_LENGTH)
        for route in routes:
            if not any(each.fits for each in _filled_once(route)):
                return


def _fill_the_context(route: ModelRoute, opening: str) -> list[SizedPrompt]:
    limit, sizer = context_limit(route), _sizer(route)
    room = _ROOM if route.is_primary else _ROOM_ON_OTHER_ROUTES
    tokens, max_tokens = limit.for_prompt - room, limit.tokens - limit.for_prompt + _TOKENS_PAST_THE_LIMIT
    sent = _streamed_first(route, sizer, "prompt + max_tokens over the limit", tokens, max_tokens, opening)
    if not any(each.fits for each in sent):
        sent.append(sizer.send("a prompt just under the limit", limit.for_prompt - _ROOM, opening=opening))
    return sent


def large_max_tokens(route: ModelRoute) -> list[SizedPrompt]:
    """A short prompt with a `max_tokens` beyond the whole context."""

    def send() -> list[SizedPrompt]:
        if route.protocol.task is not Task.GENERATE or not route.can_disconnect_early():
            return []
        max_tokens = route.probed.limit.tokens + _TOKENS_PAST_THE_LIMIT if route.probed.limit else _HUGE_MAX_TOKENS
        return _survived(route, _streamed_first(route, _sizer(route), "max_tokens over the limit", 1, max_tokens))

    return route.once("large max_tokens", send)


def far_over(route: ModelRoute) -> list[SizedPrompt]:
    """A prompt many times the context, which has frozen real servers."""

    def send() -> list[SizedPrompt]:
        if not (route.is_primary and route.session.settings.reaches("disruptive")):
            return []
        case, tokens = f"a prompt {_MANY_TIMES} times the limit", _MANY_TIMES * context_limit(route).tokens
        return _survived(route, [_sizer(route).send(case, tokens, stream=_modes(route)[-1])])

    return route.once("far over", send)


def well_under(route: ModelRoute) -> SizedPrompt:
    tokens = context_limit(route).for_prompt * 9 // 10 - _ROOM
    return route.once("well under", lambda: _sizer(route).send("a prompt at 90% of the limit", tokens))


def cut_seen_in_results(route: ModelRoute) -> Cut | None:
    """Truncation that shows in the vectors or scores of the longest text that the server takes."""

    def find() -> Cut | None:
        sizer = _sizer(route)
        try:
            well_within = context_limit(route).for_prompt * 9 // 10 - _ROOM
            tokens = _just_over(route) if overflows(route)[0].fits else well_within
        except Inconclusive:
            tokens = _SEARCH_UP_TO
        cut = find_cut(route, sizer.fit.words_for(tokens))
        if cut and (route.probed.limit is None or route.probed.limit.source == SEARCHED):
            route.probed.limit = ContextLimit(cut.words_read, SEARCHED)
        return cut

    return route.once("cut in the results", find) if route.protocol.task in (Task.EMBED, Task.RANK) else None


def everything_sent(route: ModelRoute) -> Iterator[SizedPrompt]:
    """Yields the outcome of every case above that could run. Raises Inconclusive if no prompt went over the limit."""
    for experiment in (overflows, large_max_tokens, nearly_full, long_conversation, far_over):
        with suppress(Inconclusive):
            yield from experiment(route)
    overflows(route)


def context_limit(route: ModelRoute) -> ContextLimit:
    """The limit belongs to the model, so an unpublished one is looked for on its first route only."""
    first = next(filter(has_a_context, route.probed.routes))

    def find() -> ContextLimit:
        stated = (
            limit_in_error(each.observation.exchange.body)
            for each in large_max_tokens(first)
            if not each.observation.answered
        )
        return next(filter(None, stated), None) or _search(first)

    if route.probed.limit is None:
        route.probed.limit = first.once("limit", find)
    return route.probed.limit


def handling(sized: SizedPrompt) -> str:
    """What the server did with it, in a word or two."""
    observation, reply = sized.observation, sized.observation.reply
    if observation.answered and not sized.truncated:
        max_tokens = max_tokens_of(observation)
        return (
            "clamped"
            if reply.finish is Finish.LENGTH and (reply.output_tokens or max_tokens) < max_tokens
            else "answered"
        )
    labels = (
        (sized.truncated, "silently truncated"),
        (observation.refused, f"refused with {observation.exchange.status_name}"),
        (observation.crashed, f"failed with {observation.exchange.status_name}"),
        (observation.hung, "hung"),
        (observation.hid_an_error, "error hidden in a 200"),
        (observation.is_empty, "empty answer"),
    )
    return next((label for applies, label in labels if applies), reply.outcome.value)


def _search(route: ModelRoute) -> ContextLimit:
    """Doubles the last accepted prompt until one fails, then closes in to 2%."""
    sizer, opening = _sizer(route), new_opening()
    accepted, rejected = 0, None
    while rejected is None or rejected - accepted > max(8, accepted // 50):
        tokens = max(_SEARCH_FROM, 2 * accepted) if rejected is None else (accepted + rejected) // 2
        if tokens > _SEARCH_UP_TO:
            raise Inconclusive(f"no limit is published, and a prompt of {accepted:,} tokens was answered")
        sized = sizer.send(f"a prompt of {tokens:,} tokens", tokens, opening=opening if rejected else "")
        if sized.observation.answered and not (sized.truncated and sizer.exact):
            accepted = tokens
            continue
        if stated := limit_in_error(sized.observation.exchange.body):
            return stated
        if sized.observation.hung:
            # Closing in would cost a timeout a step.
            route.probed.hung_at = tokens
            break
        rejected = tokens
    if accepted <= 2 * _ROOM:
        raise Inconclusive("no prompt long enough to search from was answered")
    return ContextLimit(accepted, SEARCHED)


def _just_over(route: ModelRoute) -> int:
    limit = context_limit(route)
    # A searched limit is a lower bound, up to 2% short.
    margin = 16 + limit.for_prompt // (30 if limit.source == SEARCHED else 100)
    return route.probed.hung_at or limit.for_prompt + margin


def _streamed_first(
    route: ModelRoute, sizer: PromptSizer, case: str, tokens: int, max_tokens: int, opening: str = ""
) -> list[SizedPrompt]:
    """Sends the streamed form first. A large `max_tokens` is sent unstreamed only if the stream was refused."""
    is_small = max_tokens <= _TOKENS_PAST_THE_LIMIT + 16
    streams = route.working_stream() if is_small else route.can_disconnect_early()
    sent = [sizer.send(case, tokens, max_tokens, stream=True, opening=opening)] if streams else []
    if is_small or any(
        each.observation.refused or each.observation.crashed or each.observation.hid_an_error for each in sent
    ):
        sent.insert(0, sizer.send(case, tokens, max_tokens, opening=opening))
    return sent


def _survived(route: ModelRoute, sent: list[SizedPrompt]) -> list[SizedPrompt]:
    if sent:
        route.session.confirm_alive(route.model.name)
    # Without counts to calibrate on, the server's count of a prompt says nothing about truncation.
    return sent if _sizer(route).exact else [replace(each, tokens=0) for each in sent]


def _sizer(route: ModelRoute) -> PromptSizer:
    return route.once("ruler", lambda: calibrated_sizer(route))


def _modes(route: ModelRoute) -> tuple[bool, ...]:
    return (False, True) if route.working_stream() else (False,)
