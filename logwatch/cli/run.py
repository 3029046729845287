"""``logwatch run``."""

import os
import sys
from contextlib import suppress
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from logwatch.cli import console, files, gating
from logwatch.judge.gate import ReportGate
from logwatch.judge.regression import FACTOR
from logwatch.model.errors import LogwatchError
from logwatch.parse.catalog import load_catalog
from logwatch.pipeline import explain
from logwatch.read.sources import describe
from logwatch.report.forms import Form, LogHeads, render
from logwatch.report.view.overview import headline
from logwatch.xla.autotuners import VERBOSE_ENVIRONMENT

if TYPE_CHECKING:
    from logwatch.run.evidence import RunEvidence

#: Everything after the command's first word is the command's, with or without "--".
CONTEXT = {"allow_interspersed_args": False}
_CACHE = "a hit in jax's compilation cache skips XLA's check"


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    HTML = "html"
    KUBERNETES = "kubernetes"


def run_command(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND", help="The job.")
    ] = None,
    report: Annotated[
        str | None,
        typer.Option(
            "--report", "--output", "-o", metavar="FILE", help="Report here; {rank} is filled in."
        ),
    ] = None,
    output: Annotated[
        Format | None,
        typer.Option("--format", help="Default: by FILE's suffix. kubernetes is for --print-env."),
    ] = None,
    redact: files.RedactOption = False,
    fail_on: gating.FailOnOption = None,
    baseline: gating.BaselineOption = None,
    accept: gating.AcceptOption = None,
    regression_factor: gating.FactorOption = FACTOR,
    parent: Annotated[
        str | None,
        typer.Option("--dir", metavar="DIR", help="Where dumps go. Every host should see it."),
    ] = None,
    keep: Annotated[
        bool, typer.Option("--keep", help="Keep the dumps and logs, as for replay.")
    ] = False,
    max_dump_mb: Annotated[
        int, typer.Option(metavar="N", min=1, help="The cap on all ranks' dumps together.")
    ] = 2048,
    quick: Annotated[
        bool, typer.Option("--quick", help="Judge from the printed values alone (evidence: log).")
    ] = False,
    everything: files.AllOption = False,
    parsers: Annotated[
        list[str] | None, typer.Option(metavar="DIR", help="A folder of further format files.")
    ] = None,
    print_env: Annotated[
        bool, typer.Option("--print-env", help="Print the settings, and run nothing.")
    ] = False,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The job's Python, for --print-env.")
    ] = None,
) -> None:
    """Run a job so that its jax reports mismatches.

    They are explained when it ends, on standard error or in --report.

    \b
    Examples:
      logwatch run -- python train.py
      logwatch run --report report.html --dir /scratch/me -- srun ./train.sh
      logwatch run --fail-on risk -- python train.py
      logwatch run --print-env --format kubernetes

    Exit status: the command's; 1 if that is 0 and --fail-on is met or cannot be decided; 126 or 127
    if it cannot be started; 2 for a wrong call.
    """
    if print_env:
        if fail_on or baseline or accept:
            console.fail(
                "--print-env runs nothing, so it takes no --fail-on, --baseline or --accept"
            )
        if output in (Format.MARKDOWN, Format.HTML):
            console.fail(f"--format {output} is for a report, and cannot go with --print-env")
        _print_env(command or [], python, parent or "/tmp", output)
        return
    if not command or not command[0]:
        console.fail("no command: logwatch run -- python train.py")
    if python or output is Format.KUBERNETES:
        console.fail(f"{'--python' if python else '--format kubernetes'} needs --print-env")
    if report == "-":
        console.fail("standard output is the job's. To report there anyway: --report /dev/stdout")
    try:
        gate = ReportGate.load(fail_on, baseline, accept, regression_factor)
    except LogwatchError as error:
        console.fail(str(error))
    form = Form(output.value) if output else Form.of(report)
    file = None
    with suppress(FileNotFoundError):  # the working folder has been deleted
        file = report and os.path.abspath(_with_rank(report))
    if file and not files.can_write(file):
        console.complain(f"{report} cannot be written now. If it stays so, the report goes here.")
    caching = os.environ.get("JAX_ENABLE_COMPILATION_CACHE", "").lower() not in ("false", "0")
    if caching and os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        console.complain(f"JAX_COMPILATION_CACHE_DIR is set, and {_CACHE}")
    folders = [os.path.abspath(folder) for folder in parsers or ()]
    finish = partial(_finish, file=file, form=form, redact=redact, everything=everything)
    finish = partial(finish, quick=quick, parsers=folders, keep=keep, gate=gate)
    _run(command, parent, max_dump_mb << 20, keep, folders, finish, bool(gate.conditions))


