"""The features that requests on a route can have, in the order in which they are applied."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from infercheck.answers.markers import without_reasoning
from infercheck.answers.questions import ANSWER_TOKENS, known_question
from infercheck.probe.cases.filler import MOST_TOKENS_PER_WORD, filler
from infercheck.probe.cases.known_answers import right_answers
from infercheck.probe.cases.sample_texts import QUESTIONS_AND_ANSWERS
from infercheck.probe.cases.stored_responses import response_id, stored_statement
from infercheck.probe.cases.structured_output import COLOUR_SCHEMA
from infercheck.probe.cases.tool_definitions import ASK_WEATHER, WEATHER, WEATHER_FROM_A_MODEL, plain_tools
from infercheck.probe.client.observation import Inconclusive
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.generated import turns
from infercheck.probe.generated.features import MANY_TOOLS, Effect, Feature, Hides, Size, Wording
from infercheck.protocols.core.fields import merged
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.request_spec import Option, RequestSpec

Change = Callable[[RequestSpec, Wording], RequestSpec]

_LONG_TOKENS = (4500, 2200, 1100)
"""Each is past a size at which engines commonly split a prompt."""
_LONGEST_PREFILL_S = 8.0
_LONG_PROMPTS = 10
_MOST_ADAPTERS = 8
_NON_ASCII = "Z\u00fcrich \u6771\u4eac \U0001f98a."


def wordings_of(route: ModelRoute) -> tuple[Wording, Wording]:
    if route.protocol.task is not Task.GENERATE:
        first, second = (Wording(_pooling_request(route, number), number) for number in range(2))
        return first, second
    answers = {}
    with suppress(Inconclusive):
        answers = {good.question: without_reasoning(good.text) for good in islice(right_answers(route), 2)}
    questions = list(dict.fromkeys((*answers, known_question(0), known_question(1))))
    plain = RequestSpec("", ANSWER_TOKENS, options=route.accepted(Option.TEMPERATURE))
    first, second = (
        Wording(replace(plain, prompt=each.prompt(chat=route.protocol.takes_messages)), n, each, answers.get(each, ""))
        for n, each in enumerate(questions[:2])
    )
    return first, second


def _pooling_request(route: ModelRoute, number: int) -> RequestSpec:
    """The document that answers the query is the first."""
    query, answer = QUESTIONS_AND_ANSWERS[number]
    if route.protocol.task is Task.EMBED:
        return RequestSpec(answer)
    return RequestSpec(query, texts=(answer, *(other for _, other in QUESTIONS_AND_ANSWERS[2:])))


def features_of(route: ModelRoute) -> list[Feature]:
    """Those that the route's protocol can express."""
    of_the_task = _generation if route.protocol.task is Task.GENERATE else _pooling
    features = [*of_the_task(route), *_idle_fields(route), *_adapters(route)]
    return [each for each in features if not (each.is_a_detail and route.has_small_context)]


def _setting(options: Mapping[Option, Any]) -> Change:
    return lambda spec, _: spec.with_options(options)


def _adding(fields: Mapping[str, Any]) -> Change:
    return lambda spec, _: replace(spec, extra=merged(spec.extra, fields))


def _before_the_prompt(text: str) -> Change:
    return lambda spec, _: replace(spec, prompt=f"{text} {spec.prompt}")


def _offered(
    route: ModelRoute, option: Option, value: Any, name: str, words: str, effect: Effect, **traits: Any
) -> Iterator[Feature]:
    """A feature that only sets an option, if the protocol has that option."""
    if option in route.protocol.options:
        yield Feature(name, words, _setting({option: value}), effect, **traits)


