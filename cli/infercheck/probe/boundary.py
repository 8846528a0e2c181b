"""The experiments at a model's context limit, shared by the checks that judge them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from infercheck.discovery.limits import limit_in_error
from infercheck.discovery.server import ContextLimit
from infercheck.probe.long_prompts import Ruler, Sized, new_opening, ruler
from infercheck.probe.samples import cap_of
from infercheck.probe.surface import Surface
from infercheck.probe.trial import Inconclusive
from infercheck.protocols.base import Task
from infercheck.protocols.reply import Finish

SEARCHED = "a search"

_ROOM = 24
"""Tokens left free by a nearly full prompt. Servers reserve a few of their own."""
_CAP_PAST_THE_LIMIT = 2 * _ROOM
_SEARCH_FROM = 128
"""Less than twice the longer of the prompts that calibrate the ruler."""
_SEARCH_UP_TO = 1 << 19
_HUGE_CAP = 10_000_000
_MANY_TIMES = 4


def has_a_context(surface: Surface) -> bool:
    return surface.works and surface.protocol.task is not Task.INFER


def overflows(surface: Surface) -> list[Sized]:
    """A prompt just over the limit, unstreamed and streamed."""

    def send() -> list[Sized]:
        tokens = _just_over(surface)
        sent = [_ruler(surface).send("a prompt just over the limit", tokens, stream=mode) for mode in _modes(surface)]
        return _survived(surface, sent)

    return surface.once("overflows", send)


def long_conversation(surface: Surface) -> list[Sized]:
    def send() -> list[Sized]:
        if "messages" not in surface.protocol.body(surface.model, surface.small()):
            return []
        sized = _ruler(surface).send_conversation("a conversation just over the limit", _just_over(surface))
        return _survived(surface, [sized])

    return surface.once("conversation", send)


def nearly_full(surface: Surface) -> list[Sized]:
    """A prompt that just fits, with a cap that does not."""

    def send() -> list[Sized]:
        limit, scale, opening = context_limit(surface), _ruler(surface), new_opening()
        if not scale.exact and limit.source != SEARCHED:
            raise Inconclusive("the server gives no token counts, so a prompt just under the limit cannot be made")
        tokens = limit.for_prompt - _ROOM
        if surface.protocol.task is not Task.GENERATE:
            return _survived(surface, [scale.send("a prompt just under the limit", tokens)])
        case, cap = "prompt + max_tokens over the limit", limit.tokens - limit.for_prompt + _CAP_PAST_THE_LIMIT
        sent = _streamed_first(surface, scale, case, tokens, cap, opening)
        if not any(each.fits for each in sent):
            sent.append(scale.send("a prompt just under the limit", tokens, opening=opening))
        return _survived(surface, sent)

    return surface.once("nearly full", send)


def large_cap(surface: Surface) -> list[Sized]:
    """A short prompt with a cap beyond the whole context."""

    def send() -> list[Sized]:
        if surface.protocol.task is not Task.GENERATE or not surface.can_leave_early():
            return []
        cap = surface.probed.limit.tokens + _CAP_PAST_THE_LIMIT if surface.probed.limit else _HUGE_CAP
        return _survived(surface, _streamed_first(surface, _ruler(surface), "max_tokens over the limit", 1, cap))

    return surface.once("large cap", send)


def far_over(surface: Surface) -> list[Sized]:
    """A prompt many times the context, which has frozen real servers."""

    def send() -> list[Sized]:
        if not (surface.leads and surface.session.settings.reaches("disruptive")):
            return []
        case, tokens = f"a prompt {_MANY_TIMES} times the limit", _MANY_TIMES * context_limit(surface).tokens
        return _survived(surface, [_ruler(surface).send(case, tokens, stream=_modes(surface)[-1])])

    return surface.once("far over", send)


def well_under(surface: Surface) -> Sized:
    tokens = context_limit(surface).for_prompt * 9 // 10 - _ROOM
    return surface.once("well under", lambda: _ruler(surface).send("a prompt at 90% of the limit", tokens))


def everything_sent(surface: Surface) -> Iterator[Sized]:
    """All of the above that could be run. Afterwards, raises the reason if no prompt went over the limit."""
    for experiment in (overflows, large_cap, nearly_full, long_conversation, far_over):
        with suppress(Inconclusive):
            yield from experiment(surface)
    overflows(surface)


def context_limit(surface: Surface) -> ContextLimit:
    """The limit belongs to the model, so an unpublished one is looked for on its first route only."""
    first = next(filter(has_a_context, surface.probed.surfaces))

    def find() -> ContextLimit:
        stated = (limit_in_error(each.trial.exchange.body) for each in large_cap(first) if not each.trial.answered)
        return next(filter(None, stated), None) or _search(first)

    if surface.probed.limit is None:
        surface.probed.limit = first.once("limit", find)
    return surface.probed.limit


def handling(sized: Sized) -> str:
    """What the server did with it, in a word or two."""
    trial, reply = sized.trial, sized.trial.reply
    if trial.answered and not sized.truncated:
        cap = cap_of(trial)
        return "clamped" if reply.finish is Finish.LENGTH and (reply.output_tokens or cap) < cap else "answered"
    labels = (
        (sized.truncated, "silently truncated"),
        (trial.refused, f"refused with {trial.exchange.status_name}"),
        (trial.crashed, f"failed with {trial.exchange.status_name}"),
        (trial.hung, "hung"),
        (trial.hid_an_error, "error hidden in a 200"),
        (trial.holds_nothing, "empty answer"),
    )
    return next((label for applies, label in labels if applies), reply.outcome.value)


def _search(surface: Surface) -> ContextLimit:
    """Doubles the last accepted prompt until one fails, then closes in to 2%."""
    scale, opening = _ruler(surface), new_opening()
    accepted, rejected = 0, None
    while rejected is None or rejected - accepted > max(8, accepted // 50):
        tokens = max(_SEARCH_FROM, 2 * accepted) if rejected is None else (accepted + rejected) // 2
        if tokens > _SEARCH_UP_TO:
            raise Inconclusive(f"no limit is published, and a prompt of {accepted:,} tokens was answered")
        sized = scale.send(f"a prompt of {tokens:,} tokens", tokens, opening=opening if rejected else "")
        if sized.trial.answered and not (sized.truncated and scale.exact):
            accepted = tokens
            continue
        if stated := limit_in_error(sized.trial.exchange.body):
            return stated
        if sized.trial.hung:
            # Closing in would cost a timeout a step.
            surface.probed.hung_at = tokens
            break
        rejected = tokens
    if accepted <= 2 * _ROOM:
        raise Inconclusive("no prompt long enough to search from was answered")
    return ContextLimit(accepted, SEARCHED)


def _just_over(surface: Surface) -> int:
    limit = context_limit(surface)
    # A searched limit is a lower bound, up to 2% short.
    margin = 16 + limit.for_prompt // (30 if limit.source == SEARCHED else 100)
    return surface.probed.hung_at or limit.for_prompt + margin


def _streamed_first(surface: Surface, scale: Ruler, case: str, tokens: int, cap: int, opening: str = "") -> list[Sized]:
    """A large cap may mean a long answer, so it goes unstreamed only once the stream has shown that it is refused."""
    is_small = cap <= _CAP_PAST_THE_LIMIT + 16
    streams = surface.working_stream() if is_small else surface.can_leave_early()
    sent = [scale.send(case, tokens, cap, stream=True, opening=opening)] if streams else []
    if is_small or any(each.trial.refused or each.trial.crashed or each.trial.hid_an_error for each in sent):
        sent.insert(0, scale.send(case, tokens, cap, opening=opening))
    return sent


def _survived(surface: Surface, sent: list[Sized]) -> list[Sized]:
    surface.session.confirm_alive(surface.model.name)
    # Without counts to calibrate on, the server's count of a prompt says nothing about truncation.
    return sent if _ruler(surface).exact else [replace(each, tokens=0) for each in sent]


def _ruler(surface: Surface) -> Ruler:
    return surface.once("ruler", lambda: ruler(surface))


def _modes(surface: Surface) -> tuple[bool, ...]:
    return (False, True) if surface.working_stream() else (False,)
