"""Whether a parameter that is accepted is also honoured. Refusing one is honest, and passes."""

import math
from collections.abc import Iterator
from dataclasses import replace

from infercheck.probe.cases.ignored_parameters import blame_cache, exceeds_max_tokens, max_tokens_fault
from infercheck.probe.cases.structured_output import endless_white_space, has_the_format, short_json
from infercheck.probe.cases.tool_definitions import WEATHER
from infercheck.probe.cases.valid_requests import (
    GREEDY_TOKENS,
    LONG_ANSWER_PROMPTS,
    answer_unless_declined,
    any_tool_call,
    forbidden_tool_call,
    forced_tool_call,
    greedy,
    ordinary_requests,
    two_choices,
)
from infercheck.probe.check import Diagnosis, Fault, Phase, check, does, offers
from infercheck.probe.client.ask import ask, had_no_room_to_answer, room_to_reason
from infercheck.probe.client.observation import (
    Declined,
    Inconclusive,
    Observation,
    answer_or_inconclusive,
    max_tokens_of,
    options_of,
    quoted,
    reached_max_tokens,
    require_not_declined,
)
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import VLLM_AUTO_TOOL_CHOICE, Hint
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import Finish
from infercheck.protocols.core.request_spec import Option
from infercheck.results.probe import Severity

HONOUR_OR_REFUSE = "Honour the parameter, or refuse it with a 400. Check that no gateway drops it on the way."

# Elsewhere the parameter is a late addition that common clients do not send, so ignoring it is a warning.
_COMMONLY_ASKED_FOR_LOGPROBS = ("openai-chat", "openai-completions")


@check(
    "parameter.max-tokens",
    "error",
    "`max_tokens` is ignored",
    why="Cost and latency have no bound, and one request can hold a slot until the context is full.",
    fix=HONOUR_OR_REFUSE,
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda route: does(Task.GENERATE)(route) and route.protocol.max_tokens_field is not None,
    harm="conformance",
)
def max_tokens(route: ModelRoute) -> Iterator[Fault]:
    is_renamed = route.model.dialect.max_tokens_name == "max_completion_tokens"
    if (
        is_renamed
        and offers(Option.MAX_COMPLETION_TOKENS)(route)
        and max_completion_tokens.id in route.session.settings.check_ids
    ):
        raise Declined("the server refuses `max_tokens`")
    sent = [each for each in ordinary_requests(route) if Option.MAX_COMPLETION_TOKENS not in options_of(each)]
    answered = [each for each in sent if each.answered and each.attempt.spec and not each.declines]
    exceeded = [(each, excess) for each in answered if (excess := exceeds_max_tokens(each))]
    if exceeded and not route.protocol.reports_usage:
        raise Inconclusive("max_tokens had no effect, but on this route each model names its own parameters")
    for streamed in (False, True):
        # The largest limit that was exceeded tells the most: a raised minimum cannot explain a large one.
        if alike := [pair for pair in exceeded if pair[0].streamed == streamed]:
            written = [pair for pair in alike if not pair[0].attempt.is_generated]
            yield max_tokens_fault(route, *max(written or alike, key=lambda pair: max_tokens_of(pair[0])))
    if not any(map(reached_max_tokens, answered)):
        raise Inconclusive("no answer was long enough to reach max_tokens")


@check(
    "parameter.max-completion-tokens",
    "error",
    "`max_completion_tokens` is ignored",
    why="Current OpenAI clients send the limit under this name only, so their requests have no limit at all.",
    fix=HONOUR_OR_REFUSE,
    applies=offers(Option.MAX_COMPLETION_TOKENS),
    harm="conformance",
    hints=[Hint("ollama", "Ollama reads only `max_tokens`; send the limit under that name.")],
)
def max_completion_tokens(route: ModelRoute) -> Iterator[Fault]:
    # Streamed, so that we can disconnect if nothing limits it.
    options = {Option.MAX_COMPLETION_TOKENS: True, **route.accepted(Option.USAGE)}
    spec = route.small(3, prompt=LONG_ANSWER_PROMPTS[0], stream=True, options=options)
    observation = route.send("max_completion_tokens 3", spec)
    require_not_declined(observation)
    if observation.answered and (excess := exceeds_max_tokens(observation)):
        yield max_tokens_fault(route, observation, excess)
    elif answer_unless_declined(observation).finish is not Finish.LENGTH and not reached_max_tokens(observation):
        raise Inconclusive("the answer ended before it reached the limit")


