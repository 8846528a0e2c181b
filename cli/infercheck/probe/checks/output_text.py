"""Whether the replies to easy questions are text that a working model would write."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from infercheck.answers.defects import DefectKind
from infercheck.probe.cases.known_answers import (
    Answer,
    ask_plainly,
    endless_answer,
    generates,
    modes,
    plain_answers,
)
from infercheck.probe.check import Diagnosis, Fault, Phase, check
from infercheck.probe.client.observation import Inconclusive
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import PLAIN_ENGINE, Hint
from infercheck.results.probe import Severity

_FEWEST_WRONG = 3
_ECHO = Diagnosis(
    "The question comes back as the answer",
    why="Users read their own words in a well-formed reply, so nothing that watches the server notices.",
    fix="Check that the route returns the model's message, and not the last one of the conversation. Turn off any "
    "setting that echoes the prompt, and make sure that a real model serves it and not a stand-in.",
)


def _chats(route: ModelRoute) -> bool:
    return generates(route) and route.protocol.takes_messages


def _answers_by_mode(route: ModelRoute) -> Iterator[list[Answer]]:
    yield plain_answers(route)
    if True in modes(route):
        with suppress(Inconclusive):
            yield plain_answers(route, stream=True)


def _faults(route: ModelRoute, *kinds: DefectKind, severity: Severity | None = None) -> Iterator[Fault]:
    """A defect counts once two different questions have shown it."""
    for answers in _answers_by_mode(route):
        showing = [answer for answer in answers if answer.kinds.intersection(kinds)]
        if len(showing) > 1:
            first = showing[0]
            detail = next(defect.detail for defect in first.defects if defect.kind in kinds)
            observed = f"the reply {detail}; {len(showing)} of {len(answers)} questions got such a reply"
            yield first.fault(observed, _good_answer(route, first), severity)


def _others(route: ModelRoute, stream: bool) -> Iterator[tuple[ModelRoute, bool]]:
    """The other ways to put a question to the same model, the most similar first."""
    yield from ((route, mode) for mode in modes(route) if mode != stream)
    peers = (each for each in route.probed.routes if each is not route and generates(each))
    yield from ((peer, False) for peer in sorted(peers, key=lambda peer: not peer.protocol.takes_messages))


def _good_answer(route: ModelRoute, broken: Answer) -> Answer | None:
    """A clean answer by the same model, to the same question if there is one. Other checks send these requests too."""
    clean: list[Answer] = []
    for other, stream in [(route, broken.observation.streamed), *_others(route, broken.observation.streamed)]:
        with suppress(Inconclusive):
            clean += [answer for answer in plain_answers(other, stream) if answer.is_right and not answer.defects]
    return min(clean, key=lambda answer: answer.question != broken.question, default=None)


@check(
    "output.no-text",
    "error",
    "Easy questions get no text",
    why="Users see an empty reply, and every status code and dashboard shows a success.",
    fix="Check that the chat template is this model's own. If the text is in the reasoning field, the reasoning "
    "parser does not suit the model.",
    phase=Phase.ANSWERS,
    level="gentle",
    applies=generates,
    fixer="configuration",
    harm="wrong-answer",
    hints=[
        Hint(
            "llama.cpp",
            "The chat template is probably another model's. Remove --chat-template and --no-jinja, so that the "
            "one in the GGUF file is used. If neither is set, remove any --rope-* flag.",
        ),
        Hint(
            "vllm",
            "Remove --chat-template, or give the model's own. If the text is in the reasoning field, "
            "--reasoning-parser does not suit this model.",
        ),
        Hint(
            "sglang",
            "Remove --chat-template, or give the model's own. If the text is in the reasoning field, "
            "--reasoning-parser does not suit this model.",
        ),
        Hint("ollama", "Compare TEMPLATE and the stop parameters in `ollama show --modelfile` with the model's own."),
    ],
)
def no_text(route: ModelRoute) -> Iterator[Fault]:
    # A chat model that gets no template may take the prompt for a finished text, and end at once.
    may_be_the_model = not route.protocol.takes_messages and not any(each.is_cut for each in plain_answers(route))
    yield from _faults(route, DefectKind.BLANK, severity="warning" if may_be_the_model else None)


@check(
    "output.degenerate",
    "error",
    "Easy questions get garbage",
    why="Users get repeated or random tokens in a well-formed reply, so nothing that watches the server notices.",
    fix="One token over and over usually means NaN: try bfloat16 or float32, and no quantization. Otherwise check the "
    "RoPE settings, the tokenizer and the weight files.",
    phase=Phase.ANSWERS,
    level="gentle",
    applies=generates,
    fixer="configuration",
    harm="wrong-answer",
    hints=[
        Hint(
            "llama.cpp",
            "Remove any --rope-scaling, --rope-scale and --rope-freq-base flag. Then try "
            f"{PLAIN_ENGINE['llama.cpp']}, and last a fresh GGUF file.",
        ),
        Hint(
            "vllm",
            "One token over and over usually means NaN: try --dtype bfloat16 and no --quantization. Then remove "
            f"RoPE changes from --hf-overrides, and try {PLAIN_ENGINE['vllm']}.",
        ),
        Hint(
            "sglang",
            "One token over and over usually means NaN: try --dtype bfloat16 and no --quantization. Then try "
            f"{PLAIN_ENGINE['sglang']}.",
        ),
        Hint("ollama", f"Try {PLAIN_ENGINE['ollama']}. Then try a single GPU, and pull the model again."),
    ],
)
def degenerate(route: ModelRoute) -> Iterator[Fault]:
    yield from _faults(route, DefectKind.REPEATED_TOKEN, DefectKind.REPLACEMENT_CHARACTERS, DefectKind.NOISE)
    for answers in _answers_by_mode(route):
        looping = [answer for answer in answers if DefectKind.LOOPING_PHRASE in answer.kinds]
        if len(looping) > 1:
            first, good = looping[0], _good_answer(route, looping[0])
            if good and first.chat:
                yield first.fault(f"the reply {first.defects[0].detail}, but the model answers well elsewhere", good)
            else:
                observed = f"the reply {first.defects[0].detail}, as a simulator or a base model may"
                yield first.fault(observed, severity="warning")


@check(
    "output.control-token",
    "error",
    "Control tokens are left in the reply",
    why="Users read the template's own tokens, and clients send them back in the next turn, which confuses the model.",
    fix="Skip special tokens when decoding, and check that the tokenizer and the chat template are this model's own.",
    phase=Phase.ANSWERS,
    level="gentle",
    applies=generates,
    fixer="configuration",
    harm="wrong-answer",
    hints=[
        Hint(
            "llama.cpp",
            "Remove --special. Otherwise --chat-template is another model's, or the GGUF file does not mark these "
            "tokens as control tokens and must be converted again.",
        ),
        Hint(
            "vllm",
            "Check that no client or gateway sets skip_special_tokens to false, and that --tokenizer and "
            "--chat-template are this model's own.",
        ),
        Hint("ollama", "Add a `PARAMETER stop` line for the token to the Modelfile, and check its TEMPLATE."),
    ],
)
def control_token(route: ModelRoute) -> Iterator[Fault]:
    return _faults(route, DefectKind.CONTROL_TOKEN, DefectKind.TOKENIZER_MARKS, DefectKind.TOOL_MARKUP)


@check(
    "output.reasoning-tag",
    "error",
    "Reasoning is mixed into the answer",
    why="Users read the model's notes, parsers fail on them, and clients send them back as part of the answer.",
    fix="Turn on the server's reasoning parser for this model, so that reasoning comes in a field of its own.",
    phase=Phase.ANSWERS,
    level="gentle",
    applies=_chats,
    fixer="configuration",
    harm="wrong-answer",
    hints=[
        Hint("llama.cpp", "Start llama-server with --reasoning-format deepseek, and without --no-jinja."),
        Hint("vllm", "Start vLLM with the model's --reasoning-parser, such as qwen3 or deepseek_r1."),
        Hint("sglang", "Start SGLang with the model's --reasoning-parser, such as qwen3 or deepseek-r1."),
        Hint("ollama", "Pull the model again. A Modelfile of your own needs a TEMPLATE that uses .Thinking."),
    ],
)
def reasoning_tag(route: ModelRoute) -> Iterator[Fault]:
    return _faults(route, DefectKind.REASONING_TAG)


@check(
    "output.past-turn",
    "error",
    "The model talks on past the end of its turn",
    why="Every reply runs to max_tokens with invented turns, which costs time and misleads the user.",
    fix="Make the chat template's end-of-turn token a stop token: check `eos_token_id` in generation_config.json.",
    phase=Phase.ANSWERS,
    level="gentle",
    applies=_chats,
    fixer="configuration",
    harm="wrong-answer",
    hints=[
        Hint(
            "llama.cpp",
            "Use the model's own template: remove --chat-template and --no-jinja. If the GGUF names the wrong end "
            "token, set it with --override-kv tokenizer.ggml.eos_token_id=int:ID.",
        ),
        Hint(
            "vllm",
            "Add the end-of-turn token to `eos_token_id` in the model's generation_config.json, and check "
            "--chat-template.",
        ),
        Hint("ollama", "Add a `PARAMETER stop` line for the end-of-turn token to the Modelfile."),
    ],
)
def past_turn(route: ModelRoute) -> Iterator[Fault]:
    for answers in _answers_by_mode(route):
        # A reply that never gave the answer is broken in another way, which another check reports.
        showing = [each for each in answers if _went_on(each) and each.question.is_answered_by(each.text)]
        if len(showing) > 1:
            observed = f"the reply gives the answer and then starts another turn, in {len(showing)} replies"
            yield showing[0].fault(observed, _good_answer(route, showing[0]))
            return
    if endless := endless_answer(route):
        observed = f"the reply gives the answer, but has not ended after {endless.spec.max_tokens:,} tokens"
        yield endless.fault(observed, severity="warning")


def _went_on(answer: Answer) -> bool:
    return DefectKind.NEXT_TURN in answer.kinds or (answer.is_cut and DefectKind.CONTROL_TOKEN in answer.kinds)


@check(
    "output.wrong-answer",
    "error",
    "Easy questions get wrong answers",
    why="Even the smallest chat models answer these, so the prompt or the reply is being damaged on its way.",
    fix="If the model answers on another route or without streaming, look at what converts requests and replies on "
    "this one. Otherwise check the chat template, the tokenizer and the weights. A simulator may waive this check.",
    phase=Phase.ANSWERS,
    level="gentle",
    applies=generates,
    fixer="configuration",
    harm="wrong-answer",
)
def wrong_answer(route: ModelRoute) -> Iterator[Fault]:
    by_mode = list(_answers_by_mode(route))
    for answers in filter(_are_all_wrong, by_mode):
        if all(each.chat and each.question.is_echoed_by(each.text) for each in answers):
            observed = f"{len(answers)} questions came back as their own answers"
            yield replace(answers[0].fault(observed, _good_answer(route, answers[0])), diagnosis=_ECHO)
            return
        if right := _right_elsewhere(route, answers):
            place, good = right
            yield answers[0].fault(f"{len(answers)} questions got wrong answers here, and right ones {place}", good)
            return
    if not any(answer.is_right for answers in by_mode for answer in answers) and by_mode[0][0].declines:
        raise Inconclusive("the model politely declines the easy questions")
    if all(map(_are_all_wrong, by_mode)):
        if not route.protocol.takes_messages:
            raise Inconclusive("the model answers no easy question here, which is normal for a small base model")
        yield by_mode[0][0].fault(f"none of {len(by_mode[0])} easy questions got the right answer", severity="warning")


def _are_all_wrong(answers: list[Answer]) -> bool:
    wrong = sum(DefectKind.WRONG_ANSWER in answer.kinds and not answer.declines for answer in answers)
    return wrong >= _FEWEST_WRONG and not any(answer.is_right for answer in answers)


def _right_elsewhere(route: ModelRoute, wrong: list[Answer]) -> tuple[str, Answer] | None:
    """Only routes that give the model the same prompt are compared, since a template changes what it can answer."""
    for other, stream in _others(route, wrong[0].observation.streamed):
        if other is route or (other.protocol.takes_messages and route.protocol.takes_messages):
            answers = (ask_plainly(other, answer.question, stream) for answer in wrong)
            if wrong[0].is_greedy and all(answer.is_right for answer in answers):
                place = f"on {other.protocol.name}" if other is not route else "streamed" if stream else "unstreamed"
                return place, ask_plainly(other, wrong[0].question, stream)
    return None
