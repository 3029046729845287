"""Test logwatch on this machine's NVIDIA GPU, in at most 8 minutes and with no network.

It makes XLA's autotuner report real mismatches, and runs explain, fix, replay and check-step on
them. It prints a table of what held, and leaves one archive without paths or names.

Examples:
  scripts/gpu-check --python ~/job/.venv/bin/python
  scripts/gpu-check --prepare       # beforehand, with a network: fetch logwatch's dependencies
  scripts/gpu-check --device cpu    # a rehearsal, which shows nothing about a GPU

Exit status: 0 if it held on a GPU; 1 if a step failed; 2 for a wrong call; 3 if nothing failed,
but too little was shown, as in any run without a GPU.
"""

import argparse
import faulthandler
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from gpu_check import wheels
from gpu_check.analysis import Analyst
from gpu_check.archive import write_archive
from gpu_check.capture import Capturer
from gpu_check.job import PROGRAMS
from gpu_check.outcomes import EXIT_FAILED, EXIT_WRONG_CALL, HEADING
from gpu_check.processes import Runner
from gpu_check.session import Session

SECONDS = 480
#: The steps end this long before the limit, which leaves time to pack the archive.
_PACKING_SECONDS = 25
#: This long before it, the process ends itself, should it hang on a file system.
_WATCHDOG_SECONDS = 3


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "scripts/gpu-check",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "--python", metavar="PATH", default=sys.executable, help="a Python with jax (default: this)"
    )
    add("-o", "--output", metavar="FILE", type=Path, help="the archive (default: gpu-check.tar.gz)")
    add("--program", action="append", choices=PROGRAMS, help="run only this one; may be repeated")
    add("--seconds", type=int, default=SECONDS, help="the time limit (default: %(default)s)")
    add(
        "--wheels",
        metavar="DIR",
        type=Path,
        help="the folder that --prepare fills (default: build/gpu-check-wheels)",
    )
    where = parser.add_mutually_exclusive_group().add_argument
    where("--device", choices=("gpu", "cpu"), default="gpu", help="cpu is a rehearsal")
    where("--target", metavar="FILE", type=Path, help="only compile, for this GpuTargetConfigProto")
    where(
        "--prepare",
        nargs="*",
        metavar="3.N",
        help=f"only download the wheels, for these Pythons (default: {' '.join(wheels.PYTHONS)})",
    )
    add("--machine", choices=("x86_64", "aarch64"), default="x86_64", help="the CPU for --prepare")
    return parser


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    wheel_folder = (options.wheels or wheels.DEFAULT_FOLDER).absolute()
    if options.prepare is not None:
        return _prepare(wheel_folder, options.prepare or wheels.PYTHONS, options.machine)
    where = str(options.target.absolute()) if options.target else options.device
    default_name = "gpu-check.tar.gz" if where == "gpu" else "gpu-check-rehearsal.tar.gz"
    output = (options.output or Path(default_name)).absolute()
    if not (python := shutil.which(options.python)):
        parser.error(f"--python: {options.python} is not a program")
    if output.is_dir() or not (output.parent.is_dir() and os.access(output.parent, os.W_OK)):
        parser.error(f"--output: {output} cannot be written")
    if output.exists():
        parser.error(f"{output} exists, and may be hard to make again: move it, or pass --output")
    if options.target and not options.target.is_file():
        parser.error(f"--target: {options.target} is not a file")
    if options.wheels and not any(wheel_folder.glob("*/*.whl")):
        parser.error(f"--wheels: {options.wheels} holds none; fill it with --prepare")
    if options.seconds <= _PACKING_SECONDS:
        parser.error(f"--seconds must be more than {_PACKING_SECONDS}, which packing may take")
    programs = list(dict.fromkeys(options.program or PROGRAMS))
    return _test(os.path.abspath(python), where, programs, wheel_folder, output, options.seconds)


def _prepare(folder: Path, pythons: list[str] | tuple[str, ...], machine: str) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        _say("--prepare needs Python 3.11 or later")
        return EXIT_WRONG_CALL
    try:
        size = wheels.prepare(folder, pythons, machine)
    except (OSError, subprocess.CalledProcessError) as error:
        _say(f"The wheels were not fetched: {getattr(error, 'strerror', 'pip failed')}.")
        return EXIT_FAILED
    _say(f"{folder} holds {size / 2**20:.0f} MiB. Take it to the GPU's machine with this checkout.")
    return 0


def _test(
    python: str, where: str, programs: list[str], wheel_folder: Path, output: Path, seconds: int
) -> int:
    faulthandler.dump_traceback_later(seconds - _WATCHDOG_SECONDS, exit=True)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch, "files")
        folder.mkdir()
        runner = Runner(folder, seconds - _PACKING_SECONDS)
        capturer = Capturer(runner, python, where)
        session = Session(runner, capturer, Analyst(runner, capturer, Path(scratch)), _say)
        results = session.results
        _say(HEADING)
        try:
            session.capture(programs)
            # The captures are safe from here on, even if this process is killed.
            with suppress(OSError):
                write_archive(output, folder, results, runner.history)
            session.analyse(programs, wheel_folder)
        except KeyboardInterrupt:
            results.is_interrupted = True
        _say(f"\n{results.headline()}")
        try:
            write_archive(output, folder, results, runner.history)
        except OSError as error:
            _say(f"{output} cannot be written: {error.strerror}")
            return EXIT_FAILED
    _say(f"The archive is {output} ({output.stat().st_size / 1024:.0f} KiB).")
    return results.exit_status()


def _say(text: object) -> None:
    # A terminal that has gone away must not cost the archive.
    with suppress(OSError):
        print(str(text).encode("ascii", "replace").decode(), flush=True)
