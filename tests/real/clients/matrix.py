"""Runs every real library against every planted fault and real server, and writes docs/compatibility.md.

It fails if the probe's rows agree with the libraries in under 95% of cells, or pass a library that breaks.
"""

import argparse
import json
import sys
from dataclasses import asdict

from tests.real.clients.cells import Cell, cells_of_fault, cells_of_setup
from tests.real.clients.libraries import libraries
from tests.real.clients.page import page
from tests.real.clients.planted import FAULTS
from tests.real.clients.setups import SETUPS, vllm_that_stores_responses
from tests.real.servers import ROOT

PAGE = ROOT / "docs/compatibility.md"
MEASURED = ROOT / "infercheck-results/matrix"
PLANTED = "planted"
LEAST_AGREEMENT = 0.95


def _told(name, cells):
    print(f"{name}: {sum(cell.agrees for cell in cells)} of {len(cells)} agree", flush=True)
    for cell in cells:
        if not cell.agrees:
            print(f"    {cell}", flush=True)
    return [asdict(cell) for cell in cells]


def measure(real, name):
    if name == PLANTED:
        with vllm_that_stores_responses() as server:
            cells = [cell for key in FAULTS for cell in _told(", ".join(key), cells_of_fault(real, server, *key))]
    else:
        with SETUPS[name].start() as server:
            found, target = cells_of_setup(real, SETUPS[name], server)
        cells = _told(name, found)
        (MEASURED / f"{name}.probe.json").write_text(target.model_dump_json(indent=1))
    (MEASURED / f"{name}.json").write_text(json.dumps(cells, indent=1))


def report():
    """Writes the page from all that has been measured, in this run or before, and exits."""
    saved = {name: path for name in (PLANTED, *SETUPS) if (path := MEASURED / f"{name}.json").exists()}
    cells = {name: [Cell(**each) for each in json.loads(path.read_text())] for name, path in saved.items()}
    planted = cells.pop(PLANTED, [])
    PAGE.write_text(page(cells, planted))
    every_cell = [*planted, *(cell for some in cells.values() for cell in some)]
    agreeing, missed = sum(cell.agrees for cell in every_cell), sum(cell.misses_a_break for cell in every_cell)
    print(f"{agreeing} of {len(every_cell)} cells agree, and {missed} pass a library that breaks. Wrote {PAGE}")
    sys.exit(bool(missed) or agreeing < LEAST_AGREEMENT * len(every_cell))


def main():
    every_name = [PLANTED, *SETUPS]
    parser = argparse.ArgumentParser(prog="python -m tests.real.clients.matrix", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"measure only these again, of: {', '.join(every_name)}")
    names = parser.parse_args().names or every_name
    if unknown := set(names) - set(every_name):
        parser.error(f"no such set-up: {', '.join(sorted(unknown))}")
    MEASURED.mkdir(parents=True, exist_ok=True)
    with libraries() as real:
        for name in names:
            measure(real, name)
    report()


if __name__ == "__main__":
    main()
