"""``logwatch check-step``."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from logwatch.cli import console, files
from logwatch.model.errors import LogwatchError
from logwatch.report.forms import Form
from logwatch.report.progress import activity

if TYPE_CHECKING:
    from logwatch.model.step import StepCheck


def check_step_command(
    target: Annotated[
        str,
        typer.Argument(
            metavar="MODULE:NAME",
            help="A file or a dotted module, and its function that returns (step, args).",
        ),
    ],
    form: Annotated[
        Form | None, typer.Option("--format", help="Default: by --output's suffix, or else text.")
    ] = None,
    output: files.OutputOption = None,
    repro: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py", help="Write the faulty operations as a script of their own."
        ),
    ] = None,
    repro_data: Annotated[
        bool, typer.Option("--repro-data", help="Put your own values in it, and not made-up ones.")
    ] = False,
    budget: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            help="Compile at most N programs to find the line. 0 gives only the answer.",
        ),
    ] = None,
    no_cures: Annotated[
        bool, typer.Option("--no-cures", help="Find the line, but try no cures.")
    ] = False,
    textfile: Annotated[
        str | None,
        typer.Option(metavar="FILE.prom", help="Write the result as metrics, for node_exporter."),
    ] = None,
    push: Annotated[
        str | None,
        typer.Option(
            metavar="URL", envvar="LOGWATCH_STEP_PUSH", help="Send them to this Pushgateway."
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Their label 'step'. Default: MODULE:NAME."),
    ] = None,
) -> None:
    """Check a whole JAX step: is it miscompiled, and on which line?

    NAME() returns (step, args) or (step, args, kwargs): your jitted function, and real inputs on
    the job's devices. The compiled step is held against one that runs a primitive at a time, and
    one in float64. The module is imported and run, so logwatch must be in the job's environment.

    \b
    Examples:
      logwatch check-step canary.py:train_step -o step.html --repro repro.py
      logwatch check-step canary:train_step --push localhost:9091 --name nightly

    Exit status: 0 only if the step is not affected; 1 if it is, or that is unknown; 2 for a wrong
    call, a step that cannot be run, or a file or metrics that cannot be written.
    """
    from logwatch.report.view.step import step_view

    module = target.rpartition(":")[0]
    inputs = [module, module.replace(".", os.sep) + ".py"]
    output = files.checked_output(output, inputs)
    _check_repro(repro, repro_data, output, inputs)
    result = script = None
    try:
        export = _start_export(name or target, files.checked_output(textfile, inputs), push)
        try:
            with console.stdout_to_stderr():
                result = _check(target, budget, cure=not no_cures)
                script = _reproducer(result, repro, with_data=repro_data) if repro else None
        finally:
            is_exported = export(result)
    except LogwatchError as error:
        console.fail(str(error))
    finally:
        console.stdout_to_stderr_at_exit()
    is_saved = not (repro and script) or files.saved(repro, script)
    if script and is_saved:
        values = "your own values" if repro_data else "none of your data"
        result.notes.append(f"The reproducer is in {repro}. It holds {values}.")
    chosen = form or Form.of(output)
    view = step_view(result, chosen)
    files.deliver_result(result, view, chosen, output)
    if output and view.answer:
        files.announce(output, view.answer.headline)
    if not (is_exported and is_saved):
        raise typer.Exit(console.EXIT_BAD_INPUT)
    if result.affected != "no":
        raise typer.Exit(console.EXIT_FOUND)


def _check_repro(repro: str | None, with_data: bool, output: str | None, inputs: list[str]) -> None:
    """End the command now, and not after its work, if the reproducer could not be written."""
    if repro is None:
        if with_data:
            console.fail("--repro-data needs --repro FILE.py")
    elif files.checked_output(repro, inputs) is None:
        console.fail("--repro needs a file, as the report goes to standard output")
    elif output and os.path.realpath(output) == os.path.realpath(repro):
        console.fail("--repro and --output name the same file")


def _start_export(
    name: str, textfile: str | None, push: str | None
) -> "Callable[[StepCheck | None], bool]":
    """Publish that the check is running, and return the function that publishes its end."""
    if textfile is None and push is None:
        return lambda _: True
    from logwatch.monitor.serve.step_metrics import StepExporter

    exporter = StepExporter(name, textfile, push, console.complain)
    exporter.start()
    return exporter.finish


def _check(target: str, budget: int | None, *, cure: bool) -> "StepCheck":
    from logwatch.checker import StepChecker
    from logwatch.step.target import load_step

    budget = StepChecker.budget if budget is None else budget
    # Loading is outside the progress line, as the user's code may draw bars or ask questions.
    step, args, kwargs = load_step(target)
    with activity() as progress:
        checker = StepChecker(
            locate=budget > 0, cure=cure and budget > 0, budget=budget, progress=progress
        )
        return checker.check(step, *args, **kwargs)


def _reproducer(result: "StepCheck", file: str, *, with_data: bool) -> str | None:
    try:
        return result.reproducer(with_data=with_data)
    except LogwatchError as error:
        console.complain(f"{file} was not written: {error}")
        return None
