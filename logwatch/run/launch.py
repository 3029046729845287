"""Run a job under logwatch from start to end, and decide the exit status."""

import errno
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from logwatch.model.errors import LogwatchError
from logwatch.parse.catalog import Catalog
from logwatch.read.sources import describe
from logwatch.run import collector, variables
from logwatch.run.evidence import CACHE_SKIPS_CHECK, RunEvidence
from logwatch.run.folder import RunFolder, default_parent, side_effects
from logwatch.run.supervisor import Supervisor, given_environment
from logwatch.xla.autotuners import VERBOSE_ENVIRONMENT

#: The status of a job that succeeded but did not pass ``--fail-on``.
_GATE_NOT_PASSED = 1
#: The statuses with which a shell reports a command that it cannot execute, or cannot find.
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127


class CannotStartError(LogwatchError):
    """The job's command could not be started. ``status`` is the one that a shell would give."""

    def __init__(self, program: str, error: OSError) -> None:
        is_missing = error.errno == errno.ENOENT
        super().__init__(f"{program}: {'command not found' if is_missing else describe(error)}")
        self.status = _NOT_FOUND if is_missing else _NOT_EXECUTABLE


@dataclass(frozen=True)
class RunSettings:
    #: The folder in which the run's own folder is made. None picks one that suits the command.
    parent: str | None
    max_dump_bytes: int
    #: Whether the run's folder is kept after the report.
    keep: bool
    #: The formats whose messages are kept from the job's output.
    catalog: Catalog
    #: The option that decides the exit status of a job that succeeds, if any does.
    gate: str | None


def report_path(name: str | None) -> str | None:
    """Return the report's absolute path with ``{rank}`` filled in, or None for standard error."""
    with suppress(FileNotFoundError):  # The working folder has been deleted.
        return name and os.path.abspath(name.replace("{rank}", variables.rank() or "0"))
    return None


def run_job(
    command: Sequence[str],
    settings: RunSettings,
    report: Callable[[RunEvidence], bool],
    complain: Callable[[str], None],
) -> int:
    """Run the job and its report. Return the exit status, or minus the signal that ended the job.

    If logwatch cannot set itself up, the job still runs, with XLA's logging settings alone.

    Args:
        report: Delivers the report, and says whether it passes the gate. It runs in the collector's
            process, inside the run's folder.
        complain: Prints a message for the user.

    Raises:
        CannotStartError: the command cannot be run.
    """
    caching = os.environ.get("JAX_ENABLE_COMPILATION_CACHE", "").lower() not in ("false", "0")
    if caching and os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        complain(f"JAX_COMPILATION_CACHE_DIR is set, and {CACHE_SKIPS_CHECK}")
    environment = given_environment()
    environment |= variables.verbose(environment, VERBOSE_ENVIRONMENT)
    folder = None
    try:
        folder = RunFolder(settings.parent or default_parent(command, environment))
        plan = collector.CollectorPlan(
            folder=folder,
            catalog=settings.catalog,
            max_dump_bytes=settings.max_dump_bytes,
            keep=settings.keep,
            report=report,
            complain=complain,
            notes_on_failure=side_effects(command, environment),
        )
        supervisor = Supervisor(plan, complain)
        hooked = environment | folder.environment(environment)
        command, environment = folder.command(command), hooked
    except Exception as error:
        complain(f"the job gets the logging settings only, and no report: {_cause(error)}")
        if folder:
            folder.remove()
        supervisor = Supervisor(None, complain)
    try:
        supervisor.start(command, environment)
    except OSError as error:
        if folder:
            folder.remove()
        raise CannotStartError(command[0], error) from error
    status = supervisor.wait()
    if not settings.gate or supervisor.outcome == collector.GATE_PASSED:
        return status
    if supervisor.outcome == collector.NO_REPORT:
        complain(f"{settings.gate} cannot pass: there is no report to decide it by")
    return status or _GATE_NOT_PASSED


def _cause(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{error.filename or 'its folder'}: {describe(error)}"
    return repr(error)
