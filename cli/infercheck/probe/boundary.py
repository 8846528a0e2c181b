"""The experiments at a model's context limit, shared by the checks that judge them."""

from dataclasses import replace

from infercheck.discovery.limits import limit_in_error
from infercheck.discovery.server import ContextLimit
from infercheck.probe.long_prompts import Ruler, Sized, new_opening, ruler
from infercheck.probe.surface import Surface
from infercheck.probe.trial import Inconclusive
from infercheck.protocols.base import Task
from infercheck.protocols.reply import Finish, Outcome

SEARCHED = "a search"

_ROOM = 24
"""Tokens left free by a nearly full prompt. Servers reserve a few of their own."""
_CAP_PAST_THE_LIMIT = 2 * _ROOM
_SEARCH_FROM = 256
_SEARCH_UP_TO = 1 << 19
_HUGE_CAP = 10_000_000


def has_a_context(surface: Surface) -> bool:
    return surface.works and surface.protocol.task is not Task.INFER


def overflows(surface: Surface) -> list[Sized]:
    """A prompt just over the limit, unstreamed and streamed."""

    def send() -> list[Sized]:
        limit = context_limit(surface)
        # A searched limit is a lower bound, up to 2% short.
        tokens = limit.for_prompt + 16 + limit.for_prompt // (30 if limit.source == SEARCHED else 100)
        sent = [_ruler(surface).send("a prompt just over the limit", tokens, stream=mode) for mode in _modes(surface)]
        return _survived(surface, sent)

    return surface.once("overflows", send)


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
        if surface.protocol.task is not Task.GENERATE or not surface.protocol.streams:
            return []
        cap = surface.probed.limit.tokens + _CAP_PAST_THE_LIMIT if surface.probed.limit else _HUGE_CAP
        return _survived(surface, _streamed_first(surface, _ruler(surface), "max_tokens over the limit", 1, cap))

    return surface.once("large cap", send)


def well_under(surface: Surface) -> Sized:
    tokens = context_limit(surface).for_prompt * 9 // 10 - _ROOM
    return surface.once("well under", lambda: _ruler(surface).send("a prompt at 90% of the limit", tokens))


def everything_sent(surface: Surface) -> list[Sized]:
    """All of the above that could be run. If none could, the reason is raised."""
    sent: list[Sized] = []
    reasons = []
    for experiment in (overflows, large_cap, nearly_full):
        try:
            sent += experiment(surface)
        except Inconclusive as reason:
            reasons.append(reason)
    if reasons and not sent:
        raise reasons[0]
    return sent


def context_limit(surface: Surface) -> ContextLimit:
    def find() -> ContextLimit:
        stated = (limit_in_error(each.trial.exchange.body) for each in large_cap(surface) if not each.trial.answered)
        return next(filter(None, stated), None) or _search(surface)

    if surface.probed.limit is None:
        surface.probed.limit = surface.once("limit", find)
    return surface.probed.limit


def handling(sized: Sized) -> str:
    """What the server did with it, in a word or two."""
    trial, reply = sized.trial, sized.trial.reply
    if trial.answered and not sized.truncated:
        cap = trial.attempt.ask.max_tokens if trial.attempt.ask else 0
        return "clamped" if reply.finish is Finish.LENGTH and (reply.output_tokens or cap) < cap else "answered"
    labels = (
        (sized.truncated, "silently truncated"),
        (trial.refused, f"refused with {trial.exchange.status_name}"),
        (trial.crashed, f"failed with {trial.exchange.status_name}"),
        (trial.hung, "hung"),
        (trial.hid_an_error, "error hidden in a 200"),
        (reply.outcome is Outcome.EMPTY, "empty answer"),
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
        if sized.trial.hung or sized.trial.status == 413:
            return ContextLimit(tokens, SEARCHED, prompt_tokens=tokens)
        rejected = tokens
    if accepted <= 2 * _ROOM:
        raise Inconclusive("no prompt long enough to search from was answered")
    return ContextLimit(accepted, SEARCHED)


def _streamed_first(surface: Surface, scale: Ruler, case: str, tokens: int, cap: int, opening: str = "") -> list[Sized]:
    """A large cap may mean a long answer, so it goes unstreamed only once the stream has shown that it is refused."""
    sent = [scale.send(case, tokens, cap, stream=True, opening=opening)] if surface.protocol.streams else []
    if cap <= _CAP_PAST_THE_LIMIT + 16 or (sent and not sent[0].trial.answered):
        sent.insert(0, scale.send(case, tokens, cap, opening=opening))
    return sent


def _survived(surface: Surface, sent: list[Sized]) -> list[Sized]:
    surface.session.confirm_alive(surface.model.name)
    # Without counts to calibrate on, the server's count of a prompt says nothing about truncation.
    return sent if _ruler(surface).exact else [replace(each, tokens=0) for each in sent]


def _ruler(surface: Surface) -> Ruler:
    return surface.once("ruler", lambda: ruler(surface))


def _modes(surface: Surface) -> tuple[bool, ...]:
    return (False, True) if surface.protocol.streams else (False,)
