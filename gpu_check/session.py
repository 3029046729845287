"""Take the steps in order. The captures come first, as everything else can be redone from them."""

import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gpu_check import criteria, job
from gpu_check.analysis import Analyst, CommandError
from gpu_check.capture import LOOSER, TIGHTER, Capture, Capturer
from gpu_check.outcomes import Outcome, Results, Row, Step
from gpu_check.processes import OutOfTimeError, Runner
from logwatch.xla.flags import blind_spot

#: A second capture, at another tolerance, is started only while this share of the time is left.
_RETRY_ABOVE = 0.6


class Session:
    """One self-test. ``announce`` is given each row as soon as it is known."""

    def __init__(
        self, runner: Runner, capturer: Capturer, analyst: Analyst, announce: Callable[[Row], None]
    ) -> None:
        self.results = Results()
        self._runner, self._capturer, self._analyst = runner, capturer, analyst
        self._announce = announce
        #: The best capture of each program.
        self.captures: dict[str, Capture] = {}
        self._lacks_device = False

    def capture(self, programs: list[str]) -> None:
        self._step("device", "", self._find_device)
        for program in programs:
            self._step("capture", program, partial(self._capture, program))
        for program in programs:
            self._step("mismatch", program, partial(self._provoke, program))

    def analyse(self, programs: list[str], wheel_folder: Path) -> None:
        analyst = self._analyst
        self._step("logwatch", "", partial(analyst.set_up, wheel_folder))
        for program in programs:
            self._analyse("explain", program, analyst.explain)
            self._analyse("values", program, analyst.values)
        # One of each kind goes first, in case the time does not last for all.
        captures = list(self.captures.values())
        for program in programs:
            self._analyse("fix", program, analyst.fix)
            if program == programs[0]:
                self._step("pin", "", lambda: self._obstacle() or analyst.pin(captures))
                self._step("confirm", "", lambda: self._obstacle() or analyst.confirm())
                self._step("check-step", "", lambda: self._obstacle() or analyst.check_step())
            self._analyse("replay", program, analyst.replay)

    def _find_device(self) -> Outcome:
        capture = self._capturer.run(job.DEVICE, job.DEVICE)
        if not (found := capture.result):
            self._lacks_device = capture.lacks_device()
            hint = ". Is --python the job's own?" if self._lacks_device else ""
            return Outcome("failed", f"jax cannot use the device: {capture.finished.ending}{hint}")
        self.results.machine = found
        what = found.device if found.ran else f"compiling for an absent {found.device}"
        unknown = ", ".join(sorted(self._capturer.unknown))
        lacking = f"; this XLA lacks {unknown}" if unknown else ""
        return Outcome("held", f"{what}, jax {found.jax}, Python {found.python}{lacking}")

    def _capture(self, program: str) -> Outcome:
        if self._lacks_device:
            return Outcome("not shown", "there is no device")
        capture = self.captures[program] = self._capturer.run(program, program)
        self.results.machine = self.results.machine or capture.result
        return criteria.capture_outcome(capture, is_for_gpu=self._capturer.where != "cpu")

    def _provoke(self, program: str) -> Outcome:
        if not (capture := self.captures.get(program)):
            return Outcome("not shown", "nothing was captured")
        can_tighten = self._capturer.can_tighten
        if can_tighten and self._runner.share_left() > _RETRY_ABOVE:
            capture = self.captures[program] = self._better(capture) or capture
        return criteria.mismatch_outcome(capture, can_tighten=can_tighten)

    def _better(self, first: Capture) -> Capture | None:
        """Try another tolerance, if the first gave no mismatch or no values."""
        program = first.program
        if not (first.result and first.result.is_from_gpu) or first.has_values():
            return None
        if not first.mismatches():
            second = self._capturer.run(program, f"{program}-tighter", TIGHTER)
            return second if second.result or second.mismatches() else None
        if blind_spot(first.result.jaxlib):
            return None
        second = self._capturer.run(program, f"{program}-looser", LOOSER)
        return second if second.has_values() else None

    def _obstacle(self) -> Outcome | None:
        """Say why logwatch's commands cannot be tried, if they cannot."""
        if self._lacks_device:
            return Outcome("not shown", "there is no device")
        return None if self._analyst.python else Outcome("not shown", "logwatch cannot be run")

    def _analyse(self, step: Step, program: str, action: Callable[[Capture], Outcome]) -> None:
        capture = self.captures.get(program)
        # A job that died or hung may still have left its mismatches.
        if capture and (capture.result or capture.mismatches()):
            self._step(step, program, lambda: self._obstacle() or action(capture))
        else:
            self._step(step, program, lambda: Outcome("not shown", "nothing was captured"))

    def _step(self, step: Step, program: str, action: Callable[[], Outcome]) -> None:
        """Record an action's outcome. Whatever goes wrong in it, the next step is still taken."""
        start = time.monotonic()
        try:
            outcome = action()
        except OutOfTimeError:
            outcome = Outcome("not shown", "the time was used up")
        except CommandError as error:
            outcome = Outcome("failed", str(error))
        except Exception as error:
            with (self._runner.folder / "gpu-check.err").open("a", encoding="utf-8") as log:
                traceback.print_exc(file=log)
            outcome = Outcome("failed", f"gpu-check itself failed: {error!r}")
        self._announce(self.results.add(step, program, outcome, time.monotonic() - start))