def _stopped(route: ModelRoute, stream: bool) -> tuple[Observation, str]:
    """Asks again with a stop string cut from the model's own answer, across words so that it spans tokens."""
    text = answer_or_inconclusive(greedy(route)).text.removeprefix(LONG_ANSWER_PROMPTS[0])
    words = text.split(" ")
    spans = (" ".join(words[start : start + 3])[:-1] for start in range(1, len(words) - 4))
    stop = next((span for span in spans if len(span) > 6 and span == span.strip() and text.find(span) > 1), None)
    if stop is None:
        raise Inconclusive("the model's answer is too short to choose a stop string from")
    options = {Option.STOP: [stop]}
    spec = route.small(GREEDY_TOKENS, prompt=LONG_ANSWER_PROMPTS[0], stream=stream, options=options)
    return ask(route, "a stop string", spec), stop


@check(
    "parameter.stop",
    "error",
    "A stop string is ignored",
    why="Agents and templates rely on it to end a turn; without it the model goes on to write the user's next turn.",
    fix="Match stop strings on the decoded text, across token boundaries.",
    applies=offers(Option.STOP),
    harm="conformance",
)
def stop_string(route: ModelRoute) -> Iterator[Fault]:
    tried = route.each(lambda stream: _stopped(route, stream), (False, True))
    for observation, stop in tried:
        require_not_declined(observation)
        # Some servers end with the token that completes the stop string, which is a leak but still a stop.
        if observation.answered and len(observation.reply.text.partition(stop)[2].split()) > 1:
            yield Fault(observation, f"an end before {quoted(stop)}", quoted(observation.reply.text, 120), cause="")
    for observation, stop in tried:
        if stop not in answer_unless_declined(observation).text and reached_max_tokens(observation):
            raise Inconclusive("the model did not write the stop string again")


@check(
    "parameter.stop-leak",
    "warning",
    "A stop string, or its start, is left in the answer",
    why="Users see half a marker, and streamed answers differ from unstreamed ones.",
    fix="Hold back text that may be the start of a stop string until it is known not to be.",
    applies=lambda route: offers(Option.STOP)(route) and not route.protocol.keeps_stop_string,
    harm="conformance",
)
def stop_leak(route: ModelRoute) -> Iterator[Fault]:
    for stream in (False, True):
        observation, stop = _stopped(route, stream)
        text = answer_unless_declined(observation).text.strip()
        before = greedy(route).reply.text.partition(stop)[0].strip()
        extra = text.removeprefix(before).strip()
        leaked = stop.startswith(extra) or (extra.startswith(stop) and len(extra.removeprefix(stop).split()) <= 1)
        if text.startswith(before) and extra and leaked and observation.reply.finish is Finish.STOP:
            yield Fault(observation, f"nothing of {quoted(stop)}", f"the answer ends with {quoted(extra)}", cause="")


_UNFINISHED_CHOICE = Diagnosis(
    "With `n`, a choice has no finish reason",
    "A client cannot tell whether that answer is whole or was cut off.",
    "End each choice with its own finish reason. A gateway may pass on only the first.",
)


@check(
    "parameter.choices",
    "error",
    "`n` is ignored",
    why="Code that votes among several answers gets one, or fails on the second.",
    fix=HONOUR_OR_REFUSE,
    applies=offers(Option.CHOICES),
    harm="conformance",
    hints=[Hint("ollama", "Ollama writes one choice whatever `n` is; send one request for each answer.")],
)
def choices(route: ModelRoute) -> Iterator[Fault]:
    observation = two_choices(route)
    reply = answer_unless_declined(observation)
    if (indexes := sorted(reply.finishes)) == [0, 1]:
        return
    if list(reply.other_choices) == [1]:
        observed = f"a finish reason only for the choices {indexes}"
        yield Fault(observation, "one for each choice", observed, severity="warning", diagnosis=_UNFINISHED_CHOICE)
    else:
        fault = Fault(observation, "the choices 0 and 1", f"only the choices {indexes}")
        yield blame_cache(route, fault, lambda fresh: fresh.reply.choices == 2)


