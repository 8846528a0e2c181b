"""What reading and scheduling a long log costs: python -m tests.benchmarks.long_logs [ROWS...]

Each log is written newest first, and measured in a process of its own. Nothing is sent. `read` is what the command
does once, `check` is its pass against the context limit, and `build` is one worker making every request.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections import deque
from itertools import pairwise
from pathlib import Path

from infercheck.load.scenario import read_scenario
from infercheck.load.stages import plans
from infercheck.load.workload.own_rows import check_traces
from infercheck.load.workload.prepared import Preparation, PreparedPart
from infercheck.load.workload.replay import Destination
from infercheck.load.workload.source import Workload
from infercheck.protocols.core.request_spec import Model, Option
from tests.inputs import made_up_logs as logs


def write(path, rows):
    with path.open("w") as file:
        if path.suffix == ".csv":
            file.write("arrived_at,num_prefill_tokens,num_decode_tokens\n")
            file.writelines(f"{number / 50},{100 + number % 400},{10 + number % 90}\n" for number in range(rows, 0, -1))
            return
        messages = [logs.says("system", "You sell tickets. " * 20), logs.says("user", "Order NUMBER, please. " * 10)]
        template = json.dumps(logs.litellm(logs.Asked(0, messages, 150, 40, {"temperature": 0.2})))
        for number in range(rows, 0, -1):
            file.write(
                template.replace("NUMBER", str(number)).replace(str(logs.EPOCH_S), str(logs.EPOCH_S + number)) + "\n"
            )


def measure(path):
    marks = [time.process_time()]
    scenario = read_scenario("localhost:1", {"replay": str(path), "speed": 50}).value
    marks.append(time.process_time())
    part = PreparedPart(
        name="m", protocol="openai-chat", variant=None, model=Model("m"), options=(Option.FORCE_LENGTH,)
    )
    check_traces(scenario, [Destination(part.wire_protocol, "m", None)])
    marks.append(time.process_time())
    deque(Workload(scenario, Preparation("run", [[part]])).schedule(next(plans(scenario))), maxlen=0)
    marks.append(time.process_time())
    read, check, build = (after - before for before, after in pairwise(marks))
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    spooled = sum(file.stat().st_size for file in Path(tempfile.gettempdir()).glob("infercheck-*.sqlite"))
    sizes = f"peak {peak_mib:.0f} MiB; file {path.stat().st_size / 2**20:.0f} MiB, temporary {spooled / 2**20:.0f} MiB"
    print(f"{path.name}: read {read:.1f} s, check {check:.1f} s, build {build:.1f} s of CPU; {sizes}")


def main(counts):
    for rows in counts:
        for name in ("vidur.csv", "litellm.jsonl"):
            with tempfile.TemporaryDirectory() as folder:
                write(path := Path(folder, f"{rows}-{name}"), rows)
                subprocess.run([sys.executable, "-m", __spec__.name, path], check=True, env={"TMPDIR": folder})


if __name__ == "__main__":
    if sys.argv[1:] and not sys.argv[1].isdecimal():
        measure(Path(sys.argv[1]))
    else:
        main(map(int, sys.argv[1:] or (100_000, 1_000_000)))