def _generation(route: ModelRoute) -> Iterator[Feature]:
    protocol, offered = route.protocol, partial(_offered, route)
    stream = Feature("stream", "streaming", lambda spec, _: replace(spec, stream=True), Effect.NONE, is_ordinary=True)
    # A short stream may be empty only because the server drops the reasoning from it.
    if protocol.streams and route.streamed_baseline().ran_the_model:
        yield stream
        if route.accepted(Option.USAGE):
            yield from offered(Option.USAGE, True, "stream-usage", "`include_usage`", Effect.NONE, parent=stream)
        # Only disconnecting bounds such a request, which is too late behind a gateway that holds the stream back.
        if "gateway.buffering" not in route.found:
            traits: dict[str, Any] = {
                "slot": "limit",
                "parent": stream,
                "is_ordinary": True,
                "if_refused": "warning",
            }
            yield from offered(Option.NO_LIMIT, True, "no-limit", "no token limit in a stream", Effect.NONE, **traits)
    if "parameter.max-completion-tokens" not in route.found:
        name, words = "max-completion-tokens", "`max_completion_tokens`"
        yield from offered(Option.MAX_COMPLETION_TOKENS, True, name, words, Effect.NONE, slot="limit")
    yield from _sampling(route)
    yield from offered(Option.LOGPROBS, 2, "logprobs", "`logprobs`", Effect.NONE)
    yield from _stops(route)
    reasoning: dict[str, Any] = {"effect": Effect.PROMPT, "kind": "reasoning", "slot": "reasoning"}
    yield from offered(Option.REASONING, "low", "reasoning-on", "a request to reason", **reasoning)
    yield from offered(Option.REASONING, "none", "reasoning-off", "a request not to reason", **reasoning)
    yield from offered(Option.THINKING, False, "thinking-off", "`enable_thinking: false`", **reasoning)
    tools = list(tool_features(route))
    yield from tools
    yield from _formats(route)
    yield Feature("non-ascii", "non-ASCII text", _before_the_prompt(_NON_ASCII), Effect.PROMPT, tokens=12)
    yield from _long_prompt(route)
    if protocol.takes_messages:
        yield from _image(route)
        yield from _previous_response(route)
        yield from turns.features_of(protocol, tools[0] if tools else None)


def _sampling(route: ModelRoute) -> Iterator[Feature]:
    offered = partial(_offered, route)
    if route.accepted(Option.TEMPERATURE):
        traits: dict[str, Any] = {"kind": "sampling", "slot": "temperature", "hides": Hides.AGREEMENT}
        warm = _setting({Option.TEMPERATURE: 0.7})
        yield (sampled := Feature("temperature", "a temperature above 0", warm, Effect.DECODING, **traits))
        yield Feature("default-sampling", "no temperature", _without_temperature, Effect.DECODING, **traits)
        # vLLM refuses several greedy choices.
        yield from offered(Option.CHOICES, 2, "choices", "`n: 2`", Effect.DECODING, parent=sampled)
    yield from offered(Option.SEED, 7, "seed", "`seed`", Effect.NONE)
    yield from offered(Option.TOP_P, 0.9, "top-p", "`top_p`", Effect.NONE)
    yield from offered(Option.TOP_K, 20, "top-k", "`top_k`", Effect.NONE, kind="top-k", slot="top-k")
    yield from offered(Option.TOP_K, -1, "top-k-off", "`top_k: -1`", Effect.NONE, kind="top-k", slot="top-k")
    yield from offered(Option.PENALTIES, 0.1, "penalties", "presence and frequency penalties", Effect.DECODING)


def _without_temperature(spec: RequestSpec, _: Wording) -> RequestSpec:
    return replace(spec, options={key: value for key, value in spec.options.items() if key is not Option.TEMPERATURE})


def _stops(route: ModelRoute) -> Iterator[Feature]:
    if Option.STOP not in route.protocol.options:
        return
    yield (stop := Feature("stop", "`stop`", _stop_that_never_matches, Effect.NONE))
    words = "a `stop` string that matches"
    yield Feature("stop-match", words, _stop_at_the_answer, Effect.DECODING, parent=stop, hides=Hides.ALL_CONTENT)
    if route.protocol.takes_one_stop:
        yield Feature("stop-string", "`stop` as one string", _one_stop, Effect.NONE, parent=stop)


def _stop_that_never_matches(spec: RequestSpec, wording: Wording) -> RequestSpec:
    """It begins like the answer's end, so the server must hold that text back, and then release it."""
    assert wording.question
    start = wording.answer.lower().rfind(wording.question.answer.lower())
    return spec.with_options({Option.STOP: [wording.answer[start : start + 20] + "<never>"]})


def _stop_at_the_answer(spec: RequestSpec, wording: Wording) -> RequestSpec:
    assert wording.question
    return spec.with_options({Option.STOP: [*spec.options[Option.STOP], wording.question.answer[1:-1]]})


def _one_stop(spec: RequestSpec, _: Wording) -> RequestSpec:
    return spec.with_options({Option.STOP: spec.options[Option.STOP][-1]})


def _formats(route: ModelRoute) -> Iterator[Feature]:
    def asking(option: Option, value: Any) -> Change:
        # Some servers refuse the format unless the prompt has the word.
        return lambda spec, _: replace(spec.with_options({option: value}), prompt=f"{spec.prompt} Use JSON.")

    for option, value, name, words in (
        (Option.JSON_SCHEMA, COLOUR_SCHEMA, "json-schema", "a JSON schema"),
        (Option.JSON_OBJECT, True, "json-object", "JSON mode"),
    ):
        if option in route.protocol.options:
            yield Feature(name, words, asking(option, value), Effect.PROMPT, "response-format", "format", tokens=4)


