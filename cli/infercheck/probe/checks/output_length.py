"""Whether answers stay right when the prompt is long or cached, and when the answer itself is long."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from infercheck.answers.defects import Defect, DefectKind
from infercheck.answers.degenerate import find_degeneration
from infercheck.answers.questions import KnownQuestion, fact_question, marker_question
from infercheck.probe.cases.answer_paths import Repeat, broken_now, repeats, require_plain_path_works
from infercheck.probe.cases.filler import MOST_TOKENS_PER_WORD, filler
from infercheck.probe.cases.known_answers import (
    CHAT_TOKENS,
    Answer,
    ask_again,
    generates_first,
    modes,
    require_judged,
    right_answers,
    spec_for,
)
from infercheck.probe.cases.valid_requests import LONG_ANSWER_PROMPTS, answer_unless_declined
from infercheck.probe.check import Fault, Note, Phase, check
from infercheck.probe.client.observation import Inconclusive, Observation, written
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import PLAIN_ENGINE, Hint
from infercheck.protocols.core.request_spec import Option, RequestSpec

# Each step is four times the last, which puts them just past 512, 2k, 8k, 32k and 128k tokens. Engines change their
# ways at those sizes: micro-batches, chunked prefill, sliding windows and RoPE scaling.
_FIRST_LENGTH = 600
_STEP = 4
_LONGEST_WITHOUT_A_LIMIT = 40_000
_SHORTEST = 100
_MOST_SENT_AHEAD = 10_000
# Attention makes a long prompt cost more for each token than a short one.
_SLOWDOWN = 1.5
# Cache blocks range from 16 tokens to about 2,000 on hybrid models. The longer prompt is for servers that are fast.
_CACHED_WORDS = (200, 2400)
_MOST_CACHING_S = 3.0
_LONG_ANSWER_TOKENS, _FEWEST_LONG_ANSWER_TOKENS = 600, 300
_LONG_ANSWER_S = 10.0
_ENDING = 300


def _longest_prompt(route: ModelRoute, good: Answer) -> int:
    limit = route.probed.limit
    if limit is None:
        return _LONGEST_WITHOUT_A_LIMIT
    template_tokens = good.observation.reply.prompt_tokens or 64
    return min(limit.for_prompt, limit.tokens - max(good.spec.max_tokens, CHAT_TOKENS)) * 9 // 10 - template_tokens


def _ask_long(route: ModelRoute, question: KnownQuestion, spec: RequestSpec, tokens: int, prefill_s: float) -> Answer:
    route.require_prompt_budget(tokens)
    if route.protocol.takes_messages:
        spec = replace(spec, max_tokens=max(spec.max_tokens, CHAT_TOKENS))
    attempt = route.attempt(f"an easy question in a prompt of about {tokens:,} tokens", spec)
    attempt = replace(attempt, timeout_s=route.deadline_s(spec.max_tokens) + 4 * prefill_s, repeatable=False)
    answer = require_judged(Answer(question, route.call(attempt), route.protocol.takes_messages))
    if 0 < (answer.observation.reply.prompt_tokens or 0) < len(spec.prompt.split()) * 0.9:
        raise Inconclusive(f"the server cut a prompt of about {tokens:,} tokens")
    return answer


class _Step(NamedTuple):
    answer: Answer
    prose: str
    tokens: int
    prefill_s: float


def _ever_longer(route: ModelRoute, good: Answer, most_tokens: float = math.inf) -> Iterator[_Step]:
    """Each prompt is sized, and given its time, by how the one before it went."""
    timeout_s, longest = route.session.server.endpoint.timeout_s, _longest_prompt(route, good)
    tokens, reached, plain_s = min(_FIRST_LENGTH, longest), 0, good.observation.exchange.elapsed_s
    tokens_per_word, prefill_s = MOST_TOKENS_PER_WORD, timeout_s / 2
    if tokens < _SHORTEST:
        raise Inconclusive("the context is too short for a long prompt")
    while 1.2 * reached < tokens <= most_tokens:
        marker, prose = marker_question(tokens), filler(int(tokens / tokens_per_word), seed=tokens)
        ask = partial(_ask_long, route, marker, spec_for(route, marker, between=prose), tokens, prefill_s)
        answer = route.once(("a long prompt", prose), ask)
        yield _Step(answer, prose, tokens, prefill_s)
        counted = answer.observation.reply.prompt_tokens or 0
        if 1 <= counted / len(prose.split()) <= 2:
            tokens_per_word = counted / len(prose.split())
        elapsed_s = answer.observation.exchange.elapsed_s
        token_s = _SLOWDOWN * max(elapsed_s - plain_s, elapsed_s / _STEP) / tokens
        reached, tokens = tokens, min(_STEP * tokens, longest, int(timeout_s / token_s))
        prefill_s = token_s * tokens


def _ask_well_within_the_limit(route: ModelRoute) -> None:
    if limit := route.probed.limit:
        list(_ever_longer(route, next(right_answers(route)), min(limit.for_prompt // 3, _MOST_SENT_AHEAD)))


@check(
    "output.long-prompt",
    "error",
    "Answers break when the prompt is long",
    why="The server takes prompts that it cannot handle, so documents and long chats get garbage with no error.",
    fix="Check the RoPE scaling and sliding window against the model's config.json, then try without KV cache "
    "quantization and chunked prefill. Until it is fixed, lower the context limit to a length that works.",
    phase=Phase.CONTEXT_LIMIT,
    applies=generates_first,
    ahead=_ask_well_within_the_limit,
    fixer="configuration",
    harm="wrong-answer",
    hints=[
        Hint(
            "llama.cpp",
            f"Remove any --rope-* flag, and try {PLAIN_ENGINE['llama.cpp']}. Keep the context of one slot "
            "(--ctx-size divided by --parallel) within what the model was trained on.",
        ),
        Hint(
            "vllm",
            "Check the RoPE scaling in config.json and --hf-overrides, and unset VLLM_ALLOW_LONG_MAX_MODEL_LEN. "
            "Then try --kv-cache-dtype auto and --no-enable-chunked-prefill. Meanwhile, lower --max-model-len.",
        ),
        Hint(
            "sglang",
            "Check the RoPE scaling in config.json, then try --chunked-prefill-size -1 and --kv-cache-dtype auto. "
            "Meanwhile, lower --context-length.",
        ),
        Hint("ollama", f"Try {PLAIN_ENGINE['ollama']}. Meanwhile, lower OLLAMA_CONTEXT_LENGTH."),
    ],
)
def long_prompt(route: ModelRoute) -> Iterator[Fault | Note]:
    good = next(right_answers(route))
    longest, reached, recalled_at, forgetful = _longest_prompt(route, good), 0, 0, None
    try:
        for answer, prose, tokens, prefill_s in _ever_longer(route, good):
            if answer.damage(good) and (
                count := _damaged_facts(route, good, answer.question, prose, tokens, prefill_s)
            ):
                require_plain_path_works(route)
                sound = f"up to about {reached:,} tokens" if reached else "in a short prompt"
                observed = f"the reply {Repeat(good, answer).detail}; {count + 1} questions broke, and none {sound}"
                yield answer.fault(observed, good)
                return
            if answer.is_right:
                recalled_at, forgetful = tokens, None
            elif recalled_at == reached > 0 and not answer.declines:
                forgetful = _forgotten(route, answer, prose, tokens, prefill_s)
            reached = tokens
    except Inconclusive as reason:
        if not reached:
            raise
        yield Note(str(reason))
    if forgetful:
        observed = f"the model recalls the start of a prompt of about {recalled_at:,} tokens, but not of a longer one"
        yield forgetful.fault(f"{observed}; a small model may simply be unable to", good, "warning")
    if route.probed.limit and longest > 2 * reached:
        yield Note(f"prompts were tried up to about {reached:,} tokens; raise --timeout or --prompt-budget for more")


def _damaged_facts(
    route: ModelRoute, good: Answer, marker: KnownQuestion, prose: str, tokens: int, prefill_s: float
) -> int:
    """Asks for facts after the same text, which needs no recall and lets the prefix cache save the time.

    Returns how many were damaged, or 0 if the model can still answer at this length.
    """
    for number in range(2):
        fact = fact_question(number)
        spec = spec_for(route, fact, before=f"{marker.statement} {prose}")
        if not _ask_long(route, fact, spec, tokens, prefill_s).damage(good):
            return 0
    return 2


def _forgotten(route: ModelRoute, missed: Answer, prose: str, tokens: int, prefill_s: float) -> Answer | None:
    other = marker_question(tokens + 1)
    answer = _ask_long(route, other, spec_for(route, other, between=prose), tokens, prefill_s)
    return None if answer.is_right else missed


@check(
    "output.prefix-cache",
    "error",
    "Answers break when the prompt is in the prefix cache",
    why="The first request works. Those that share its system prompt or history get garbage, or an earlier answer.",
    fix="Turn prefix caching off to confirm it, then upgrade the server. Hybrid and sliding-window models, KV "
    "offloading and gateways with a semantic cache are the usual causes.",
    phase=Phase.ANSWERS,
    applies=generates_first,
    fixer="configuration",
    harm="wrong-answer",
    hints=[
        Hint("llama.cpp", "Confirm it with --no-cache-prompt. Then remove --cache-reuse, or try --swa-full."),
        Hint(
            "vllm",
            "Confirm it with --no-enable-prefix-caching. Then remove any KV offloading or connector, and upgrade.",
        ),
        Hint("sglang", "Confirm it with --disable-radix-cache. Then remove --enable-hierarchical-cache, and upgrade."),
        Hint(
            "litellm",
            "A semantic cache takes similar prompts for equal ones. Raise its similarity_threshold, or turn it "
            "off; then probe the backend directly.",
        ),
    ],
)
def prefix_cache(route: ModelRoute) -> Iterator[Fault]:
    good = next(right_answers(route))
    most_words = int(_longest_prompt(route, good) / MOST_TOKENS_PER_WORD)
    short, long = (min(words, most_words) for words in _CACHED_WORDS)
    for words in (short, long) if long > 2 * short else (short,):
        started = time.monotonic()
        route.require_prompt_budget(int(3 * words * MOST_TOKENS_PER_WORD))
        if (fault := _fault_on_a_hit(route, good, words, 0)) and _fault_on_a_hit(route, good, words, 2):
            # Repeats are cache hits too, so broken ones clear the cache only if new prompts break as well.
            if any(each.is_damaged for each in repeats(route)) and _is_flaky_when_cold(route, good):
                raise Inconclusive("answers break without a cache hit too")
            yield fault
            return
        if time.monotonic() - started > _MOST_CACHING_S:
            return


def _is_flaky_when_cold(route: ModelRoute, good: Answer) -> bool:
    specs = (spec_for(route, good.question, before=filler(20, seed=None)) for _ in range(8))
    return any(ask_again(route, "a new prompt", good.question, spec).damage(good) for spec in specs)


def _fault_on_a_hit(route: ModelRoute, good: Answer, words: int, number: int) -> Fault | None:
    """Sends a new prompt, the same again for a full hit, and the same with another ending for a partial hit."""
    prose, first, second = filler(words, seed=None), marker_question(number), marker_question(number + 1)
    spec = spec_for(route, first, before=prose)
    cold = require_judged(ask_again(route, "a new prompt", first, spec))
    if cold.damage(good):
        return None  # The cache had no part in this. `output.long-prompt` reports it.
    again = Repeat(cold, ask_again(route, "the same prompt a second time", first, spec))
    if again.is_damaged or (cold.is_right and again.is_broken):
        return again.answer.fault(f"the reply {again.detail}, and the first one did not", cold)
    case = "a prompt that begins like the one before it"
    partial = ask_again(route, case, second, spec_for(route, second, before=prose))
    if defect := partial.damage(cold):
        return partial.fault(f"the reply {defect.detail}, and the reply to the earlier prompt did not", cold)
    if first.is_answered_by(partial.text) and not partial.is_right:
        return partial.fault(f'the reply says "{first.answer}", which only the earlier prompt had', cold)
    return None


@check(
    "output.long-answer",
    "error",
    "A long answer turns into garbage",
    why="Short replies are right, so tests pass, while stories, code and reasoning fall apart midway.",
    fix="Try without KV cache quantization and speculative decoding, and check the model's sliding window setting.",
    phase=Phase.CONTEXT_LIMIT,
    applies=lambda route: generates_first(route) and route.protocol.takes_messages and route.protocol.streams,
    fixer="configuration",
    harm="wrong-answer",
    hints=tuple(Hint(server, f"Try {flags}.") for server, flags in PLAIN_ENGINE.items()),
)
def long_answer(route: ModelRoute) -> Iterator[Fault | Note]:
    good = next(right_answers(route))
    fastest = min((each.answer.observation for each in repeats(route)), key=lambda each: each.exchange.elapsed_s)
    token_s = fastest.exchange.elapsed_s / (fastest.reply.output_tokens or len(written(fastest).split()) or 1)
    tokens = min(_LONG_ANSWER_TOKENS, _longest_prompt(route, good), int(_LONG_ANSWER_S / token_s))
    if tokens < _FEWEST_LONG_ANSWER_TOKENS or True not in modes(route):
        raise Inconclusive("the model is too slow, or its context too short, for a long answer")
    broken: list[tuple[Observation, Defect]] = []
    for prompt in LONG_ANSWER_PROMPTS:
        spec = RequestSpec(prompt, tokens, stream=True, options=route.accepted(Option.TEMPERATURE))
        observation = route.send("a long answer", spec)
        answer_unless_declined(observation)
        defect = find_degeneration(written(observation)[-_ENDING:])
        # Greedy decoding makes healthy small models loop in a long text.
        if defect is None or defect.kind is DefectKind.LOOPING_PHRASE:
            return
        broken.append((observation, defect))
    if not broken_now(route):
        (observation, defect), text = broken[0], written(broken[0][0])
        observed = f"the end of the reply {defect.detail}, in {len(broken)} long answers"
        yield Fault(observation, "prose to the end", observed, cause="", answer=text[-200:], good_answer=text[:100])
