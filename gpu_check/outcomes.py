"""What each step showed, and the table of it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gpu_check.job import JobResult

#: "rehearsed" takes the place of "held" when no GPU ran the step.
Status = Literal["held", "failed", "not shown", "rehearsed"]
Step = Literal[
    "device", "capture", "mismatch", "logwatch", "explain", "values", "fix", "pin", "confirm",
    "check-step", "replay",
]  # fmt: skip

EXIT_HELD, EXIT_FAILED, EXIT_WRONG_CALL, EXIT_NO_EVIDENCE = 0, 1, 2, 3


class Outcome(NamedTuple):
    status: Status
    detail: str


class Row(NamedTuple):
    step: Step
    program: str
    status: Status
    seconds: float
    detail: str

    def __str__(self) -> str:
        return _line(self.step, self.program, self.status, f"{self.seconds:.0f}", self.detail)


@dataclass
class Results:
    """The rows so far, and the machine that they are from, once jax has named it."""

    machine: JobResult | None = None
    rows: list[Row] = field(default_factory=list)
    is_interrupted: bool = False

    @property
    def is_gpu_evidence(self) -> bool:
        return bool(self.machine and self.machine.is_from_gpu)

    def add(self, step: Step, program: str, outcome: Outcome, seconds: float) -> Row:
        """Record an outcome. This is the one place that lets a step count as held."""
        status = outcome.status
        if status == "held" and not self.is_gpu_evidence:
            status = "rehearsed"
        self.rows.append(Row(step, program, status, round(seconds, 1), outcome.detail))
        return self.rows[-1]

    def exit_status(self) -> int:
        if self.is_interrupted or any(row.status == "failed" for row in self.rows):
            return EXIT_FAILED
        # Whether there are values to check, and so a pin to make, is up to the version of jax.
        needed = {"mismatch", "explain", "fix", "check-step", "replay"}
        held = {row.step for row in self.rows if row.status == "held"}
        return EXIT_HELD if needed <= held else EXIT_NO_EVIDENCE

    def headline(self) -> str:
        statuses = [row.status for row in self.rows]
        passed: Status = "held" if self.is_gpu_evidence else "rehearsed"
        kinds: list[Status] = [passed, "failed", "not shown"]
        counts = ", ".join(f"{statuses.count(kind)} {kind}" for kind in kinds)
        counts += ", and then it was interrupted" if self.is_interrupted else ""
        if self.machine and self.is_gpu_evidence:
            return f"On {self.machine.device}, with jax {self.machine.jax}: {counts}."
        return f"NOT GPU EVIDENCE, as nothing ran on a GPU: {counts}."

    def table(self) -> str:
        return "\n".join([HEADING, *map(str, self.rows), "", self.headline(), ""])


def _line(step: str, program: str, status: str, seconds: str, detail: str) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in detail)
    return f"{step:<11}{program:<8}{status:<10}{seconds:>4}  {printable}"


HEADING = _line("step", "program", "result", "s", "detail")
