"""Decide cheaply whether a comparison may put a job at risk, when the tally is full.

This only chooses which further blocks are kept and judged. It runs on every comparison past the
tally's limit, so it is far cruder than the rules that give the verdict.
"""

import math
from collections.abc import Sequence

from logwatch.model.comparison import Comparison

#: Sums of the autotuner's test inputs lie well inside this range.
_ORDINARY = (1e-4, 1e8)
#: One or two odd values can come from rounding across a threshold, and seldom give a verdict.
_SEVERAL = 3


def warning_sign(comparison: Comparison) -> str | None:
    """Name what makes a comparison look risky, or return None if XLA kept a sound-looking side."""
    kept = comparison.fields.kept or "unknown"
    reference, candidate = _classify(comparison.reference), _classify(comparison.candidate)
    if kept == "reference" and reference == "ordinary":
        return "reference smaller" if _falls_short(comparison) else None
    return f"kept {kept}, reference {reference}, candidate sound: {candidate == 'ordinary'}"


def _classify(values: Sequence[float]) -> str:
    """Describe one side's values in a word or two."""
    odd = [value for value in values if not _ORDINARY[0] <= abs(value) <= _ORDINARY[1]]
    if not odd:
        # A sum that has stalled at its accumulator's ceiling is the same everywhere.
        return "constant" if len(values) >= _SEVERAL and len(set(values)) == 1 else "ordinary"
    kind = "not finite" if not all(map(math.isfinite, odd)) else "wild" if any(odd) else "zero"
    return kind if len(odd) >= _SEVERAL else f"seldom {kind}"


def _falls_short(comparison: Comparison) -> bool:
    """Say whether the reference is lower at every sample, as a narrow accumulator's sums are."""
    pairs = zip(comparison.candidate, comparison.reference, strict=True)
    return bool(comparison.indices) and all(0 < r < c < _ORDINARY[1] for c, r in pairs)
