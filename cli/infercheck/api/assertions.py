"""What the pytest fixture gives: assertions about one deployed server, which fail with the probe's own report."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from infercheck.api.arguments import Names, PathLike
from infercheck.api.loading import load
from infercheck.api.probing import probe
from infercheck.errors import InfercheckError

if TYPE_CHECKING:
    from infercheck.results.load import LoadResult
    from infercheck.results.probe import ProbeResult
    from infercheck.results.store import AnyResult

ResultT = TypeVar("ResultT", bound="AnyResult")

_DEFAULT_PROTOCOL = "openai-chat"


class Deployment:
    """One server under test. `connection` takes the keywords that `probe` and `load` share, such as `api_key`.

    A method returns its result if the verdict is `pass`, and otherwise fails the test.
    """

    def __init__(
        self,
        url: str,
        *,
        model: str | None = None,
        protocol: str | None = None,
        client: Names = None,
        **connection: Any,
    ) -> None:
        self._url = url
        self._client = client
        self._options = {"model": model, "protocol": protocol, **connection}

    def expect_answer(self, input: Any = None, **expectation: Any) -> "ProbeResult":
        """Sends a query. The keywords are those of an entry under `expect`, such as `contains` or `stream`."""
        __tracebackhide__ = True
        return self._expect("expect.answer", {"input": input, **expectation})

    def expect_refusal(self, input: Any = None, *, key: str = "no-key", **expectation: Any) -> "ProbeResult":
        """Sends a query with `key`: a key, or one of "no-key", "wrong-key" and "own-key".

        `status`, `reason` and `reason_header` say how it must be refused.
        """
        __tracebackhide__ = True
        return self._expect("expect.refusal", {"input": input, "refuses": key or "", **expectation})

    def require_clean_probe(self, **options: Any) -> "ProbeResult":
        """Probes the server. The keywords are those of `probe`; with `client`, only what it would meet counts."""
        __tracebackhide__ = True
        options.setdefault("client", self._client)
        return _passing(lambda: probe(self._url, **self._options | options))

    def require_gates(
        self, *gates: str, scenario: PathLike | Mapping[str, Any] | None = None, **options: Any
    ) -> "LoadResult":
        """Runs load against the server, with `gates` added to the scenario's. The keywords are those of `load`."""
        __tracebackhide__ = True
        options = self._options | {"url": self._url, "gate": gates} | options
        return _passing(lambda: load({} if scenario is None else scenario, **options))

    def _expect(self, check: str, entry: dict[str, Any]) -> "ProbeResult":
        __tracebackhide__ = True
        protocol = entry.get("protocol") or self._options["protocol"] or _DEFAULT_PROTOCOL
        model = entry.get("model") or self._options["model"]
        config = {"expect": [_literal(entry | {"protocol": protocol, "model": model})]}
        # The query is part of the test, whose source pytest prints anyway, and a failure must show what came back.
        options = {"protocol": protocol, "model": model, "client": None, "save_replies": True}
        result = self.require_clean_probe(config=config, only=check, level="gentle", **options)
        # A probe may pass with a check that it could not decide. This test has no other check, so it must not.
        runs = [run for target in result.targets for route in target.surfaces for run in route.checks]
        if undecided := [run.note for run in runs if run.check == check and run.status != "passed"]:
            _fail(f"infercheck could not check the expectation: {undecided[0]}")
        return result


def _literal(value: Any) -> Any:
    """A config reads ${NAME} from the environment, but in a test's own text it is only text."""
    if isinstance(value, Mapping):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_literal(item) for item in value]
    return value.replace("${", "$${") if isinstance(value, str) else value


def _passing(run: Callable[[], ResultT]) -> ResultT:
    __tracebackhide__ = True
    outcome: ResultT | InfercheckError
    try:
        outcome = run()
    except InfercheckError as error:
        outcome = error  # Failing within this block would chain the error, and pytest would print it twice.
    if isinstance(outcome, InfercheckError):
        _fail(f"infercheck: {outcome.with_hint}")
    if outcome.verdict != "pass":
        _fail(_report(outcome))
    return outcome


def _report(result: "AnyResult") -> str:
    from infercheck.reports.terminal import render_terminal

    report = render_terminal(result, width=100).strip()
    # pytest's short summary shows only the first line, so the verdict goes there.
    *details, verdict = report.rsplit("\n\n", 1)
    return "\n\n".join([f"infercheck: {' '.join(verdict.split())}", *details])


def _fail(message: str) -> NoReturn:
    __tracebackhide__ = True
    import pytest

    # pytest's traceback lists the arguments of each call, and a key may be among them.
    pytest.fail(message, pytrace=False)
