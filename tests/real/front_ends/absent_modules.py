"""Stands in for the GPU kernels, media libraries and workers that SGLang's text front end imports and does not run."""

import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

from transformers.utils import import_utils

_ABSENT = {
    *("sgl_kernel", "torchvision", "soundfile", "IPython", "sglang.srt.multimodal.exact_gpu_image_preprocess"),
    *("sglang.srt.managers.scheduler", "sglang.srt.managers.data_parallel_controller"),
}


class _StandIns(MetaPathFinder, Loader):
    def find_spec(self, name, path=None, target=None):
        return ModuleSpec(name, self, is_package=True) if _ABSENT & {name, name.split(".")[0]} else None

    def create_module(self, spec):
        return MagicMock(__path__=[], __name__=spec.name, __spec__=spec)

    def exec_module(self, module):
        pass


def stand_in():
    # transformers remembers these answers, and must not take a stand-in for the real library.
    import_utils.is_torchvision_available()
    import_utils.is_torchvision_v2_available()
    import xgrammar  # noqa: F401

    sys.meta_path.insert(0, _StandIns())
