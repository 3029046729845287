"""Time ``logwatch explain --quick`` beside grep, ripgrep and mtail, and print Markdown tables.

    .venv/bin/python benchmarks/explain.py [--scale 0.1]

The logs come from ``make_log.py``, and mtail runs the program ``xla.mtail``. The peers come
from Debian's ``ripgrep`` and ``mtail``. Every command is a whole process on a warm page cache. The
commands take turns, so that a busy spell on the machine slows all of them, and each one's best run
counts. Every count that logwatch reports is held against the generator's.
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = ROOT / "examples" / "a100-gemm.log"
NEEDLES = ["-e", "buffer_comparator.cc", "-e", "Results do not match the reference"]
MEMORY_LIMIT_MB = 150
#: Memory is flat if ten times the input takes no more than this many times as much.
FLAT = 1.1


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float


class Log(NamedTuple):
    path: Path
    truth: dict[str, int]


def measure(command: list[str]) -> Run:
    # To a file, since grep stops at the first match when it writes to /dev/null.
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | {"LC_ALL": "C"}
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(command)} ended with status {process.returncode}")
    return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def race(commands: dict[str, list[str]], rounds: int) -> dict[str, Run]:
    """Return each command's best time and highest peak. mtail is slow, and gets two rounds."""
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    for number in range(rounds):
        for name, command in commands.items():
            if name != "mtail" or number in (0, rounds // 2):
                runs[name].append(measure(command))
    return {
        name: min(own)._replace(peak_mb=max(run.peak_mb for run in own))
        for name, own in runs.items()
    }


def logwatch(path: Path, *options: str) -> list[str]:
    return [
        str(Path(sys.executable).with_name("logwatch")),
        "explain",
        "--quick",
        str(path),
        *options,
    ]


def peers(path: Path) -> dict[str, list[str]]:
    return {
        "logwatch": logwatch(path),
        "grep -F": ["grep", "-c", "-F", *NEEDLES, str(path)],
        "ripgrep": ["rg", "-c", "-F", *NEEDLES, str(path)],
        "mtail": [
            *("mtail", "--one_shot", "--one_shot_format=prometheus", "--address", "127.0.0.1"),
            *(
                "--logtostderr",
                "--progs",
                str(ROOT / "benchmarks" / "xla.mtail"),
                "--logs",
                str(path),
            ),
        ],
    }


def generate(mode: str, megabytes: float, folder: Path) -> Log:
    """Write a log over the previous one, and check that logwatch counts it rightly."""
    path = folder / "benchmark.log"
    command = [
        sys.executable,
        ROOT / "benchmarks" / "make_log.py",
        mode,
        "--mb",
        str(megabytes),
        "--out",
        path,
    ]
    truth = json.loads(subprocess.check_output(list(map(str, command))))
    os.sync()
    totals = json.loads(subprocess.check_output(logwatch(path, "--format", "json")))["totals"]
    found = [totals[name] for name in ("comparisons", "samples", "kernels", "unparsed")]
    if found != [truth["comparisons"], truth["difference_lines"], truth["kernels"], 0]:
        sys.exit(f"wrong counts on the {mode} log: {totals}, but the generator made {truth}")
    return Log(path, truth)


def hard_cases(storm: Path, folder: Path) -> None:
    """Time the inputs that the short cuts do not cover, made from the start of a storm."""

    def lines() -> Iterator[str]:  # not a list: a child's peak memory starts from its parent's
        with storm.open() as file:
            yield from islice(file, 220_000)

    docker = (json.dumps({"log": line, "stream": "stderr"}) + "\n" for line in lines())
    # Indices of its own make every block a kernel of its own.
    distinct = (line.replace(" at ", f" at {n // 11 + 1}000") for n, line in enumerate(lines()))
    print("\n| Hard case | MB | seconds | peak MB |\n|---|--:|--:|--:|")
    path = folder / "hard.log"
    for title, text in (
        ("A storm in Docker's JSON", docker),
        ("Every block a new kernel", distinct),
    ):
        with path.open("w") as file:
            file.writelines(text)
        run = measure(logwatch(path))
        print(
            f"| {title} | {path.stat().st_size / 1e6:.0f} | {run.seconds:.1f} | {run.peak_mb:.0f} |"
        )


def print_runs(title: str, log: Log, runs: dict[str, Run]) -> None:
    print(f"\n| {title} | seconds | CPU seconds | MB/s | peak MB |\n|---|--:|--:|--:|--:|")
    for name in ("logwatch", "grep -F", "ripgrep", "mtail"):
        run = runs[name]
        speed = log.truth["bytes"] / 1e6 / run.seconds
        print(
            f"| {name} | {run.seconds:.3f} | {run.cpu_seconds:.3f} | {speed:,.0f} "
            f"| {run.peak_mb:.0f} |"
        )


def print_target(what: str, value: float, bound: str, limit: float) -> None:
    met = value >= limit if bound == "at least" else value <= limit
    print(f"| {what} | {value:.3g} | {bound} {limit:g} | {'met' if met else 'MISSED'} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=1.0, help="of the logs' sizes")
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    if missing := [tool for tool in ("grep", "rg", "mtail") if not shutil.which(tool)]:
        sys.exit(f"install the peers first: {', '.join(missing)}")

    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    start_up = {
        "example": logwatch(EXAMPLE),
        "imports": [sys.executable, "-c", "import numpy, pydantic, typer"],
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log = generate("training", 1000 * args.scale, folder)
        training = race(peers(log.path) | start_up, args.rounds)
        print_runs(f"Training log, {1000 * args.scale:g} MB", log, training)
        log = generate("storm", 100 * args.scale, folder)
        storm = race(peers(log.path), args.rounds)
        print_runs(f"Storm, {100 * args.scale:g} MB", log, storm)
        hard_cases(log.path, folder)
        tenfold = {
            mode: measure(logwatch(generate(mode, size * args.scale, folder).path))
            for mode, size in (("training", 10_000), ("storm", 1000))
        }

    ours, example = training["logwatch"], training["example"].seconds
    scan = ours.seconds - example
    print(f"\nStart-up (the A100 example): {example:.3f} s.", end=" ")
    print(f"Importing numpy, pydantic and typer: {training['imports'].seconds:.3f} s.", end=" ")
    print(
        f"Less start-up, the training log takes {scan / training['ripgrep'].seconds:.1f}", end=" "
    )
    print("times as long as with ripgrep.\n\n| Measure | Result | Target | |\n|---|--:|---|---|")
    print_target(
        "Training: throughput over mtail's",
        training["mtail"].seconds / ours.seconds,
        "at least",
        30,
    )
    print_target(
        "Training: time less start-up, over grep's",
        scan / training["grep -F"].seconds,
        "at most",
        1.5,
    )
    print_target(
        "Storm: throughput over mtail's",
        storm["mtail"].seconds / storm["logwatch"].seconds,
        "at least",
        3,
    )
    print_target("Start-up over the imports'", example / training["imports"].seconds, "at most", 2)
    for mode, run in (("training", ours), ("storm", storm["logwatch"])):
        print_target(f"Peak MB, {mode}", run.peak_mb, "at most", MEMORY_LIMIT_MB)
        growth = tenfold[mode].peak_mb / run.peak_mb
        print_target(f"Peak at ten times the size over that, {mode}", growth, "at most", FLAT)


if __name__ == "__main__":
    main()
