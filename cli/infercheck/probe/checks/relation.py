"""Whether requests that must agree do so. These rules hold on any model."""

from collections.abc import Iterator
from dataclasses import replace

from infercheck.answers.questions import ANSWER_TOKENS, marker_question
from infercheck.answers.reasoning import LEAST_ROOM
from infercheck.answers.vectors import SAME_TEXT_COSINE, cosine
from infercheck.probe.cases.accounting import fewest_tokens
from infercheck.probe.cases.stored_responses import response_id, stored_statement
from infercheck.probe.cases.tool_requests import CHOSEN, both_ways
from infercheck.probe.cases.valid_requests import LONG_ANSWER_PROMPTS, answer_unless_declined, streams_text
from infercheck.probe.check import Fault, Note, Phase, check, offers
from infercheck.probe.client.ask import ask, room_to_reason
from infercheck.probe.client.observation import (
    Attempt,
    Declined,
    Inconclusive,
    Observation,
    Purpose,
    answer_or_inconclusive,
    options_of,
    written,
)
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.generated.brief import brief_search
from infercheck.probe.generated.causes import Cause, listed
from infercheck.probe.generated.features import Feature, Row, as_sent, has, leaves, without_orphans
from infercheck.probe.generated.reporting import causes_of, fault_of
from infercheck.probe.generated.search import Search, is_searched
from infercheck.probe.generated.symptoms import Kind
from infercheck.probe.hints import Hint
from infercheck.probe.shrinking import Tries, shrink_parts
from infercheck.protocols.core.conversation import Message
from infercheck.protocols.core.error_bodies import parse_or_none
from infercheck.protocols.core.exchange import NO_SUCH_ROUTE
from infercheck.protocols.core.fields import get_field
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import Finish
from infercheck.protocols.core.request_spec import Option, RequestSpec

_SAMPLE_TOKENS = 10
_AGREEING_SAMPLES, _MOST_SAMPLES, _DIFFERENT_SAMPLES = 4, 8, 3
_REPEATS = 3
_PAST_USUAL_DEFAULTS = 132
"""Servers have cut replies at 16, 20, 100 and 128 tokens when a request named no limit."""
_COUNTED_FEATURES = ("system", "tool-round", "earlier-turn", "content-parts")
_COUNTED_FIELDS = ("model", "messages", "system", "input", "instructions", "tools")
_COUNT_TOLERANCE, _LEAST_COUNT_TOLERANCE = 0.1, 4


def _is_about_streaming(cause: Cause) -> bool:
    return has(frozenset(cause.first.features), "stream") and not any(
        feature.name not in ("stream", "stream-usage", "no-limit") for feature in cause.changes_nothing
    )


@check(
    "relation.stream",
    "error",
    "A streamed reply lacks or alters something that the whole reply has",
    why="Most clients stream, so their users lose what a test with one plain request shows to be there.",
    fix="Pass every field on in the stream too. If a gateway rebuilds the chunks, try the model server directly, and "
    "upgrade whichever of the two loses it.",
    phase=Phase.COMBINED,
    applies=streams_text,
    harm="wrong-answer",
)
def stream(route: ModelRoute) -> Iterator[Fault]:
    return (fault_of(route, cause) for cause in causes_of(route, Kind.DIFFERENCE) if _is_about_streaming(cause))


@check(
    "relation.unused-feature",
    "error",
    "A feature that should change nothing changes the reply",
    why="Clients send it as a matter of course, and get another result than the same request gets without it.",
    fix="The server takes another path when it sees this feature. Upgrade it, and until then have clients leave the "
    "feature out.",
    phase=Phase.COMBINED,
    applies=is_searched,
    harm="wrong-answer",
)
def unused_feature(route: ModelRoute) -> Iterator[Fault]:
    return (fault_of(route, cause) for cause in causes_of(route, Kind.DIFFERENCE) if not _is_about_streaming(cause))


