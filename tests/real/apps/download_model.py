"""Downloads a model's weights and settings: `download_model.py NAME FOLDER`.

Each file is asked for by name, since some mirrors of the hub serve a model's files but not the list of them.
"""

import os
import sys

from huggingface_hub import hf_hub_download

NEEDED = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
OF_SOME_MODELS = [
    *("generation_config.json", "chat_template.jinja", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "merges.txt", "preprocessor_config.json", "normalizer.json"),
]

for name in (*NEEDED, *OF_SOME_MODELS):
    try:
        hf_hub_download(sys.argv[1], name, local_dir=sys.argv[2])
    except Exception as error:
        # The library raises the hub's answer itself or as the cause of another error, depending on the step.
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if response is None or response.status_code not in (403, 404):
            raise
        if name in NEEDED:
            print(f"The hub answered {response.status_code} for {name} of {sys.argv[1]}.")
            sys.exit(os.EX_UNAVAILABLE)
