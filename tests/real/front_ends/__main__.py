"""`python -m tests.real.front_ends vllm|sglang FAMILY SMOLLM2_FOLDER [FLAG...]`, in an empty working folder."""

import sys
from importlib import import_module
from pathlib import Path

from tests.real.front_ends.absent_modules import stand_in
from tests.real.front_ends.families import FAMILIES
from tests.real.front_ends.model_folder import write_model_folder
from tests.real.front_ends.request_bodies import record_bodies

server, name, smollm2, *flags = sys.argv[1:]
family = FAMILIES[name]
folder = write_model_folder(family, Path("model").resolve(), smollm2)
if server == "sglang":
    stand_in()
record_bodies()
import_module(f"tests.real.front_ends.{server}_server").serve(family, folder, flags)
