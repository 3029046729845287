"""How a report differs from a baseline."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Change:
    """One kernel. `accepted` is the reason given for living with it; it then has not regressed."""

    id: str
    name: str | None
    baseline_ids: list[str]
    reason: str
    regressed: bool
    accepted: str | None


@dataclass(slots=True)
class Changes:
    """The kernels, sorted by what became of them. An error has grown when it passes `factor`.

    A `pinned` kernel is silent because XLA does not check it, and so is not `gone`.
    """

    baseline: str
    factor: float
    regressions: int
    new: list[Change]
    worse: list[Change]
    better: list[Change]
    gone: list[Change]
    unchanged: list[Change]
    pinned: list[Change] = field(default_factory=list)