@check(
    "parameter.logprobs",
    "error",
    "A request for log probabilities is ignored",
    why="Evaluation and classification code fails on the missing values.",
    fix=HONOUR_OR_REFUSE,
    applies=offers(Option.LOGPROBS),
    harm="conformance",
)
def logprobs(route: ModelRoute) -> Iterator[Fault]:
    # Sent first without the parameter, so that a response cache that ignores it shows.
    spec = route.small(3 + (room_to_reason(route) or 0))
    route.send(f"max_tokens {spec.max_tokens}", spec)
    observation = route.send("logprobs with 2 alternatives", replace(spec, options={Option.LOGPROBS: 2}))
    reply = answer_unless_declined(observation)
    if not reply.logprob_counts:
        require_not_declined(observation)
    if not reply.text:
        raise Inconclusive("the model wrote no text")
    if not reply.logprob_counts:
        is_common = route.protocol.name in _COMMONLY_ASKED_FOR_LOGPROBS
        severity: Severity | None = None if is_common else "warning"
        fault = Fault(observation, "log probabilities for each token", "none", severity=severity)
        yield blame_cache(route, fault, lambda fresh: bool(fresh.reply.logprob_counts))
    elif max(reply.logprob_counts) < 2:
        yield Fault(observation, "2 alternatives for each token", "fewer", severity="warning")


def _format_faults(route: ModelRoute, option: Option, expected: str) -> Iterator[Fault]:
    observation = short_json(route, option)
    text = answer_unless_declined(observation).text.strip()
    if not has_the_format(observation, option):
        require_not_declined(observation)
    if fault := endless_white_space(route, option):
        yield fault
    elif not text or had_no_room_to_answer(observation):
        raise Inconclusive("the model wrote no answer within max_tokens")
    elif not has_the_format(observation, option):
        yield Fault(observation, expected, quoted(text), cause="")


@check(
    "parameter.json-object",
    "error",
    "JSON mode is ignored, or gives no JSON",
    why="Callers parse the answer without checking it, and fail on prose.",
    fix="Enable constrained decoding, or refuse the format with a 400.",
    applies=offers(Option.JSON_OBJECT),
    fixer="configuration",
    harm="conformance",
    hints=[
        Hint(
            "ollama",
            "Ollama's /v1/responses ignores `json_object`; send a JSON schema instead, or use /v1/chat/completions.",
            protocols=("openai-responses",),
            fixer="makers",
        ),
        Hint(
            "llama.cpp",
            "Send a JSON schema to /v1/chat/completions instead, which llama-server turns into a grammar.",
            fixer="makers",
        ),
    ],
)
def json_object(route: ModelRoute) -> Iterator[Fault]:
    return _format_faults(route, Option.JSON_OBJECT, "a JSON object")


@check(
    "parameter.json-schema",
    "error",
    "A JSON schema is ignored, or gives no JSON",
    why="Callers rely on the schema instead of validating, and pass bad data on.",
    fix="Enable constrained decoding, or refuse the format with a 400.",
    applies=offers(Option.JSON_SCHEMA),
    fixer="configuration",
    harm="conformance",
    hints=[
        Hint(
            "llama.cpp",
            "Send the schema to /v1/chat/completions as `response_format`, or to /completion as `json_schema`.",
            protocols=("openai-responses", "anthropic-messages"),
            fixer="makers",
        )
    ],
)
def json_schema(route: ModelRoute) -> Iterator[Fault]:
    return _format_faults(route, Option.JSON_SCHEMA, "JSON that fits the schema")


_ONE_TOOL_REQUIRED = 'Clients should offer one tool with "tool_choice": "required" instead of naming it.'
_CHOICE_NOT_ENFORCED = Diagnosis(
    "`tool_choice` is ignored",
    "An agent gets prose where it must have a call, or runs a tool that it had ruled out.",
    "The model's calls are parsed, so tools are set up rightly, but this route does not enforce the choice for this "
    "model. Have clients ask for the call in the prompt or use a JSON schema, and send no tools to rule calls out.",
    fixer="makers",
    hints=[Hint("llama.cpp", _ONE_TOOL_REQUIRED)],
)


