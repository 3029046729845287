"""``logwatch fix``."""

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from logwatch.cli import console, files, gating, replaying
from logwatch.model.errors import LogwatchError
from logwatch.model.report import Report
from logwatch.pipeline.explain import existing_dumps, explain
from logwatch.replay.options import TIMEOUT, ReplayOptions
from logwatch.report.forms import Form
from logwatch.report.text import lay_out_text

if TYPE_CHECKING:
    from logwatch.judge.stages import JudgedKernel
    from logwatch.model.fix import FixReport
    from logwatch.run.evidence import RunEvidence


def fix_command(
    logs: Annotated[
        list[str],
        typer.Argument(metavar="LOG", help="The job's log and autotune log; - is standard input."),
    ],
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The file of pins (.txt). Its pins are kept."
        ),
    ],
    dump: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH", help="An --xla_dump_to folder, HLO file, autotune log or results file."
        ),
    ] = None,
    same_run: gating.SameRunOption = False,
    merge: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Other pins of yours, to copy in.")
    ] = None,
    replay: Annotated[
        bool, typer.Option("--replay", help="Measure each tile on a GPU before it is pinned.")
    ] = False,
    python: replaying.PythonOption = None,
    replay_timeout: replaying.TimeoutOption = TIMEOUT,
    form: Annotated[
        files.Plain, typer.Option("--format", help="Of the report on standard output.")
    ] = files.Plain.TEXT,
    parsers: files.ParsersOption = None,
) -> None:
    """Pin each kernel at risk to a right configuration.

    It takes the fastest that the evidence shows to be right, and prints the settings that load the
    pins. XLA tunes all other kernels as usual.

    \b
    Examples:
      logwatch fix train.log --dump /tmp/xla_dump -o pins.txt
      logwatch fix train.log --dump /tmp/xla_dump -o pins.txt --replay

    Exit status: 0 if all is pinned, or nothing needs it; 1 if something is left at risk or in
    doubt; 2 if a file cannot be used.
    """
    from logwatch.fix.pin_file import read_own_pins
    from logwatch.fix.runner import FixRequest, fix
    from logwatch.fix.settings import loaded_files
    from logwatch.report.view.fix import fix_view

    if python and not replay:
        console.fail("--python needs --replay")
    path = _checked_pin_file(output)
    options = ReplayOptions(python or sys.executable, timeout=replay_timeout) if replay else None
    judged: list[JudgedKernel] = []
    try:
        own = [read_own_pins(file) for file in merge or ()]
        dumps = existing_dumps(dump or [])
        with console.progress_bars() as (reading, searching):
            report = explain(
                logs,
                dump=dumps,
                same_run=same_run,
                replay=options or False,
                parsers=parsers or (),
                progress=reading,
                search_progress=searching,
                excerpts=False,
                on_judged=judged.extend,
            )
        # What a damaged log has lost could be the very comparison that speaks against a pin.
        for entry in report.failed_inputs:
            console.complain(f"{entry.file}: {entry.error}")
        if report.failed_inputs:
            raise typer.Exit(console.EXIT_BAD_INPUT)
        request = FixRequest(path, dumps, own, loaded_files(os.environ, dumps), options)
        result = fix(report, judged, request)
    except LogwatchError as error:
        console.fail(str(error))
    files.deliver_result(result, fix_view(result, report), Form(form), None)
    if not result.is_done:
        raise typer.Exit(console.EXIT_FOUND)


class RunFixer:
    """``run --fix``. It is made before the job starts, so that a wrong call costs no run."""

    def __init__(self, file: str, report_file: str | None, *, quick: bool) -> None:
        if quick:
            console.fail(
                "--quick keeps to the log, which proves no pin, so it cannot go with --fix"
            )
        self._path, self._folder = _checked_pin_file(file), os.getcwd()
        if report_file and os.path.realpath(report_file) == os.path.realpath(self._path):
            console.fail(f"{file} cannot hold both the pins and the report")
        self.judged: list[JudgedKernel] = []
        self._result: FixReport | None = None
        self._error = ""

    def pin(self, report: Report, evidence: "RunEvidence") -> None:
        """Write the pins, and let the report's steps say so. A failure spares the report."""
        from logwatch.fix.runner import FixRequest, fix
        from logwatch.fix.settings import loaded_files
        from logwatch.fix.steps import update_steps

        named = evidence.pin_files or loaded_files(os.environ, evidence.dumps)
        # The report is made inside the run's own folder.
        loaded = [os.path.join(self._folder, path) for path in named]
        request = FixRequest(self._path, evidence.dumps, loaded=loaded, is_run=True)
        try:
            self._result = fix(report, self.judged, request)
        except LogwatchError as error:
            self._error = str(error)
        else:
            update_steps(report, self._result)

    def tell(self, report: Report) -> bool:
        """Print the result on standard error, and say whether nothing is left at risk."""
        from logwatch.report.view.fix import fix_view

        if not self._result:
            console.complain(f"no pins: {self._error}")
            return False
        # The run's own report has the notes.
        brief = self._result.model_copy(update={"notices": []})
        with suppress(OSError):
            print(
                f"\nlogwatch fix:\n{lay_out_text(fix_view(brief, report))}",
                end="",
                file=sys.stderr,
                flush=True,
            )
        return self._result.is_done


def _checked_pin_file(file: str) -> str:
    """Return the absolute path of a file of pins, or end the command if it could not take any."""
    from logwatch.fix.pin_file import check_destination

    try:
        check_destination(file)
    except LogwatchError as error:
        console.fail(str(error))
    if not files.can_write(file):
        console.fail(f"cannot write {file}: its place is not writable")
    return os.path.abspath(file)