def _with_rank(name: str) -> str:
    from logwatch.run.variables import rank

    return name.replace("{rank}", rank() or "0")


def _run(
    command: list[str],
    parent: str | None,
    cap: int,
    keep: bool,
    parsers: list[str],
    finish: "partial[bool]",
    gated: bool,
) -> NoReturn:
    from logwatch.run import collector
    from logwatch.run.folder import RunFolder, default_parent, side_effects
    from logwatch.run.signals import end_as
    from logwatch.run.supervisor import Supervisor, cannot_start, given_environment
    from logwatch.run.variables import verbose

    try:
        catalog = load_catalog(parsers)
    except LogwatchError as error:
        console.fail(str(error))
    environment = given_environment()
    environment |= verbose(environment, VERBOSE_ENVIRONMENT)
    folder = None
    try:
        folder = RunFolder(parent or default_parent(command, environment))
        notes = side_effects(command, environment)
        plan = collector.CollectorPlan(folder, catalog, cap, keep, finish, console.complain, notes)
        supervisor = Supervisor(plan, console.complain)
        command, environment = (
            folder.command(command),
            environment | folder.environment(environment),
        )
    except Exception as error:
        cause = repr(error)
        if isinstance(error, OSError):
            cause = f"{error.filename or 'its folder'}: {describe(error)}"
        console.complain(f"the job gets the logging settings only, and no report: {cause}")
        if folder:
            folder.remove()
        supervisor = Supervisor(None, console.complain)
    try:
        supervisor.start(command, environment)
    except OSError as error:
        if folder:
            folder.remove()
        message, status = cannot_start(command, error)
        console.complain(message)
        raise typer.Exit(status) from None
    status = supervisor.wait()
    if gated and supervisor.outcome == collector.NO_REPORT:
        console.complain("--fail-on cannot pass: there is no report to decide it by")
    failed = gated and supervisor.outcome != collector.GATE_PASSED
    end_as(status or (console.EXIT_FOUND if failed else 0))


def _finish(
    evidence: "RunEvidence",
    *,
    file: str | None,
    form: Form,
    redact: bool,
    everything: bool,
    quick: bool,
    parsers: list[str],
    keep: bool,
    gate: ReportGate,
) -> bool:
    """Deliver the report, and say whether it passes the gate."""
    from logwatch.report.view.run import annotate, render_run, silence

    heads = LogHeads()
    report = explain(
        list(evidence.logs),
        dump=evidence.dumps,
        quick=quick,
        parsers=parsers,
        on_head=heads.add if redact else None,
    )
    annotate(report, evidence)
    gate.compare(report)
    opening = silence(report, evidence)

    def text(form: Form, colour: bool) -> str:
        pieces = render(
            report,
            form,
            heads=heads,
            redact=redact,
            everything=everything,
            text=partial(render_run, evidence=evidence, colour=colour, everything=everything),
            opening=opening,
        )
        return "".join(pieces)

    if file and files.saved(file, text(form, False)):
        if not opening:
            files.announce(file, headline(report))
    elif sys.stderr:
        # A page that was meant for a file is of no use in a terminal.
        form = Form.TEXT if file and form is Form.HTML else form
        plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        lead = "\n" * evidence.mid_line + "\nlogwatch:\n" * (form is Form.TEXT)
        with suppress(OSError):
            sys.stderr.write(lead + text(form, sys.stderr.isatty() and not plain))
            sys.stderr.flush()
    if keep:
        console.complain(f"the logs and dumps are kept in {os.getcwd()}")
    failures = gate.failures(report)
    for failure in failures:
        console.complain(failure)
    return not failures


def _print_env(command: list[str], python: str | None, folder: str, form: Format | None) -> None:
    from logwatch.run import known_flags, print_env

    for asked in [python] if python else print_env.pythons_of(command):
        if (answer := known_flags.ask(asked)).version:
            break
    if answer.doubt:
        console.complain(
            f"XLA flags are left out: {answer.doubt}. --python names the job's Python."
        )
    if answer.version:
        console.complain(f"these settings are for jaxlib {answer.version}, as in {asked}")
    console.complain(_CACHE)
    forms = {Format.JSON: print_env.as_json, Format.KUBERNETES: print_env.as_kubernetes}
    spell = forms.get(form or Format.TEXT, print_env.as_shell)
    console.write([spell(print_env.settings(answer, os.environ, os.path.abspath(folder)))])