@check(
    "parameter.tool-choice",
    "error",
    _CHOICE_NOT_ENFORCED.title,
    why=_CHOICE_NOT_ENFORCED.why,
    fix="Enforce the choice, or refuse it with a 400.",
    applies=offers(Option.TOOL_CHOICE),
    fixer="configuration",
    harm="conformance",
    hints=[
        VLLM_AUTO_TOOL_CHOICE,
        Hint(
            "llama.cpp",
            "Use a chat template that supports tools (--chat-template-file), and do not pass --no-jinja. "
            + _ONE_TOOL_REQUIRED,
        ),
    ],
)
def tool_choice(route: ModelRoute) -> Iterator[Fault]:
    parses_calls = bool(any_tool_call(route).reply.tool_calls)
    diagnosis = _CHOICE_NOT_ENFORCED if parses_calls else None
    # Ruling out a call proves nothing on a model that makes none anyway.
    if parses_calls:
        forbidden = forbidden_tool_call(route)
        if forbidden.reply.tool_calls:
            yield Fault(forbidden, "no tool call", "a tool call", cause="", diagnosis=diagnosis)
    forced = forced_tool_call(route)
    reply, expected = answer_unless_declined(forced), f"a call of {WEATHER.name}"
    if reply.tool_calls:
        return
    require_not_declined(forced)
    if not reached_max_tokens(forced):
        yield Fault(forced, expected, f"no call, but {quoted(reply.text)}", cause="", diagnosis=diagnosis)
    elif reply.text.lstrip()[:1].isalpha() and not reply.reasoning:
        # Some servers let the model say a few words first, so a call might still have come.
        observed = f"no call within max_tokens, but {quoted(reply.text)}"
        yield Fault(forced, expected, observed, "", "warning", diagnosis=diagnosis)
    else:
        raise Inconclusive("the answer reached max_tokens before any tool call")


@check(
    "parameter.base64",
    "error",
    "`encoding_format: base64` is ignored or wrong",
    why="OpenAI's clients ask for it by default, and some decode whatever comes into a shorter, meaningless vector.",
    fix="Send the vector as base64 of little-endian 32-bit floats, or refuse the format with a 400.",
    applies=offers(Option.BASE64),
    harm="conformance",
    hints=[Hint("litellm", "Turn drop_params off, or have clients ask for floats.", fixer="gateway")],
)
def base64_vectors(route: ModelRoute) -> Iterator[Fault]:
    assert route.baseline
    observation = route.send("base64 vectors", route.small(options={Option.BASE64: True}))
    plain = route.baseline.reply.vectors[0]
    if not answer_unless_declined(observation).base64:
        yield Fault(observation, "a base64 string", "a list of numbers")
    elif len(vector := observation.reply.vectors[0]) != len(plain):
        yield Fault(observation, f"{len(plain)} values, as with floats", f"{len(vector)} values")
    elif not math.dist(vector, plain) <= 0.1 * math.hypot(*plain):
        yield Fault(observation, "the same values as with floats", "other values")


@check(
    "parameter.dimensions",
    "error",
    "`dimensions` is ignored",
    why="The vectors do not fit the index that was made for the size asked.",
    fix=HONOUR_OR_REFUSE,
    applies=offers(Option.DIMENSIONS),
    harm="conformance",
)
def dimensions(route: ModelRoute) -> Iterator[Fault]:
    assert route.baseline
    half = max(len(route.baseline.reply.vectors[0]) // 2, 1)
    observation = route.send("half the dimensions", route.small(options={Option.DIMENSIONS: half}))
    if (size := len(answer_unless_declined(observation).vectors[0])) != half:
        yield Fault(observation, f"{half} values", f"{size} values")


@check(
    "parameter.top-n",
    "error",
    "`top_n` is ignored",
    why="Callers put every result into the next prompt, the irrelevant ones included.",
    fix=HONOUR_OR_REFUSE,
    applies=offers(Option.TOP_N),
    harm="conformance",
)
def top_n(route: ModelRoute) -> Iterator[Fault]:
    observation = route.send("top_n 2", route.small(options={Option.TOP_N: 2}))
    if (count := len(answer_unless_declined(observation).scores)) != 2:
        yield Fault(observation, "2 results", f"{count} results")