def _samples(route: ModelRoute, case: str, spec: RequestSpec) -> Iterator[Observation]:
    """Each is sent alone, since company in a batch may change a sample."""
    for _ in range(_MOST_SAMPLES):
        observation = route.call(replace(route.attempt(case, spec), is_generated=True))
        answer_unless_declined(observation)
        yield observation


def _disagreeing(samples: Iterator[Observation], agreeing: int = _AGREEING_SAMPLES) -> list[Observation]:
    """Three different samples, or none. Two may differ by chance, as when only the first missed the prefix cache."""
    different: dict[str, Observation] = {}
    for count, observation in enumerate(samples, start=1):
        different.setdefault(written(observation), observation)
        if len(different) == _DIFFERENT_SAMPLES:
            return list(different.values())
        if count == agreeing and len(different) == 1:
            break
    return []


@check(
    "relation.seed",
    "warning",
    "`seed` is accepted, but does not make a sample repeat",
    why="Evaluations and tests that rely on the seed get other answers in every run.",
    fix="Give each request's sampler the request's seed, or refuse the parameter. Check that no gateway drops it.",
    phase=Phase.COMBINED,
    applies=offers(Option.SEED),
    harm="conformance",
    hints=[Hint("sglang", "Start SGLang with --enable-deterministic-inference.", fixer="configuration")],
)
def seed(route: ModelRoute) -> Iterator[Fault]:
    room = room_to_reason(route) or 0
    # Long reasoning is a sample too, so there is no need to wait for its end.
    tokens = _SAMPLE_TOKENS + (room if room <= LEAST_ROOM // 4 else _SAMPLE_TOKENS)
    plain = RequestSpec(LONG_ANSWER_PROMPTS[0], tokens)
    for is_streamed in (False, True)[: 1 + bool(route.is_primary and route.working_stream())]:
        sampled = replace(plain, stream=is_streamed, options={Option.TEMPERATURE: 1, Option.SEED: 7})
        if different := _disagreeing(_samples(route, "a sampled request with a seed", sampled)):
            greedy = replace(sampled, options=route.accepted(Option.TEMPERATURE))
            if not greedy.options or _disagreeing(_samples(route, "a greedy request, again", greedy)):
                raise Inconclusive("even greedy replies differ from one request to the next")
            observed = f"{len(different)} different answers to one request with one seed, though greedy replies repeat"
            first, second = (written(each) for each in different[:2])
            needs = ("stream", "seed") if is_streamed else ("seed",)
            yield Fault(different[0], "the same answer", observed, "", answer=second, good_answer=first, needs=needs)
            return


@check(
    "relation.repeat",
    "error",
    "The same text gets another vector or score each time",
    why="A document that is indexed today is not found by the same words tomorrow.",
    fix="Run the model in evaluation mode, without dropout. Behind a balancer, probe each replica by itself: one may "
    "serve another model or version.",
    phase=Phase.ALONE,
    applies=lambda route: route.works and route.protocol.task in (Task.EMBED, Task.RANK),
    fixer="configuration",
    harm="wrong-answer",
)
def repeat(route: ModelRoute) -> Iterator[Fault]:
    attempt = route.attempt("the same request again", route.small())
    sent = [route.call(attempt) for _ in range(_REPEATS)]
    first, *others = (_numbers(each) for each in sent)
    for observation, numbers in zip(sent[1:], others, strict=True):
        if any(first) and (similarity := cosine(first, numbers)) < SAME_TEXT_COSINE:
            observed = f"a result whose similarity to the one before is only {similarity:.3f}"
            yield Fault(observation, "the same result as the time before", observed, "", preceded_by=sent[0])
            return


def _numbers(observation: Observation) -> list[float]:
    reply = answer_or_inconclusive(observation)
    return reply.vectors[0] if reply.vectors else [score for _, score in sorted(reply.scores)]


@check(
    "relation.default-limit",
    "warning",
    "A request without a token limit is cut short",
    why="Most client libraries send no limit, so their users get answers that end in mid-sentence.",
    fix="Raise the server's default for the output length, so that only the context limits a reply.",
    # The completions API defines a default of 16 tokens.
    applies=lambda route: offers(Option.NO_LIMIT)(route) and route.protocol.takes_messages,
    fixer="configuration",
    harm="wrong-answer",
)
def default_limit(route: ModelRoute) -> Iterator[Fault]:
    if not route.can_disconnect_early():
        raise Inconclusive("only a stream that is not held back can be cut off in time")
    limit = route.probed.limit
    # The other routes share the engine's default, so there it is enough to pass the smallest ones.
    tokens = min(_PAST_USUAL_DEFAULTS if route.is_primary else 24, limit.tokens // 2 if limit else _PAST_USUAL_DEFAULTS)
    spec = RequestSpec(LONG_ANSWER_PROMPTS[0], tokens, True, options={Option.NO_LIMIT: True})
    attempt = route.attempt("a long answer with no token limit", spec.with_options(route.accepted(Option.USAGE)))
    observation = route.call(replace(attempt, disconnect_after=tokens, is_generated=True))
    reply = observation.reply
    if not observation.answered:
        answer_unless_declined(observation)
    if reply.finish is Finish.LENGTH and (count := observation.generated_tokens + reply.tokens_only_in_total) < tokens:
        observed = f"cut off by length after {count} tokens"
        yield Fault(observation, "an answer that ends by itself", observed, cause="", needs=("no-limit",))


def _counted(search: Search, row: Row) -> tuple[Observation, int | None]:
    """Sends the row's body to the route that counts its tokens."""
    route = search.route
    request = search.attempt(row, brief=True).request
    body = {name: value for name, value in request.body.items() if name in _COUNTED_FIELDS}
    request = replace(request, path=route.protocol.fill(route.protocol.count_path or "", route.model), body=body)
    attempt = Attempt("a count of tokens", request, Purpose.OWN, may_be_absent=True, prompt_tokens=0)
    observation = route.once((request.path, request.content()), lambda: route.call(attempt))
    count = get_field(parse_or_none(observation.exchange.body), "input_tokens")
    return observation, count if observation.exchange.succeeded and isinstance(count, int) else None


@check(
    "relation.token-count",
    "warning",
    "The token counting route disagrees with the request's usage",
    why="Agents use the count to decide when to shorten a conversation, so they overflow the context or cut too soon.",
    fix="Count the whole request, with its system prompt and tools, by the model's own template and tokenizer.",
    applies=lambda route: route.works and route.protocol.count_path is not None,
    harm="conformance",
)
def token_count(route: ModelRoute) -> Iterator[Fault]:
    search = brief_search(route)
    label = f"POST {route.protocol.fill(route.protocol.count_path or '', route.model)}"

    def mismatch(row: Row) -> str | None:
        observation, count = _counted(search, row)
        if observation.refused or observation.busy:
            return None
        used = search.send(row, brief=True)
        if not (used and used.ran_the_model and (tokens := used.reply.prompt_tokens)):
            return None
        if count is None:
            return observation.summary if not observation.exchange.succeeded else "an answer without `input_tokens`"
        is_near = abs(count - tokens) <= max(_COUNT_TOLERANCE * tokens, _LEAST_COUNT_TOLERANCE)
        return None if is_near else f"a count of {count} for a request whose usage says {tokens}"

    plain, _ = _counted(search, frozenset())
    if plain.refused or plain.status in NO_SUCH_ROUTE:
        raise Declined(f"{label}: refused with {plain.exchange.status_name}")
    wanted = as_sent(*(feature for feature in search.features if feature.name in _COUNTED_FEATURES))
    # A part that is small beside the tools would pass unseen among them.
    rows = (frozenset[Feature](), frozenset(each for each in wanted if each.name == "system"), wanted)
    if (row := next((each for each in rows if mismatch(each)), None)) is None:
        return
    parts = [feature for feature in search.features if feature in row]
    kept = shrink_parts(parts, lambda some: bool(mismatch(without_orphans(some))), Tries(12)).parts
    observation, needs = _counted(search, frozenset(kept))[0], leaves(kept)
    observed = f"{mismatch(frozenset(kept))}" + (f", with {listed([each.words for each in needs])}" if needs else "")
    names = tuple(each.name for each in needs)
    yield Fault(observation, "the request's own count of input tokens", observed, "", route=label, needs=names)


@check(
    "relation.previous-response",
    "error",
    "`previous_response_id` is accepted, but the earlier turns are lost",
    why="The model answers each turn as if it were the first, and the reply looks normal.",
    fix="Store responses and put their turns before the new input, or refuse the parameter with a 400. Until then, "
    "have clients send the whole conversation each time.",
    applies=offers(Option.PREVIOUS_RESPONSE),
    harm="wrong-answer",
)
def previous_response(route: ModelRoute) -> Iterator[Fault | Note]:
    question = marker_question(0)
    spec = RequestSpec(question.question, ANSWER_TOKENS)
    for is_streamed in (False, True)[: 1 + bool(route.working_stream())]:
        first = stored_statement(route, is_streamed)
        answer_or_inconclusive(first)
        if not (stored := response_id(first)):
            raise Inconclusive("the response has no id")
        case = "a question that follows a stored response"
        chained = ask(route, case, spec.with_options({Option.PREVIOUS_RESPONSE: stored}))
        if chained.refused and is_streamed:
            observed = f"{chained.summary}, though a response that was not streamed can be continued"
            yield Fault(chained, "an answer", observed, needs=("stream", "previous-response"))
            return
        reply = answer_unless_declined(chained)
        if not question.is_answered_by(written(chained)) and _has_no_history(route, chained):
            observed = f"the prompt counts {reply.prompt_tokens} tokens, no more than the new turn has by itself"
            needs = ("stream", "previous-response") if is_streamed else ("previous-response",)
            expected = "a prompt that holds the earlier turns"
            yield Fault(chained, expected, observed, "", answer=reply.text, preceded_by=first, needs=needs)
            return
    yield from _lost_call(route)


def _has_no_history(route: ModelRoute, chained: Observation) -> bool:
    spec = chained.attempt.spec
    assert spec
    alone = route.send("the same turn by itself", RequestSpec(spec.prompt, fewest_tokens(route)))
    if not (alone.reply.prompt_tokens and chained.reply.prompt_tokens):
        raise Inconclusive("the model did not recall the earlier turn, and there are no counts to show why")
    return chained.reply.prompt_tokens <= alone.reply.prompt_tokens + 2


def _lost_call(route: ModelRoute) -> Iterator[Fault]:
    """An agent sends only the tool's result, and leaves the question and the call to the stored response."""
    called = both_ways(route, CHOSEN)[0]
    if not (called.reply.ok and called.reply.tool_calls and (stored := response_id(called))):
        return
    results = tuple(Message("tool", "Sunny.", result_of=call) for call in called.reply.tool_calls.values())
    options = {Option.TOOLS: options_of(called)[Option.TOOLS], Option.PREVIOUS_RESPONSE: stored}
    spec = RequestSpec("", fewest_tokens(route), history=results, options=options)
    chained = route.send("a tool's result that follows a stored response", spec)
    before, after = called.reply.prompt_tokens or 0, chained.reply.prompt_tokens
    needs = ("previous-response", "result-last")
    if chained.refused:
        yield Fault(chained, "an answer, as a question that follows one gets", preceded_by=called, needs=needs)
    elif chained.ran_the_model and after and after <= before:
        observed = f"the prompt counts {after} tokens with the call and its result, and counted {before} before them"
        yield Fault(chained, "a prompt that holds the earlier turns", observed, "", preceded_by=called, needs=needs)
