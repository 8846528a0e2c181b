"""Convert SmolLM2 (Llama architecture, BF16 safetensors) to a GGUF.

Needs only `gguf` and `numpy`.  Usage: hf_to_gguf.py MODEL_DIR OUT.gguf f16|f32
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np

src, out = Path(sys.argv[1]), sys.argv[2]
half = sys.argv[3] == "f16"
cfg = json.loads((src / "config.json").read_text())
heads, kv_heads = cfg["num_attention_heads"], cfg["num_key_value_heads"]

w = gguf.GGUFWriter(out, "llama")
w.add_name(src.name)
w.add_file_type(gguf.LlamaFileType.MOSTLY_F16 if half else gguf.LlamaFileType.ALL_F32)
w.add_context_length(cfg["max_position_embeddings"])
w.add_embedding_length(cfg["hidden_size"])
w.add_block_count(cfg["num_hidden_layers"])
w.add_feed_forward_length(cfg["intermediate_size"])
w.add_head_count(heads)
w.add_head_count_kv(kv_heads)
w.add_rope_freq_base(cfg["rope_theta"])
w.add_rope_dimension_count(cfg["hidden_size"] // heads)
w.add_layer_norm_rms_eps(cfg["rms_norm_eps"])
w.add_vocab_size(cfg["vocab_size"])

tok = json.loads((src / "tokenizer.json").read_text(encoding="utf-8"))
vocab = tok["model"]["vocab"]
special = {t["content"] for t in tok["added_tokens"] if t["special"]}
tokens = sorted(vocab, key=vocab.get)
w.add_tokenizer_model("gpt2")
w.add_tokenizer_pre("smollm")
w.add_token_list(tokens)
w.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
gguf.SpecialVocab(src, load_merges=True).add_to_gguf(w)  # merges, BOS/EOS, chat template
w.add_add_bos_token(False)

raw = np.memmap(src / "model.safetensors", np.uint8, "r")
size = int(raw[:8].view("<u8")[0])
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, cfg["num_hidden_layers"])
for name, t in json.loads(raw[8 : 8 + size].tobytes()).items():
    if name == "__metadata__":
        continue
    assert t["dtype"] == "BF16", t["dtype"]
    a, b = (8 + size + o for o in t["data_offsets"])
    x = (raw[a:b].view("<u2").astype("<u4") << 16).view("<f4").reshape(t["shape"])
    n = heads if ".q_proj" in name else kv_heads if ".k_proj" in name else 0
    if n:  # GGUF interleaves the two rotary halves
        x = x.reshape(n, 2, -1, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
    w.add_tensor(
        names.get_name(name, try_suffixes=(".weight",)), np.array(x, np.float16 if half and x.ndim == 2 else np.float32)
    )

w.write_header_to_file()
w.write_kv_data_to_file()
w.write_tensors_to_file()
w.close()
