"""What one request may cost, and what it did cost."""

from infercheck.probe.client.observation import Attempt, Inconclusive, Observation, Purpose
from infercheck.probe.token_budget import Expense

_BYTES_PER_TOKEN = 3
"""English has four. JSON and code have fewer."""
_MEDIA_TOKENS = 1_500


class OverBudget(Inconclusive):
    def __init__(self, tokens: int) -> None:
        super().__init__(f"a prompt of about {tokens:,} tokens does not fit in what is left of --prompt-budget")


def expense_of(attempt: Attempt) -> Expense:
    is_own = attempt.purpose is Purpose.OWN
    return Expense(estimated_tokens(attempt), is_own, attempt.overflows, attempt.will_be_refused)


def estimated_tokens(attempt: Attempt) -> int:
    if attempt.prompt_tokens is not None:
        return attempt.prompt_tokens
    tokens, spec = len(attempt.request.content()) // _BYTES_PER_TOKEN, attempt.spec
    media = spec and bool(spec.audio) + sum(len(message.images) for message in spec.messages)
    # The bytes of an image say little about its tokens.
    return min(tokens, media * _MEDIA_TOKENS) if media else tokens


def billed_tokens(observation: Observation) -> int:
    """An error costs nothing. A request that we gave up on was probably read to its end."""
    exchange, reply = observation.exchange, observation.reply
    is_an_error = exchange.status is not None and not exchange.succeeded
    if is_an_error or observation.unreachable or (reply.error_form and not reply.has_output):
        return 0
    counted = max(reply.prompt_tokens or 0, 0) or estimated_tokens(observation.attempt)
    return max(counted, observation.attempt.prompt_tokens or 0) + observation.generated_tokens
