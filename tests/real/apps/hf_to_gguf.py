"""Converts BF16 safetensors to a GGUF with only `gguf` and `numpy`: `hf_to_gguf.py FOLDER OUT.gguf f16|f32|q8`.

It knows SmolLM2, and the Granite 4 models whose layers are all attention.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np

PRECISIONS = {
    "f32": (gguf.LlamaFileType.ALL_F32, gguf.GGMLQuantizationType.F32),
    "f16": (gguf.LlamaFileType.MOSTLY_F16, gguf.GGMLQuantizationType.F16),
    "q8": (gguf.LlamaFileType.MOSTLY_Q8_0, gguf.GGMLQuantizationType.Q8_0),
}


def add_shape(writer, config, granite):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["shared_intermediate_size" if granite else "intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    if granite:
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(float(config["embedding_multiplier"]))
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(float(config["logits_scaling"]))


def add_tokenizer(writer, folder, granite):
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    vocabulary, kinds = tokenizer["model"]["vocab"], {}
    for added in tokenizer["added_tokens"]:
        text = added["content"]
        vocabulary[text] = added["id"]
        kinds[text] = gguf.TokenType.CONTROL if added["special"] or text[:2] == "<|" else gguf.TokenType.USER_DEFINED
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx" if granite else "smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)  # merges, BOS, EOS and the chat template
    writer.add_add_bos_token(False)


def tensors(folder, config):
    """Each tensor in FP32, named and laid out as Llama's."""
    raw = np.memmap(folder / "model.safetensors", np.uint8, "r")
    header_end = 8 + int(raw[:8].view("<u8")[0])
    header = json.loads(raw[8:header_end].tobytes())
    header.pop("__metadata__", None)
    rotary_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, entry in header.items():
        assert entry["dtype"] == "BF16", entry["dtype"]
        start, end = (header_end + offset for offset in entry["data_offsets"])
        values = (raw[start:end].view("<u2").astype("<u4") << 16).view("<f4").reshape(entry["shape"])
        if heads := rotary_heads.get(name.split(".")[-2]):  # GGUF interleaves the two rotary halves.
            values = values.reshape(heads, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        if "shared_mlp.input_linear" in name:
            for part, half in zip(("gate", "up"), np.split(values, 2), strict=True):
                yield name.replace("shared_mlp.input_linear", f"mlp.{part}_proj"), half
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), values


def convert(folder, out, precision):
    config = json.loads((folder / "config.json").read_text())
    granite = config["model_type"].startswith("granite")
    architecture = gguf.MODEL_ARCH.GRANITE if granite else gguf.MODEL_ARCH.LLAMA
    file_type, matrix_type = PRECISIONS[precision]
    writer = gguf.GGUFWriter(out, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_name(folder.name)
    writer.add_file_type(file_type)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    add_shape(writer, config, granite)
    add_tokenizer(writer, folder, granite)
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for name, values in tensors(folder, config):
        kind = matrix_type if values.ndim == 2 else gguf.GGMLQuantizationType.F32
        packed = gguf.quants.quantize(np.ascontiguousarray(values), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), packed, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(Path(sys.argv[1]), sys.argv[2], sys.argv[3])
