"""Measures infercheck, and whichever peers are given, against the metronome. Prints the tables of docs/measurements.md.

python -m tests.benchmarks [CASE ...] [--runs 3] [--vllm-rs FILE] [--sglang-python FILE] [--tokenizer DIR]
"""

import argparse
import os
import platform
import shutil
import tempfile
from pathlib import Path

from tests.benchmarks import cases, tools
from tests.benchmarks.bench import Bench

CASES = {
    "peers": cases.plain_text,
    "reasoning": cases.reasoning,
    "lognormal": cases.lognormal_lengths,
    "content": cases.content_checks,
    "hidden": cases.hidden_failures,
    "tls": cases.over_tls,
    "open-loop": cases.open_loop,
    "slow-streams": cases.slow_streams,
    "million": cases.a_million_requests,
    "large": cases.large_prompts_and_replies,
    "start": cases.start_up,
    "streams": cases.streams_on_one_core,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; default: all")
    parser.add_argument("--runs", type=int, default=3, help="of each row that compares tools or settings")
    parser.add_argument("--tokenizer", type=Path, help="a folder with GPT-2's tokenizer files, which the peers need")
    for name in tools.PEERS:
        parser.add_argument(f"--{name}", dest=name, default=shutil.which(name), metavar="FILE")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    programs = {name: Path(program).absolute() for name in tools.PEERS if (program := getattr(arguments, name))}
    if programs and not arguments.tokenizer:
        parser.error("the peers need --tokenizer")
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        parser.error("the server and the client need a core each")
    peers = [tools.PEERS[name](program, arguments.tokenizer.absolute()) for name, program in programs.items()]
    print(f"{_processor()}, {len(cores)} cores, Linux {platform.release()}, Python {platform.python_version()}\n")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), cores[0], cores[-1], arguments.runs, peers)
        _write_bytecode(bench)
        for name in arguments.cases or CASES:
            print(f"### {name}\n\n{_table(list(CASES[name](bench)))}\n", flush=True)


def _write_bytecode(bench):
    """pip does this on installing, but uv leaves it to the first run, which then takes twice as long to start."""
    folder = bench.new_folder()
    with bench.server(ttft_ms=1, itl_ms=0) as server:
        bench.run(cases.OURS.command(tools.Load(server.url, 1, 1), folder), folder)


def _processor():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())


def _table(rows):
    rows.insert(1, ["---"] * len(rows[0]))
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


main()
