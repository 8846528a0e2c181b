"""Downloads a model's weights and settings: `download_model.py NAME FOLDER`."""

import os
import sys

from huggingface_hub import snapshot_download

FILES = ["*.json", "*.jinja", "model.safetensors", "merges.txt"]

try:
    snapshot_download(sys.argv[1], local_dir=sys.argv[2], allow_patterns=FILES)
except Exception as error:
    # The library raises the hub's answer itself or as the cause of another error, depending on the step.
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    if response is None or response.status_code not in (403, 404):
        raise
    print(f"The hub answered {response.status_code} for {sys.argv[1]}.")
    sys.exit(os.EX_UNAVAILABLE)
