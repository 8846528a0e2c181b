"""Keeps Python's type names, such as <bool> and <list[str]>, out of --help."""

from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup


class PlainHelpCommand(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_type_names(super().get_params(ctx))


class PlainHelpGroup(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_type_names(super().get_params(ctx))


def _without_type_names(params: list[Any]) -> list[Any]:
    """Typer has no setting for this. An option that takes a value shows its metavar, and keeps it."""
    for param in params:
        if isinstance(param, TyperArgument) or param.is_flag:
            setattr(param, "display_type_rich", lambda ctx: None)  # noqa: B010 (older releases lack the method)
    return params
