"""``logwatch replay``."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from logwatch.cli import console, files
from logwatch.read.sources import describe
from logwatch.replay.options import TIMEOUT, ReplayError, ReplayOptions, UnavailableError
from logwatch.report.text import WIDTH
from logwatch.version import VERSION

if TYPE_CHECKING:
    from logwatch.model.replay import Replay
    from logwatch.replay.fusion_index import ReplayTarget

_TRY_THE_CPU = "--device cpu runs it without a GPU, but says nothing about Triton or cuBLAS."


class Device(StrEnum):
    GPU = "gpu"
    CPU = "cpu"


def replay_command(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="HLO_OR_DUMP", help="An HLO file or --xla_dump_to folder; any autotune log."
        ),
    ],
    kernel: Annotated[
        str | None, typer.Option(metavar="NAME", help="One fusion. Default: every GEMM fusion.")
    ] = None,
    inputs: Annotated[
        str | None, typer.Option(metavar="FILE.npz", help="Your own operands, in their order.")
    ] = None,
    device: Annotated[
        Device, typer.Option(help="cpu gives no verdict about Triton or cuBLAS.")
    ] = Device.GPU,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The job's Python. Default: logwatch's.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="The limit for each step of a worker.")
    ] = TIMEOUT,
    repro: Annotated[
        str | None, typer.Option(metavar="FILE.py", help="Write a script for a bug report.")
    ] = None,
    form: files.PlainOption = None,
    output: files.OutputOption = None,
) -> None:
    """Measure both sides of a fusion against float64.

    It runs the fusion through Triton and through cuBLAS, and needs jax and an NVIDIA GPU.

    \b
    Examples:
      logwatch replay /tmp/xla_dump --python ~/job/.venv/bin/python
      logwatch replay /tmp/xla_dump autotune.txt --kernel gemm_fusion_dot.3 --repro bug.py
      logwatch replay fusion.hlo --device cpu

    Exit status: 0 if no gate fails; 1 if one does; otherwise 2 if a fusion could not be run.
    """
    from logwatch.model.replay import ReplayReport
    from logwatch.replay.fusion_index import find_fusions
    from logwatch.report.view.replay import render_replays, render_replays_json

    if not timeout > 0:
        console.fail("--timeout must be more than 0")
    form, output = files.plain_target(
        form, output, paths, "replay", " For a page, use explain --replay."
    )
    options = ReplayOptions(
        python or sys.executable, "cpu" if device is Device.CPU else "gpu", timeout
    )
    try:
        found, notices = find_fusions(paths, kernel)
        if len(found) > 1 and (repro or inputs):
            console.fail(_several(found, "--repro" if repro else "--inputs", kernel))
        if repro:
            _write_script(found[0], repro)
        replays = _replay_all(found, options, inputs)
    except UnavailableError as error:
        console.fail(f"{error}. {_TRY_THE_CPU}" if "no NVIDIA GPU" in str(error) else str(error))
    except ReplayError as error:
        console.fail(str(error))
    report = ReplayReport(schema=1, logwatch=VERSION, replays=replays, notices=notices)
    if form is files.Plain.JSON:
        text = render_replays_json(report)
    elif output:
        text = render_replays(report, width=WIDTH, colour=False)
    else:
        text = render_replays(report, width=console.text_width(), colour=console.wants_colour())
    files.deliver([text], output)
    for replay in replays:
        if replay.error:
            console.complain(f"{replay.name or replay.file}: {replay.error}")
    if any(replay.fails_a_gate for replay in replays):
        raise typer.Exit(console.EXIT_FOUND)
    if any(replay.error for replay in replays):
        raise typer.Exit(console.EXIT_BAD_INPUT)


def _several(found: list["ReplayTarget"], option: str, kernel: str | None) -> str:
    choices = [(one.operation.file if kernel else one.operation.name) or "?" for one in found]
    choices = list(dict.fromkeys(choices))
    listed = ", ".join(choices[:12]) + (", and more" if choices[12:] else "")
    remedy = "pass one of these files" if kernel else "name one with --kernel"
    return f"{option} is for one fusion, and there are {len(found)}; {remedy}: {listed}"


def _write_script(found: "ReplayTarget", path: str) -> None:
    from logwatch.replay.reproducer import script_of
    from logwatch.replay.task import PreparedFusion

    try:
        Path(path).write_text(script_of(PreparedFusion(*found)))
    except OSError as error:
        raise ReplayError(f"{path}: {describe(error)}") from error
    console.complain(f"wrote {path}")


def _replay_all(
    found: list["ReplayTarget"], options: ReplayOptions, inputs: str | None
) -> list["Replay"]:
    from logwatch.replay.replayer import Replayer, outline
    from logwatch.replay.task import load_inputs

    own = load_inputs(inputs) if inputs else None
    replays: list[Replay] = []
    with Replayer(options) as session:
        for number, one in enumerate(found, 1):
            if sys.stderr.isatty():
                console.complain(f"replaying {one.operation.name} ({number} of {len(found)})")
            try:
                replays.append(session.replay(*one, own))
            except UnavailableError as error:
                if not any(replay.sides for replay in replays):
                    raise
                # A kernel has taken the GPU down. What was measured before that still counts.
                for left in found[number - 1 :]:
                    replays.append(outline(left.operation))
                    replays[-1].error = str(error)
                break
    return replays
