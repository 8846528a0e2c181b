import itertools

import pytest

from tests.mock.tampering import changing, editing, ignoring, omitting, only_streamed, tampering
from tests.probe.planting import DECIDING, GENERATING, but, planted, worst

PROMPT = ("prompt_tokens", "input_tokens", "prompt_eval_count", "tokens_evaluated", "input_token_count", "input_length")
OUTPUT = ("completion_tokens", "output_tokens", "eval_count", "tokens_predicted", "generated_tokens")
OUTPUT += ("generated_token_count",)
COUNTING = but(GENERATING, "kserve-v2-generate")
OPENAI = ["openai-chat", "openai-completions"]
NO_TOTAL = omitting("total_tokens")


def leaves_out_cached_tokens():
    requests = itertools.count()
    return tampering(after=lambda made: setattr(made, "prompt_tokens", made.prompt_tokens - 3 * bool(next(requests))))


WRONG = [
    ([*COUNTING, "openai-embeddings", "score", *DECIDING], [omitting("usage", *PROMPT, *OUTPUT)], "missing"),
    (OPENAI, [ignoring("stream_options")], "missing"),
    (["openai-chat"], [omitting("completion_tokens")], "missing"),
    (
        [*but(COUNTING, "caikit", "caikit-grpc", "tgis-grpc"), "ollama-embed"],
        [changing(*PROMPT, to=lambda n: 0)],
        "wrong-count",
    ),
    (["openai-responses"], [omitting("input_tokens"), changing("total_tokens", to=lambda n: 8)], "wrong-count"),
    (
        [*OPENAI, "openai-responses", "openai-embeddings", "score", "decisions"],
        [changing("total_tokens", to=lambda n: n + 1)],
        "wrong-count",
    ),
    (COUNTING, [NO_TOTAL, changing(*OUTPUT, to=lambda n: 1)], "wrong-count"),
    (["openai-chat", "tgis-grpc"], [NO_TOTAL, changing(*OUTPUT, to=lambda n: n + 9)], "wrong-count"),
    (["openai-chat"], [changing("cached_tokens", to=lambda n: 99)], "wrong-count"),
    (COUNTING, [only_streamed(changing(*PROMPT, to=lambda n: n + 3))], "inconsistent"),
    (["openai-chat", "ollama-chat"], [only_streamed(changing(*OUTPUT, to=lambda n: n - 2))], "inconsistent"),
    (OPENAI, [changing("completion_tokens", to=lambda n: min(n, 3))], "choices"),
]


@pytest.mark.parametrize(("place", "faults", "name"), [(place, *row) for places, *row in WRONG for place in places])
def test_tokens_are_counted_wrongly(place, faults, name):
    severity = "warning" if name == "missing" else "error"
    assert worst(planted(place, f"usage.{name}", *faults)) == {f"usage.{name}": severity}


def test_a_repeated_prompt_is_counted_without_its_cached_part():
    assert worst(planted("ollama-generate", "usage", leaves_out_cached_tokens())) == {"usage.inconsistent": "error"}


def test_a_difference_of_one_token_is_a_warning():
    fault = only_streamed(changing("prompt_eval_count", to=lambda n: n + 1))
    assert worst(planted("ollama-chat", "usage", fault)) == {"usage.inconsistent": "warning"}


def test_zeros_in_a_stream_that_did_not_ask_for_usage_are_no_counts():
    zeros = dict.fromkeys(["prompt_tokens", "completion_tokens", "total_tokens"], 0)
    assert worst(planted("openai-completions", "usage", editing(lambda chunk: chunk.setdefault("usage", zeros)))) == {}
