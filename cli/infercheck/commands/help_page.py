"""Keeps Python's type names, such as <bool>, out of --help, and suggests the right flag for an unknown one."""

from difflib import get_close_matches
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup

_IN_OTHER_TOOLS = {
    "--users": ("--concurrency", "--max-concurrency", "--streams", "--parallel", "--vus", "--clients"),
    "--rate": ("--request-rate", "--qps", "--rps"),
    "--requests": ("--num-prompts", "--request-count", "--max-requests", "--num-requests"),
    "--duration": ("--benchmark-duration", "--max-seconds", "--run-time"),
    "--prompt-tokens": ("--isl", "--input-len", "--random-input-len", "--input-tokens"),
    "--output-tokens": ("--osl", "--output-len", "--random-output-len", "--max-tokens"),
    "--url": ("--base-url", "--target", "--host"),
    "--input": ("--dataset", "--dataset-path", "--input-file", "--data"),
    "--extra": ("--extra-body", "--extra-inputs"),
    "--out": ("--output", "--result-dir", "--artifact-dir"),
}
_LIKENESS = 0.75
"""The leading dashes count too, so a lower bound would make any two flags alike."""


class PlainHelpCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            # Typer does not export the class of this error.
            if hasattr(error, "possibilities"):
                flags = [flag for param in self.params for flag in param.opts]
                error.possibilities = _suggestions(getattr(error, "option_name", ""), flags)
            raise

    def get_params(self, ctx: Any) -> list[Any]:
        return _without_type_names(super().get_params(ctx))


class PlainHelpGroup(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_type_names(super().get_params(ctx))


def _suggestions(unknown: str, flags: list[str]) -> list[str]:
    equivalents = [flag for flag in flags if unknown in _IN_OTHER_TOOLS.get(flag, ())]
    return equivalents or get_close_matches(unknown, flags, cutoff=_LIKENESS)


def _without_type_names(params: list[Any]) -> list[Any]:
    """Typer has no setting for this. An option that takes a value shows its metavar, and keeps it."""
    for param in params:
        if isinstance(param, TyperArgument) or param.is_flag:
            setattr(param, "display_type_rich", lambda ctx: None)  # noqa: B010 (older releases lack the method)
    return params
