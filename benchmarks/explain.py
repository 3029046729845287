"""Time ``logwatch explain --quick`` beside grep, ripgrep and mtail, and print Markdown tables.

    .venv/bin/python benchmarks/explain.py [--scale 0.1] [--against CHECKOUT] [--no-peers] [--brief]

The logs come from ``make_log.py``, and mtail runs the program ``xla.mtail``. The peers come
from Debian's ``ripgrep`` and ``mtail``. Every command is a whole process on a warm page cache. The
commands take turns, so that a busy spell on the machine slows all of them, and each one's best run
counts. Every count that logwatch reports is held against the generator's.

``--against`` also times the logwatch in another checkout's ``.venv``, and prints the ratios.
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
MTAIL_PROGRAM = ROOT / "benchmarks" / "xla.mtail"
PROGRAM = Path(sys.executable).with_name("logwatch")
OTHER = "other checkout"
IMPORTS = "import numpy, pydantic, typer"
NEEDLES = ["-e", "buffer_comparator.cc", "-e", "Results do not match the reference"]
MEMORY_LIMIT_MB = 150
#: Memory is flat if ten times the input takes no more than this many times as much.
FLAT = 1.1


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float


#: For each case, the run of each command.
Results = dict[str, dict[str, Run]]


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
    """Return each command's best times and highest peak. mtail is slow, and gets two rounds."""
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    for number in range(rounds):
        for name, command in commands.items():
            if name != "mtail" or number in (0, rounds // 2):
                runs[name].append(measure(command))
    return {
        name: Run(
            min(r.seconds for r in own),
            min(r.cpu_seconds for r in own),
            max(r.peak_mb for r in own),
        )
        for name, own in runs.items()
    }


def logwatch(path: Path, *options: str, program: Path = PROGRAM) -> list[str]:
    return [str(program), "explain", "--quick", str(path), *options]


def contenders(path: Path, against: Path | None, *, peers: bool) -> dict[str, list[str]]:
    commands = {"logwatch": logwatch(path)}
    if against:
        commands[OTHER] = logwatch(path, program=against)
    if peers:
        commands["grep -F"] = ["grep", "-c", "-F", *NEEDLES, str(path)]
        commands["ripgrep"] = ["rg", "-c", "-F", *NEEDLES, str(path)]
        commands["mtail"] = [
            *("mtail", "--one_shot", "--one_shot_format=prometheus", "--address", "127.0.0.1"),
            *("--logtostderr", "--progs", str(MTAIL_PROGRAM), "--logs", str(path)),
        ]
    return commands


def generate(mode: str, megabytes: float, folder: Path) -> Path:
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
    return path


def hard_cases(storm: Path, folder: Path, against: Path | None) -> Results:
    """Time the inputs that the short cuts do not cover, made from the start of a storm."""

    def lines() -> Iterator[str]:  # not a list: a child's peak memory starts from its parent's
        with storm.open() as file:
            yield from islice(file, 220_000)

    docker = (json.dumps({"log": line, "stream": "stderr"}) + "\n" for line in lines())
    # Indices of its own make every block a kernel of its own.
    distinct = (line.replace(" at ", f" at {n // 11 + 1}000") for n, line in enumerate(lines()))
    path = folder / "hard.log"
    results = {}
    for title, text in (
        ("A storm in Docker's JSON", docker),
        ("Every block a new kernel", distinct),
    ):
        with path.open("w") as file:
            file.writelines(text)
        results[title] = race(contenders(path, against, peers=False), 1)
        print_runs(title, path, results[title])
    return results


def print_runs(title: str, path: Path, runs: dict[str, Run]) -> None:
    size = path.stat().st_size / 1e6
    print(f"\n| {title}, {size:,.0f} MB | seconds | CPU seconds | MB/s | peak MB |")
    print("|---|--:|--:|--:|--:|")
    for name, run in runs.items():
        print(
            f"| {name} | {run.seconds:.3f} | {run.cpu_seconds:.3f} | {size / run.seconds:,.0f} "
            f"| {run.peak_mb:.0f} |"
        )


def print_ratios(results: Results) -> None:
    print("\n| This checkout over the other | seconds | CPU seconds | peak MB |\n|---|--:|--:|--:|")
    for title, runs in results.items():
        pairs = zip(runs["logwatch"], runs[OTHER], strict=True)
        print(f"| {title} | {' | '.join(f'{ours / theirs:.2f}' for ours, theirs in pairs)} |")


def print_target(what: str, value: float, bound: str, limit: float) -> None:
    met = value >= limit if bound == "at least" else value <= limit
    print(f"| {what} | {value:.3g} | {bound} {limit:g} | {'met' if met else 'MISSED'} |")


def print_targets(results: Results, tenfold: dict[str, Run]) -> None:
    """Print the targets whose measurements were made."""
    start_up = results["Start-up"]["logwatch"].seconds
    training, storm = results["Training log"], results["Storm"]
    print("\n| Measure | Result | Target | |\n|---|--:|---|---|")
    if "mtail" in training:
        for mode, runs, least in (("Training", training, 30), ("Storm", storm, 3)):
            speed_up = runs["mtail"].seconds / runs["logwatch"].seconds
            print_target(f"{mode}: throughput over mtail's", speed_up, "at least", least)
        over_grep = (training["logwatch"].seconds - start_up) / training["grep -F"].seconds
        print_target("Training: time less start-up, over grep's", over_grep, "at most", 1.5)
    over_imports = start_up / results["Start-up"][IMPORTS].seconds
    print_target("Start-up over the imports'", over_imports, "at most", 2)
    for mode, run in (("training", training["logwatch"]), ("storm", storm["logwatch"])):
        print_target(f"Peak MB, {mode}", run.peak_mb, "at most", MEMORY_LIMIT_MB)
        if mode in tenfold:
            growth = tenfold[mode].peak_mb / run.peak_mb
            print_target(f"Peak at ten times the size over that, {mode}", growth, "at most", FLAT)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=1.0, help="of the logs' sizes")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="or its logwatch command")
    parser.add_argument("--no-peers", action="store_true", help="leave out grep, ripgrep and mtail")
    parser.add_argument(
        "--brief", action="store_true", help="leave out hard cases and tenfold logs"
    )
    args = parser.parse_args()
    against = args.against
    if against and against.is_dir():
        against = against / ".venv" / "bin" / "logwatch"
    if against and not against.is_file():
        sys.exit(f"{against} does not exist: run scripts/setup in that checkout")
    missing = [tool for tool in ("grep", "rg", "mtail") if not shutil.which(tool)]
    if missing and not args.no_peers:
        sys.exit(f"install the peers first, or give --no-peers: {', '.join(missing)}")

    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    commands = contenders(EXAMPLE, against, peers=False) | {
        IMPORTS: [sys.executable, "-c", IMPORTS]
    }
    results = {"Start-up": race(commands, args.rounds)}
    print_runs("Start-up (the A100 example)", EXAMPLE, results["Start-up"])
    sizes = {"training": 1000 * args.scale, "storm": 100 * args.scale}
    tenfold = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for title, mode in (("Training log", "training"), ("Storm", "storm")):
            path = generate(mode, sizes[mode], folder)
            results[title] = race(contenders(path, against, peers=not args.no_peers), args.rounds)
            print_runs(title, path, results[title])
        if not args.brief:
            results |= hard_cases(path, folder, against)
            for mode, size in sizes.items():
                tenfold[mode] = measure(logwatch(generate(mode, 10 * size, folder)))
    print_targets(results, tenfold)
    if against:
        print_ratios(results)


if __name__ == "__main__":
    main()
