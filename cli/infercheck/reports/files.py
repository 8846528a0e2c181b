"""The files that a result is saved as."""

from collections.abc import Callable

from infercheck.errors import InputError
from infercheck.reports.csv import render_csv
from infercheck.reports.html import render_html
from infercheck.reports.junit import render_junit
from infercheck.reports.markdown import render_markdown
from infercheck.reports.text import RUNNER_TAG
from infercheck.results.store import RESULT_FILE, Reportable


def render_json(result: Reportable) -> str:
    # Escapes keep a server's control characters and CI commands harmless when this is printed, and suit any encoding.
    text = result.model_dump_json(indent=2, ensure_ascii=True)
    return RUNNER_TAG.sub(r"\\u0023", text) + "\n"


def _render_junit(result: Reportable) -> str:
    if result.kind == "ranking":
        raise InputError("a ranking or a trend has no JUnit format, because nothing in it passes or fails")
    return render_junit(result)


def _render_prometheus(result: Reportable) -> str:
    from infercheck.reports.prometheus import render_prometheus  # Most runs do not need its library.

    return render_prometheus(result)


RENDERERS: dict[str, Callable[[Reportable], str]] = {
    "json": render_json,
    "junit": _render_junit,
    "markdown": render_markdown,
    "html": render_html,
    "csv": render_csv,
    "prometheus": _render_prometheus,
}

# The result comes first: on a filling disk it is the one from which the others can be rebuilt.
FILES = {
    RESULT_FILE: render_json,
    "junit.xml": _render_junit,
    "summary.md": render_markdown,
    "report.html": render_html,
}


def files_of(result: Reportable) -> dict[str, Callable[[Reportable], str]]:
    return {name: render for name, render in FILES.items() if result.kind != "ranking" or render is not _render_junit}
