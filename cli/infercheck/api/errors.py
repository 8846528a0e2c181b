"""The exceptions of the API itself."""

from typing import TYPE_CHECKING

from infercheck.errors import InfercheckError, InputError

if TYPE_CHECKING:
    from infercheck.results.plan import PlanResult
    from infercheck.results.store import AnyResult, Reportable


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended the run. `result` holds what was measured until then, and has been saved if `out` was given."""

    def __init__(self, result: "AnyResult | PlanResult") -> None:
        super().__init__()
        self.result = result


class FolderInUse(InputError):
    """Another run is saving to the folder that `out` names."""


class NotSaved(InfercheckError):
    """The run ended, but its files could not be written."""

    def __init__(self, message: str, result: "Reportable") -> None:
        super().__init__(message, "Free some space, or name another folder with --out.")
        self.result = result
        # A fault in the endpoint matters more than our own, so a failed run keeps its exit code.
        self.exit_code = 1 if result.verdict == "fail" else 3
