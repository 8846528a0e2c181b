"""Writes the manual's page of servers against client libraries."""

import re
import textwrap
from collections import defaultdict

from tests.real.clients.setups import SETUPS
from tests.real.clients.tasks import CHAT, LIBRARIES, MESSAGES, RESPONSES
from tests.real.install import RECIPES

_TITLES = {CHAT: "Chat completions", RESPONSES: "Responses", MESSAGES: "Anthropic Messages"}
_OPENING = """\
<!-- Written by `make matrix`. Do not edit. -->
# Which clients work on which servers

Each cell is what happened to the real library. For your own server and its flags, run `infercheck probe URL`.

- **works**: it ran a tool loop, streamed and not, kept its system text, and could use each further feature that was
  tried: a JSON schema, a forced call, `previous_response_id` and counting tokens.
- **degraded**: the tool loop ran, but a further feature did not.
- **breaks**: the tool loop failed or lost text, or the server gave a vendor's own library a wrong answer for a schema
  or for `previous_response_id`.

vLLM and SGLang ran their own API servers, templates, grammars and parsers, with the parser flags that each model needs
and otherwise their defaults. A scripted model took the place of the engine, so the tables say nothing of a model's
skill or of GPU kernels. Where a grammar allows several spellings of a call, a real model may choose another than the
script, and be parsed differently. llama.cpp and Ollama serve a real model, and meet only the vendors' libraries.
That model is too small to be asked about its system text. Each cell was run once.

Libraries: {libraries}.
"""
_CLOSING = """
## How well the probe predicts this

The probe's row agreed with the real library in {agreeing} of {total} cells: {on_servers} above, and {on_faults} on
faults planted before a healthy server. It passed a library that breaks in {missed}. A row is `degraded` by
more features than are tried here, so `degraded` and `works` count as one; with the two kept apart, {exact} cells
agree. Coding agents and browsers have rows in a probe too, but are not run here.
"""


def _label(name):
    return f"{SETUPS[name].server} ({SETUPS[name].serving})"


def _cause(cell):
    """The reason without what changes from run to run."""
    task, _, what = cell.real_reason.partition(": ")
    what = re.sub(r"`|(?<=resp_)[\w=-]+", "", what)
    return f"{task.replace('_', ' ')}: `{textwrap.shorten(what, 140, placeholder=' ...')}`"


def _section(protocol, cells):
    rows = {name: [cell for cell in some if cell.protocol == protocol] for name, some in cells.items()}
    clients = [client for client, spoken in LIBRARIES if spoken == protocol]
    notes = defaultdict(lambda: len(notes) + 1)
    lines = [f"\n## {_TITLES[protocol]}\n", f"| Server | {' | '.join(clients)} |", "|---" * (1 + len(clients)) + "|"]
    for name, row in rows.items():
        words = dict.fromkeys(clients, "not run")
        for cell in row:
            words[cell.client] = f"**{cell.real}**" if cell.real == "breaks" else cell.real
            words[cell.client] += f" ({notes[_cause(cell)]})" if cell.real_reason else ""
        lines.append(f"| {_label(name)} | {' | '.join(words.values())} |")
    return "\n".join([*lines, *[""] * bool(notes), *(f"{number}. {cause}" for cause, number in notes.items())]) + "\n"


def _agreement(cells):
    return f"{sum(cell.agrees for cell in cells)} of {len(cells)}"


def page(cells, planted):
    """`cells` has the cells of each set-up, by its name."""
    packages = (*RECIPES["python-clients"].packages, RECIPES["vercel-ai"].packages[0])
    libraries = ", ".join(re.sub(r"(\[.*\])?(==|@)", " ", package) for package in packages)
    on_servers = [cell for some in cells.values() for cell in some]
    every_cell = on_servers + planted
    closing = _CLOSING.format(
        agreeing=sum(cell.agrees for cell in every_cell),
        total=len(every_cell),
        on_servers=_agreement(on_servers),
        on_faults=_agreement(planted),
        missed=f"{sum(cell.misses_a_break for cell in every_cell) or 'none'} of them",
        exact=sum(cell.real == cell.row for cell in every_cell),
    )
    if missing := [_label(name) for name in SETUPS if name not in cells]:
        closing += f"\nNot measured for this page: {'; '.join(missing)}.\n"
    return "".join([_OPENING.format(libraries=libraries), *(_section(each, cells) for each in _TITLES), closing])