def tool_features(route: ModelRoute) -> Iterator[Feature]:
    """The first is the parent of the others. The last tool of a request is always the one that may be called."""
    if Option.TOOLS not in route.protocol.options:
        return
    offer = _setting({Option.TOOLS: (WEATHER,)})
    yield (tools := Feature("tools", "tools", offer, Effect.PROMPT, slot="tools", tokens=180, is_ordinary=True))
    of_tools: dict[str, Any] = {"effect": Effect.PROMPT, "parent": tools}
    schema: dict[str, Any] = {"kind": "tool-schema", "slot": "tool-schema", **of_tools}
    needed = {"is_ordinary": True, "if_refused": "error", "is_a_detail": True, **schema}
    from_a_model = _setting({Option.TOOLS: (WEATHER_FROM_A_MODEL,)})
    yield Feature("pydantic-schema", "a tool schema from pydantic", from_a_model, tokens=70, **needed)
    strict = replace(WEATHER, schema={**(WEATHER.schema or {}), "additionalProperties": False}, strict=True)
    yield Feature("strict-tool", "a `strict` tool", _setting({Option.TOOLS: (strict,)}), **needed)
    if not route.has_small_context:
        many: dict[str, Any] = {"size": Size(1, MANY_TOOLS, "tools"), "tokens": 45 * MANY_TOOLS}
        yield Feature(
            "many-tools", "many tools", _many_tools, is_ordinary=True, if_refused="warning", **many, **of_tools
        )
    choice: dict[str, Any] = {"kind": "tool-choice", "slot": "tool-choice", "hides": Hides.THE_ANSWER, **of_tools}
    yield Feature("tool-call", "a prompt that calls for a tool", _inviting_a_call, **choice)
    for value, words in (("required", "`tool_choice` required"), ("named", "`tool_choice` naming a tool")):
        yield from _offered(route, Option.TOOL_CHOICE, value, f"tool-choice-{value}", words, **choice)
    choice["hides"] = Hides.NOTHING
    yield from _offered(route, Option.TOOL_CHOICE, "none", "tool-choice-none", "`tool_choice` none", **choice)
    yield from _offered(route, Option.PARALLEL_CALLS, False, "one-call", "parallel calls switched off", **of_tools)


def _many_tools(spec: RequestSpec, wording: Wording) -> RequestSpec:
    others = plain_tools(wording.sizes.get("many-tools", MANY_TOOLS) - 1)
    return spec.with_options({Option.TOOLS: (*others, *spec.options[Option.TOOLS])})


def _inviting_a_call(spec: RequestSpec, wording: Wording) -> RequestSpec:
    return replace(spec.with_options({Option.TOOL_CHOICE: "auto"}), prompt=ASK_WEATHER[wording.number])


def _long_prompt(route: ModelRoute) -> Iterator[Feature]:
    if route.has_small_context or not (tokens := next(filter(partial(_can_take, route), _LONG_TOKENS), 0)):
        return
    size = Size(0, round(tokens / MOST_TOKENS_PER_WORD * 1.15), "words")

    def lengthen(spec: RequestSpec, wording: Wording) -> RequestSpec:
        return _before_the_prompt(filler(wording.sizes.get("long-prompt", size.usual)))(spec, wording)

    yield Feature("long-prompt", "a long prompt", lengthen, Effect.PROMPT, tokens=tokens, size=size)


def _can_take(route: ModelRoute, tokens: int) -> bool:
    """Whether prompts this long fit the context, the budgets and our patience. The shortest is never too slow."""
    limit, settings, budget = route.probed.limit, route.session.settings, route.session.sender.tokens
    if (limit and 2 * tokens > limit.for_prompt) or _LONG_PROMPTS * tokens > settings.prompt_budget:
        return False
    if limit is None and not _has_taken_half_of(route, tokens):
        return False
    if tokens == _LONG_TOKENS[-1]:
        return True
    timed = (each for each in route.answers() if not each.reply.cached_tokens)
    token_s = min((each.exchange.elapsed_s / (each.reply.prompt_tokens or 1) for each in timed), default=0)
    is_affordable = budget is None or budget.affords(_LONG_PROMPTS * tokens)
    return route.is_primary and is_affordable and not settings.skips_context and token_s * tokens <= _LONGEST_PREFILL_S


def _has_taken_half_of(route: ModelRoute, tokens: int) -> bool:
    """A prompt many times the context has frozen real servers, so an unknown context is neared by doubling."""
    answered = (each for peer in route.probed.routes for each in peer.answers())
    return any(2 * (each.reply.prompt_tokens or 0) >= tokens for each in answered)


