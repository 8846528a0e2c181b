"""Writes a model's folder without weights: a config, and a tokenizer with the family's markers and template."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

from tokenizers import Regex, Tokenizer, pre_tokenizers
from transformers import AddedToken, PreTrainedTokenizerFast

_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "head_dim": 64,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "max_position_embeddings": 131072,
    "torch_dtype": "bfloat16",
}
# Line breaks stay apart from the next word, as in these families' own tokenizers. The decision routes insist on it.
_WORD_PATTERN = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s*[\r\n]+|\s+(?!\S)|\s+"
_TEKKEN_SIZE, _TEKKEN_END = 131072, 2
_HARMONY_MARKERS = range(199998, 200019)


def write_model_folder(family, folder, smollm2):
    folder.mkdir()
    if family.vocabulary in ("smollm2", "harmony"):
        tokenizer = _harmony() if family.vocabulary == "harmony" else _with_markers(family, smollm2)
        tokenizer.add_special_tokens({"eos_token": family.end} | ({"bos_token": family.begin} if family.begin else {}))
        template = _package("trl") / f"chat_templates/{family.template}.jinja"
        tokenizer.chat_template = template.read_text() if family.template else None
        tokenizer.model_max_length = _CONFIG["max_position_embeddings"]
        tokenizer.save_pretrained(folder)
        size, stops = len(tokenizer), tokenizer.convert_tokens_to_ids(family.stops)
    else:
        (folder / "tekken.json").write_text(json.dumps(_tekken(family.vocabulary)))
        size, stops = _TEKKEN_SIZE, [_TEKKEN_END]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stops}))
    config = _CONFIG | family.config | {"vocab_size": size, "eos_token_id": stops[0]}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def _package(name):
    return Path(find_spec(name).origin).parent


def _with_markers(family, smollm2):
    backend = Tokenizer.from_file(f"{smollm2}/tokenizer.json")
    split = pre_tokenizers.Split(Regex(_WORD_PATTERN), "isolated")
    backend.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend)
    tokenizer.add_tokens([AddedToken(text, special=False, normalized=False) for text in family.plain_tokens])
    special = [AddedToken(text, special=True, normalized=False) for text in family.special_tokens]
    tokenizer.add_tokens(special, special_tokens=True)
    return tokenizer


def _harmony():
    """gpt-oss's true tokenizer, since both servers know its markers by number. Converting it takes 20 s."""
    kept = Path(sys.prefix, "harmony-tokenizer.json")
    if not kept.exists():
        _convert_harmony().save(unfinished := f"{kept}.{os.getpid()}")
        Path(unfinished).replace(kept)
    return PreTrainedTokenizerFast(tokenizer_file=str(kept))


def _convert_harmony():
    from tiktoken_ext import openai_public
    from transformers.convert_slow_tokenizer import TikTokenConverter

    with mock.patch.object(openai_public, "load_tiktoken_bpe"):  # It would download the ranks, which we have.
        encoding = openai_public.o200k_harmony()
    markers = sorted(encoding["special_tokens"].items(), key=lambda pair: "reserved" not in pair[0])
    by_number = {number: text for text, number in markers}
    ranks = f"{os.environ['TIKTOKEN_ENCODINGS_BASE']}/o200k_base.tiktoken"
    tokenizer = TikTokenConverter(vocab_file=ranks, pattern=encoding["pat_str"]).converted()
    tokenizer.add_special_tokens([by_number[number] for number in _HARMONY_MARKERS])
    return tokenizer


def _tekken(version):
    """mistral_common ships Nemo's tokenizer. Later versions add markers to it."""
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    tekken = json.loads((_package("mistral_common") / "data/tekken_240718.json").read_text())
    if version != tekken["config"]["version"]:
        markers = [*(each["token_str"] for each in Tekkenizer.DEPRECATED_SPECIAL_TOKENS), "[ARGS]", "[CALL_ID]"]
        tekken["config"]["version"] = version
        tekken["special_tokens"] = [
            {"rank": rank, "token_str": text, "is_control": True} for rank, text in enumerate(markers)
        ]
    return tekken
