"""``logwatch replay``."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from logwatch.cli import console, files
from logwatch.replay.options import TIMEOUT, ReplayError, ReplayOptions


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
    from logwatch.replay.runner import replay_dumps
    from logwatch.report.view.replay import replay_view

    if not timeout > 0:
        console.fail("--timeout must be more than 0")
    chosen, output = files.plain_target(
        form, output, paths, "replay", " For a page, use explain --replay."
    )
    options = ReplayOptions(
        python or sys.executable, "cpu" if device is Device.CPU else "gpu", timeout
    )
    try:
        report = replay_dumps(
            paths,
            options,
            name=kernel,
            inputs_file=inputs,
            script_file=repro,
            announce=console.complain,
            progress=console.complain if sys.stderr.isatty() else None,
        )
    except ReplayError as error:
        console.fail(str(error))
    files.deliver_result(report, replay_view(report), chosen, output)
    for replay in report.replays:
        if replay.error:
            console.complain(f"{replay.name or replay.file}: {replay.error}")
    if any(replay.fails_a_gate for replay in report.replays):
        raise typer.Exit(console.EXIT_FOUND)
    if any(replay.error for replay in report.replays):
        raise typer.Exit(console.EXIT_BAD_INPUT)
