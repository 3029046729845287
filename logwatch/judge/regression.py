"""Decide whether a kernel has got worse or better, for ``--baseline`` and the watcher alike."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from logwatch.model.errors import LogwatchError
from logwatch.model.report import Acceptance
from logwatch.model.words import RISK_ORDER

#: By default an error has grown when it is this many times what it was. Two is a judgement: the
#: largest of a few samples differs between runs, as each tile size fails at other elements.
FACTOR = 2.0

Trend = Literal["new", "worse", "better", "unchanged"]


class AnonymousFailures(NamedTuple):
    """What is known of failures that have neither a name nor values, and so share one id."""

    comparisons: int
    backends: frozenset[str] = frozenset()
    configs: frozenset[str] = frozenset()


class Severity(NamedTuple):
    """How bad a kernel is."""

    kind: str
    max_rel: float | None
    max_abs: float | None
    non_finite: bool
    #: Assertions are compared by absolute error, as their worst relative error only shows which
    #: element lies nearest to zero.
    is_assertion: bool = False
    at_risk: str = "unknown"
    #: None for a kernel that has a name or values.
    anonymous: AnonymousFailures | None = None


class RegressionStatus(NamedTuple):
    """How a kernel has changed, and whether an accept file covers it."""

    #: None if there is nothing to compare the kernel with.
    trend: Trend | None
    reason: str
    acceptance: Acceptance | None

    @property
    def accepted(self) -> str | None:
        """The reason for accepting it, unless that has lapsed."""
        return self.acceptance.reason if self.acceptance and not self.acceptance.lapsed else None

    @property
    def regressed(self) -> bool:
        return self.trend in ("new", "worse") and self.accepted is None


def check_factor(factor: float) -> None:
    if not factor >= 1:  # true for NaN too
        raise LogwatchError(f"the regression factor must be 1 or more, not {factor}")


def trend(now: Severity, before: Sequence[Severity], factor: float) -> tuple[Trend, str]:
    """Compare a kernel with the worst that was known of it. Return the trend, and the reason."""
    if not before:
        return "new", "not seen before"
    if worse := deteriorations(now, before, factor):
        return "worse", "; ".join(worse)
    better = []
    # A step towards "unknown" or "undetermined" is less evidence, not an improvement.
    if now.at_risk == "no" and _highest_risk(before) == "yes":
        better.append("it is no longer at risk")
    if now.kind == "rounding" and any(old.kind == "bug" for old in before):
        better.append("its verdict became rounding (was bug)")
    if any(old.non_finite for old in before) and not now.non_finite and now.max_abs is not None:
        better.append("its NaN or infinite values are gone")
    growth, change = _growth(now, before)
    if growth < 1 / factor and not now.non_finite:
        better.append(f"its error fell {change}")
    return ("better", "; ".join(better)) if better else ("unchanged", "as before")


def deteriorations(now: Severity, before: Sequence[Severity], factor: float) -> list[str]:
    """Return each way in which a kernel is worse than it ever was."""
    worse = []
    if risk_rank(now.at_risk) < risk_rank(was := _highest_risk(before)):
        worse.append(f"its at_risk rose from {was} to {now.at_risk}")
    kinds = {old.kind for old in before}
    if now.kind == "bug" and "bug" not in kinds:
        worse.append(f"its verdict became bug (was {min(kinds)})")
    if now.non_finite and not any(old.non_finite for old in before):
        worse.append("it now has NaN or infinite values")
    growth, change = _growth(now, before)
    if growth > factor:
        worse.append(f"its error grew {change}")
    if now.anonymous and (earlier := [old.anonymous for old in before if old.anonymous]):
        worse += _further_failures(now.anonymous, earlier)
    return worse


def risk_rank(at_risk: str) -> int:
    """Return a sort key, lowest for the worst risk. A later release's word counts as unknown."""
    return RISK_ORDER[at_risk if at_risk in RISK_ORDER else "unknown"]


def _highest_risk(severities: Iterable[Severity]) -> str:
    return min((severity.at_risk for severity in severities), key=risk_rank)


def _further_failures(now: AnonymousFailures, before: list[AnonymousFailures]) -> list[str]:
    found = []
    if now.comparisons > (most := max(old.comparisons for old in before)):
        found.append(f"{now.comparisons:,} configurations fail (were {most:,})")
    elif (configs := {c for old in before for c in old.configs}) and now.configs - configs:
        found.append("a configuration fails that did not")
    # jax 0.8 prints Triton where later versions print TRITON.
    known = {backend.upper() for old in before for backend in old.backends}
    if new := sorted(backend for backend in now.backends if backend.upper() not in known):
        found.append(f"a new back end fails ({', '.join(new)})")
    return found


def _growth(now: Severity, before: Sequence[Severity]) -> tuple[float, str]:
    """Compare relative errors, or absolute ones where a reference of zeros leaves no other."""
    found = []
    relative = _largest(old.max_rel for old in before)
    if relative is not None and (new := _largest([now.max_rel])) is not None:
        found.append((_ratio(new, relative), f"from {100 * relative:.3g}% to {100 * new:.3g}%"))
    absolute = _largest(old.max_abs for old in before)
    if absolute is not None and (new := _largest([now.max_abs])) is not None:
        found.append((_ratio(new, absolute), f"from {absolute:.3g} to {new:.3g} (absolute)"))
    return found[-1 if now.is_assertion else 0] if found else (1.0, "")


def _ratio(new: float, old: float) -> float:
    return new / old if old else math.inf if new else 1.0


def _largest(figures: Iterable[float | None]) -> float | None:
    return max((f for f in figures if f is not None and math.isfinite(f)), default=None)
