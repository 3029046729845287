"""Run logwatch's commands on the captures, as a user would."""

import json
import os
import platform
import sys
from collections.abc import Sequence
from pathlib import Path

from gpu_check import criteria, wheels
from gpu_check.capture import JOB_FILE, Capture, Capturer
from gpu_check.criteria import Json
from gpu_check.outcomes import Outcome
from gpu_check.plant import with_wrong_reference
from gpu_check.processes import Runner, read_text

#: Shares of the test's time: for a command that only reads, and for one that compiles.
_READING_SHARE, _COMPILING_SHARE = 0.07, 0.15
_PRINT_VERSION = "import sys; print('%d.%d' % sys.version_info[:2])"
_IMPORT_ALL = "import logwatch.cli, logwatch.pipeline.explain, numpy, stringzilla"
_PINS = "pins.txt"


class CommandError(Exception):
    """A command gave no report. The message says how it ended."""


class Analyst:
    """Runs this checkout's logwatch. ``scratch`` takes a copy of it and the unpacked wheels."""

    def __init__(self, runner: Runner, capturer: Capturer, scratch: Path) -> None:
        self._runner, self._capturer, self._scratch = runner, capturer, scratch
        #: The Python that can import logwatch, once ``set_up`` has found one.
        self.python: str | None = None
        self._site = scratch
        self._explained: dict[Path, Json] = {}
        #: The run that obeyed a file of pins, and that file.
        self._pinned: tuple[Capture, str] | None = None

    def set_up(self, wheel_folder: Path) -> Outcome:
        """Find a Python for logwatch: the job's if it can be, as ``check-step`` needs that."""
        pythons = [self._capturer.python, str(wheels.ROOT / ".venv/bin/python"), sys.executable]
        causes = []
        for number, python in enumerate(dict.fromkeys(filter(os.path.exists, pythons))):
            site, log = self._scratch / f"site{number}", self._scratch / f"python{number}.txt"
            printed = log.with_suffix(".version")
            command = [python, "-c", _PRINT_VERSION]
            self._runner.run(command, {}, share=_READING_SHARE, log=log, output=printed)
            version = "".join(read_text(printed).split()[-1:])
            carried = wheels.subfolder(wheel_folder, version, platform.machine())
            wheels.copy_logwatch(site)
            wheels.unpack(carried, site)
            self._site = site
            command = [python, "-c", _IMPORT_ALL]
            finished = self._runner.run(command, self._settings(), share=_READING_SHARE, log=log)
            if finished.status == 0:
                self.python = python
                whose = "the job's" if python == self._capturer.python else "another"
                how = ", with the wheels" if carried.is_dir() else ""
                return Outcome("held", f"it runs in {whose} Python, {version}{how}")
            causes.append(f"in Python {version}, {finished.ending}")
        remedy = "It needs Python 3.11 or later, and the wheels of --prepare"
        return Outcome("not shown", f"it cannot be imported: {''.join(causes[:1])}. {remedy}")

    def explain(self, capture: Capture) -> Outcome:
        return criteria.explain_outcome(self._report_of(capture), capture.mismatches())

    def values(self, capture: Capture) -> Outcome:
        if capture.folder not in self._explained:
            return Outcome("not shown", "explain gave no report")
        return criteria.values_outcome(self._explained[capture.folder], capture)

    def fix(self, capture: Capture) -> Outcome:
        report = self._fixed(capture)
        has_file = (capture.folder / _PINS).exists()
        return criteria.fix_outcome(report, capture.mismatches(), has_file=has_file)

    def pin(self, captures: Sequence[Capture]) -> Outcome:
        """Have ``fix`` pin a kernel against a planted fault, and run the job again with that."""
        usable = [one for one in captures if one.result and one.has_values()]
        if not usable:
            return Outcome("not shown", "no values were logged, so no fault can be planted in them")
        reasons = []
        for capture in usable:
            report = self._fixed(with_wrong_reference(capture))
            if report["file"]:
                return self._rerun(capture, report)
            reasons += [kernel["why_not"] for kernel in report["kernels"]]
        why = next(iter(reasons), "it saw no kernel at risk")
        return Outcome("failed", f"fix pinned nothing against a planted fault: {why}")

    def confirm(self) -> Outcome:
        if not self._pinned:
            return Outcome("not shown", "no job has obeyed a pin")
        capture, file = self._pinned
        return criteria.confirm_outcome(self._report_of(capture, "--pins", file))

    def check_step(self) -> Outcome:
        if self.python != self._capturer.python:
            return Outcome("not shown", "it needs logwatch in the job's own Python: see --prepare")
        arguments = ["check-step", f"{JOB_FILE}:train_step", "--budget", "0"]
        report = self._command(arguments, self._runner.folder / "step", _COMPILING_SHARE)
        if (report["backend"] == "cpu") == self._is_for_gpu:
            return Outcome("failed", f"it ran on {report['backend']}")
        return criteria.step_outcome(report)

    def replay(self, capture: Capture) -> Outcome:
        arguments = ["replay", *map(self._relative, capture.evidence)]
        arguments += ["--python", self._capturer.python]
        arguments += ["--device", "gpu" if self._is_for_gpu else "cpu"]
        report = self._command(arguments, capture.folder, _COMPILING_SHARE)
        return criteria.replay_outcome(report, is_for_gpu=self._is_for_gpu)

    @property
    def _is_for_gpu(self) -> bool:
        return self._capturer.where == "gpu"

    def _rerun(self, before: Capture, fixed: Json) -> Outcome:
        file = fixed["file"]
        settings = file["environment"] | {"XLA_FLAGS": " ".join(file["xla_flags"])}
        name = f"{before.folder.name}-pinned"
        after = self._capturer.run(before.program, name, before.tolerance, settings)
        outcome = criteria.rerun_outcome(criteria.pins_in(fixed), before, after)
        self._pinned = (after, file["path"]) if outcome.status == "held" else None
        return outcome

    def _report_of(self, capture: Capture, *options: str) -> Json:
        arguments = ["explain", *self._inputs(capture), "--same-run", *options]
        report = self._command(arguments, capture.folder, _READING_SHARE)
        self._explained[capture.folder] = report
        return report

    def _fixed(self, capture: Capture) -> Json:
        arguments = ["fix", *self._inputs(capture), "-o", self._relative(capture.folder / _PINS)]
        if capture.has_values() or not capture.mismatches():
            return self._command(arguments, capture.folder, _READING_SHARE)
        # Where XLA prints no values, only a replay can show which side is right.
        arguments += ["--replay", "--python", self._capturer.python]
        return self._command(arguments, capture.folder, _COMPILING_SHARE)

    def _inputs(self, capture: Capture) -> list[str]:
        dumps = [f"--dump={self._relative(path)}" for path in capture.evidence]
        return [self._relative(capture.log), *dumps]

    def _relative(self, path: Path) -> str:
        return str(path.relative_to(self._runner.folder))

    def _settings(self) -> dict[str, str]:
        # A cluster may provide jax itself through PYTHONPATH.
        path = os.pathsep.join(filter(None, [str(self._site), os.environ.get("PYTHONPATH")]))
        return self._capturer.settings() | {"PYTHONPATH": path}

    def _command(self, arguments: list[str], folder: Path, share: float) -> Json:
        """Run a command of logwatch, keep what it prints in a folder, and return its report."""
        assert self.python
        output, log = (folder / f"{arguments[0]}.{suffix}" for suffix in ("json", "err"))
        command = [self.python, "-m", "logwatch", *arguments, "--format", "json"]
        finished = self._runner.run(command, self._settings(), share=share, log=log, output=output)
        try:
            return dict(json.loads(read_text(output)))
        except ValueError:
            raise CommandError(f"{arguments[0]} gave no report: {finished.ending}") from None