def _image(route: ModelRoute) -> Iterator[Feature]:
    """An image that the route was seen to take."""
    seen = (each for each in route.answers() if each.attempt.spec and each.attempt.spec.images)
    if (taken := next(seen, None)) and taken.attempt.spec and not route.has_small_context:
        images, tokens = taken.attempt.spec.images[:1], taken.reply.prompt_tokens or 0
        yield Feature("image", "an image", lambda spec, _: replace(spec, images=images), Effect.PROMPT, tokens=tokens)


def _previous_response(route: ModelRoute) -> Iterator[Feature]:
    if Option.PREVIOUS_RESPONSE in route.protocol.options and (stored := response_id(stored_statement(route))):
        name, words = "previous-response", "`previous_response_id`"
        yield from _offered(route, Option.PREVIOUS_RESPONSE, stored, name, words, Effect.PROMPT, tokens=30)


def _pooling(route: ModelRoute) -> Iterator[Feature]:
    offered, limit, embeds = partial(_offered, route), route.probed.limit, route.protocol.task is Task.EMBED
    others = tuple(answer for _, answer in QUESTIONS_AND_ANSWERS[2:])
    # Without a published limit, the long text still fits the smallest context that such models have.
    words = int((min(400, limit.for_prompt // 2) if limit else 96) / MOST_TOKENS_PER_WORD) - 10

    def appending(*texts: str) -> Change:
        return lambda spec, _: replace(spec, texts=(*spec.texts, *texts))

    yield Feature("non-ascii", "non-ASCII text", _before_the_prompt(_NON_ASCII), Effect.PROMPT)
    if field := route.protocol.token_ids_field:
        ids = _adding({field: [list(range(1000, 1012))]})
        yield Feature("token-ids", "token ids in place of text", ids, Effect.PROMPT, slot="input")
    if route.protocol.takes_batches:
        yield (
            batch := Feature("batch", "several texts", appending(*others), Effect.NONE, slot="input", is_ordinary=True)
        )
        in_a_batch: dict[str, Any] = {"effect": Effect.NONE, "parent": batch, "is_ordinary": True}
        yield Feature("long-text", "a long text among short ones", appending(filler(max(words, 1))), **in_a_batch)
        yield Feature("equal-texts", "the same text twice", appending(others[0]), **in_a_batch)
    if embeds and route.baseline and route.baseline.reply.vectors:
        half = max(len(route.baseline.reply.vectors[0]) // 2, 1)
        yield from offered(Option.DIMENSIONS, half, "dimensions", "`dimensions`", Effect.DECODING)
    yield from offered(Option.BASE64, True, "base64", "base64 vectors", Effect.NONE, slot="encoding")
    yield from offered(Option.TOP_N, 2, "top-n", "`top_n`", Effect.NONE)


_IDLE_FIELDS = {
    "null-fields": ("optional fields set to null", ""),
    "user-id": ("a user's id", ""),
    "empty-tools": ("an empty list of tools", "tools"),
    "logit-bias": ("`logit_bias`", ""),
    "engine-sampling": ("`min_p` with `repetition_penalty`", ""),
    "not-stored": ("`store: false`", ""),
    "float-format": ("`encoding_format: float`", "encoding"),
    "return-documents": ("a request for the documents' text", ""),
}
"""The words and the slot for each group of a protocol's `idle_fields`."""


def _idle_fields(route: ModelRoute) -> Iterator[Feature]:
    def where_unset(fields: Mapping[str, Any]) -> Change:
        def change(spec: RequestSpec, wording: Wording) -> RequestSpec:
            body = route.protocol.valid_body(route.model, spec)
            return _adding({name: value for name, value in fields.items() if name not in body})(spec, wording)

        return change

    for name, fields in route.protocol.idle_fields.items():
        words, slot = _IDLE_FIELDS[name]
        yield Feature(name, words, where_unset(fields), Effect.NONE, slot=slot)


def adapters_of(route: ModelRoute) -> list[str]:
    """The model's adapters, unless the user has named the models to probe and these are not among them."""
    named = route.session.target.models
    listed = (each.model.name for each in route.session.server.models if each.base_model == route.model.name)
    return [name for name in listed if not named or name in named][:_MOST_ADAPTERS]


def _adapters(route: ModelRoute) -> Iterator[Feature]:
    """An adapter that is probed as a model has rows of its own. Others join those of their base model's first route."""
    probed = {each.listed.model.name for each in route.probed.target_models}
    for name in adapters_of(route) if route.is_primary and route.protocol.names_model else ():
        if name not in probed:
            traits: dict[str, Any] = {"kind": "adapter", "slot": "adapter", "hides": Hides.ALL_CONTENT}
            yield Feature(f"adapter:{name}", f"the adapter {name}", _adding({"model": name}), Effect.PROMPT, **traits)
