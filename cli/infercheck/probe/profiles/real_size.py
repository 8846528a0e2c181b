"""Whether a coding agent's first request, of tens of kilobytes, fits. With --client it is sent, and else estimated."""

import json
import re
from dataclasses import replace

from infercheck.probe.cases.accounting import ADDED_WORDS, padded_note, tokens_per_word
from infercheck.probe.check import Diagnosis
from infercheck.probe.client.observation import Inconclusive, Observation, Purpose
from infercheck.probe.profiles.faults import UNSERVED, Broken, ClientFault, Trouble
from infercheck.probe.profiles.requests import Wording
from infercheck.probe.profiles.stand_in import FIRST_REQUEST, StandIn, is_served, tokens_in
from infercheck.probe.profiles.tool_loop import ToolLoop
from infercheck.results.redaction import excerpt

_MARK = "<place>"
_LARGE_TOKENS = 2_000
_TOKENS_OF_A_FIRST_STEP = 1_000
"""An agent has to fit an answer and a tool's result too."""
_SLOWEST_PREFILL_S_PER_TOKEN = 0.045
_ABOUT_THE_CONTEXT = re.compile(r"context|token|prompt|too long", re.I)
_OTHER_LIMIT = Diagnosis(
    "A coding agent's request is too large for the server or its gateway",
    why="The agent's first request fails, although the same request with less text and fewer tools is served.",
    fix="Look for a limit on the size of a body (nginx: client_max_body_size), on the number of tools, or on the "
    "length of their descriptions, and raise it.",
    fixer="gateway",
)


def _real_wording(client: StandIn, added_words: int = 0) -> Wording:
    return Wording(client.usage, fill=lambda place: padded_note(added_words), is_real_size=True)


def real_tokens(client: StandIn) -> int:
    return tokens_in(client.attempt(FIRST_REQUEST, client.body(_real_wording(client), True)))


def is_large(client: StandIn) -> bool:
    return real_tokens(client) > _LARGE_TOKENS


def run_at_real_size(client: StandIn, short: Observation) -> bool:
    """Returns whether the whole request was seen to reach the model. Raises Broken."""
    per_token_s = 4 * short.exchange.elapsed_s / tokens_in(short.attempt)
    large = replace(client, prefill_s_per_token=min(per_token_s, _SLOWEST_PREFILL_S_PER_TOKEN), is_real_size=True)
    loop = ToolLoop(large, True, _real_wording(client))
    try:
        loop.run(most_rounds=2)
        assert loop.first
        return _require_whole(large, loop.first)
    except Broken as broken:
        if broken.fault.trouble not in UNSERVED:
            raise
        failed = broken.fault.observation
        if failed.hung:
            raise Inconclusive(f"{failed.case} timed out; raise --timeout") from None
        reason = f"its request of {_size(failed)} gets {excerpt(failed.summary, 100)}"
        diagnosis = None if _ABOUT_THE_CONTEXT.search(failed.reply.message) else _OTHER_LIMIT
        raise Broken(replace(_too_large(client, failed, reason), diagnosis=diagnosis)) from None


def _require_whole(client: StandIn, first: Observation) -> bool:
    """Words added to the end of every text must all be counted. A server that cuts the prompt counts the same."""
    if not (rate := tokens_per_word(client.route)):
        return False
    places = json.dumps(client.body(Wording(client.usage, fill=lambda place: _MARK, is_real_size=True), False)).count(
        _MARK
    )

    def count(added_words: int) -> int | None:
        body = client.body(_real_wording(client, added_words), False)
        return client.send_briefly("its request, to be counted", body).reply.prompt_tokens

    def lost_words(before: int | None) -> float:
        return ADDED_WORDS * places - ((after or 0) - (before or 0)) / rate

    after = count(ADDED_WORDS)
    # A gateway may count a stream by rules of its own, so only an unstreamed count can show a loss.
    if abs(lost_words(first.reply.prompt_tokens)) < ADDED_WORDS / 2:
        return True
    if not (after and (before := count(0))):
        return False
    if lost_words(before) < ADDED_WORDS / 2:
        return True
    reason = f"only a part of its request of {_size(first)} reaches the model, which reads {before:,} tokens"
    limit = client.route.probed.limit
    has_room = limit is not None and limit.for_prompt > 1.3 * tokens_in(first.attempt)
    raise Broken(replace(_too_large(client, first, reason), diagnosis=_OTHER_LIMIT if has_room else None))


def estimated_fault(client: StandIn, short: Observation) -> ClientFault | None:
    """From the context limit, for a probe that has not sent the real size."""
    route, limit, tokens = client.route, client.route.probed.limit, real_tokens(client)
    if limit is None:
        return None
    real = client.attempt(f"{FIRST_REQUEST} (not sent)", client.body(_real_wording(client), True))
    if limit.for_prompt < tokens + _TOKENS_OF_A_FIRST_STEP:
        reason = f"the context holds {limit.tokens:,} tokens, and its first request takes about {round(tokens, -2):,}"
        return _too_large(client, replace(short, attempt=real), reason)
    asked = client.usage.body.get(client.limit_field, 0)
    if tokens + asked <= limit.tokens or client.limit_field in client.left_out or not route.can_disconnect_early():
        return None
    # The output limit stands in for the text that was left out. Some servers lower it, and others refuse.
    body = client.body(Wording(client.usage), True) | {client.limit_field: max(asked, limit.tokens - 1)}
    attempt = client.attempt("a request whose output limit reaches past the context", body)
    answer = route.call(replace(attempt, purpose=Purpose.CONTEXT_LIMIT, disconnect_after=1, repeatable=False))
    return None if is_served(answer) else client.limit_fault(answer)


def _size(observation: Observation) -> str:
    return f"{len(observation.attempt.request.content()) / 1000:.0f} KB"


def _too_large(client: StandIn, observation: Observation, reason: str) -> ClientFault:
    expected, name = "room for the first request, and for the work that follows", client.profile.name
    observed = f"for {name}, {reason}"
    return client.fault(Trouble.TOO_LARGE, observation, expected, reason, observed=observed, cause="", identity=(name,))
