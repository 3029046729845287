"""Pin what can be pinned in a report, write the file, and say what is left to do."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from logwatch.fix.kernel import KernelPinner, Sources
from logwatch.fix.keys import KeyIndex
from logwatch.fix.logged import unplaced_comparisons
from logwatch.fix.measured import TileMeter
from logwatch.fix.pin_file import OwnPins, Pin, read_own_pins, write_pins
from logwatch.fix.settings import settings_for
from logwatch.fix.steps import steps_without_pin
from logwatch.judge.jobs import Job, Jobs
from logwatch.judge.stages import JudgedKernel
from logwatch.model.errors import InputError
from logwatch.model.fix import FixReport, KernelFix, Outcome, PinFile
from logwatch.model.report import SCHEMA_VERSION, KernelReport, Report
from logwatch.replay.fusion_index import FusionIndex
from logwatch.replay.options import ReplayOptions
from logwatch.replay.replayer import Replayer
from logwatch.version import VERSION
from logwatch.xla.results.records import Format


@dataclass(frozen=True)
class FixRequest:
    #: The file of pins, by its absolute path.
    path: str
    dumps: Sequence[str]
    #: Further files of the user's, whose pins are copied in.
    merge: Sequence[OwnPins] = ()
    #: The files that the job loads, whose pins are copied in if they can be.
    loaded: Sequence[str] = ()
    #: Set if each configuration is to be measured before it is pinned.
    replay: ReplayOptions | None = None
    #: Whether ``logwatch run`` started the job, and so has gathered all that a rerun could.
    is_run: bool = False


def fix(report: Report, judged: Sequence[JudgedKernel], request: FixRequest) -> FixReport:
    """Pin the kernels at risk. The file is written only if there is a pin.

    Raises:
        InputError: the file cannot be written, or cannot hold these pins.
    """
    tuned = [kernel for kernel in report.kernels if not kernel.assertion]
    by_id, jobs = {one.kernel.id: one for one in judged}, Jobs(report)
    fixes: list[KernelFix] = []
    pins: list[tuple[Pin, Job]] = []
    with ExitStack() as stack:
        meter = request.replay and TileMeter(stack.enter_context(Replayer(request.replay)))
        fusions, keys = FusionIndex(request.dumps), KeyIndex(request.dumps)
        sources = Sources(report, judged, fusions, keys, unplaced_comparisons(judged), meter)
        for kernel in (kernel for kernel in tuned if kernel.at_risk != "no"):
            job = jobs.of(kernel)
            proven, obstacle = KernelPinner(by_id[kernel.id], sources).pins()
            pins += [(one.pin, job) for one in proven]
            fixes.append(_outline(kernel))
            fixes[-1].pins = [one.described for one in proven]
            if obstacle:
                fixes[-1].why_not = str(obstacle)
                fixes[-1].next_steps = steps_without_pin(kernel, obstacle.need, job, request.is_run)
    file = _write(request, [pin for pin, _ in pins], pins[0][1]) if pins else None
    gaps, restart = list(_gaps(report)), report.next_steps
    return FixReport(
        schema=SCHEMA_VERSION,
        logwatch=VERSION,
        outcome=_outcome(fixes, restart, gaps),
        file=file,
        kernels=fixes,
        cleared=len(tuned) - len(fixes),
        job_at_risk=report.at_risk,
        restart=restart,
        gaps=gaps,
        notices=[notice.message for notice in report.notices if not notice.gap],
    )


def _outline(kernel: KernelReport) -> KernelFix:
    line = next(iter(kernel.detail("source_line")), None)
    return KernelFix(
        kernel.id, kernel.name, kernel.first_seen, line, kernel.at_risk, kernel.verdict
    )


def _write(request: FixRequest, pins: Sequence[Pin], job: Job) -> PinFile:
    first = pins[0].result
    if any(pin.result.format != first.format for pin in pins):
        raise InputError(
            "these jobs need pins in both of XLA's formats, and a file holds only one. Give the "
            "files of one version of jax at a time."
        )
    others = {os.path.realpath(file.path): file for file in request.merge}
    not_merged = []
    for named in dict.fromkeys(request.loaded):
        path = os.path.realpath(named)
        if path not in others and path != os.path.realpath(request.path):
            try:
                others[path] = _loaded_pins(path, first.format)
            except InputError as error:
                not_merged.append(
                    f"The job loads {named}, and the new setting replaces that. Its pins are NOT "
                    f"carried over ({error}). To keep them, give a text copy with --merge."
                )
    others.pop(os.path.realpath(request.path), None)
    merged = write_pins(request.path, pins, list(others.values()))
    settings = settings_for(request.path, first, job)
    return PinFile(
        path=request.path,
        format=first.format,
        kept=merged.kept,
        superseded=merged.superseded,
        merged=[file.path for file in others.values()],
        not_merged=not_merged,
        xla_flags=settings.xla_flags,
        environment=settings.environment,
        commands=settings.commands,
        cache_step=settings.cache_step,
    )


def _loaded_pins(path: str, form: Format) -> OwnPins:
    pins = read_own_pins(path)
    if pins.entries and pins.format != form:
        raise InputError(f"they are in XLA's {pins.format} format, which this jax ignores")
    return pins


def _gaps(report: Report) -> Iterator[str]:
    yield from (f"{entry.file}: {entry.error}" for entry in report.failed_inputs)
    yield from (notice.message for notice in report.notices if notice.gap)
    if report.totals.unparsed:
        yield "Some lines look like mismatches, but could not be read. logwatch explain lists them."


def _outcome(fixes: Sequence[KernelFix], restart: Sequence[str], gaps: Sequence[str]) -> Outcome:
    if restart or any(one.why_not for one in fixes):
        return "unfixed"
    if gaps:
        return "unknown"
    return "fixed" if fixes else "nothing_to_fix"
