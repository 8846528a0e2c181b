"""The files that a result is saved as."""

from collections.abc import Callable

from infercheck.reports.html import render_html
from infercheck.reports.junit import render_junit
from infercheck.reports.markdown import render_markdown
from infercheck.reports.text import RUNNER_TAG
from infercheck.results.store import RESULT_FILE, AnyResult


def render_json(result: AnyResult) -> str:
    # Escapes keep a server's control characters and CI commands harmless when this is printed, and suit any encoding.
    text = result.model_dump_json(indent=2, ensure_ascii=True)
    return RUNNER_TAG.sub(r"\\u0023", text) + "\n"


RENDERERS: dict[str, Callable[[AnyResult], str]] = {
    "json": render_json,
    "junit": render_junit,
    "markdown": render_markdown,
    "html": render_html,
}

# The result comes first: on a filling disk it is the one from which the others can be rebuilt.
FILES = {RESULT_FILE: render_json, "junit.xml": render_junit, "summary.md": render_markdown, "report.html": render_html}
