"""Judge the comparisons of one block against the truth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logwatch.faults.matcher import NAMING_BITS, Explanation, Faults
from logwatch.faults.passing_elements import tolerance
from logwatch.faults.target import Target
from logwatch.judge.hlo_match.doubt import Doubt, Standing, doubt
from logwatch.judge.hlo_match.missing_step import is_fuller
from logwatch.judge.hlo_match.unexplained import is_sparse, unexplained, unwritten
from logwatch.judge.log_rules.observation import Observation, RuleInput
from logwatch.judge.log_rules.verdict import observe
from logwatch.model.kernel import Block, Trial
from logwatch.model.words import KIND_ORDER, Side

#: Of two sides within tolerance, one is the less precise if its error is this many times larger.
_LESS_PRECISE = 2.0
#: A tolerance that everything passes. With both sides off, silence says nothing of either.
_NO_SILENCE = 2.0
_FULLER = Explanation(None, "bug", "is the same with a bias, a scale or a mask applied", 0.0)
_TIE = Explanation(None, "rounding", "", 0.0)


class ComparisonVerdict(NamedTuple):
    """What one comparison shows."""

    #: The side that is off, and the side that can be blamed for it.
    off: Side
    side: Side
    fault: Explanation
    #: The bits by which the other side is right.
    bits: float
    #: Whether each side is right, or reproduced by a fault.
    accounted: bool
    #: Whether the side that is off is the true result of an operation with one more step.
    superseded: bool = False
    #: Why the side that is off cannot be blamed.
    doubt: Doubt | None = None


class Examiner:
    def __init__(
        self, target: Target, block: Block, standing: Standing, inputs: int, *, is_printed: bool
    ) -> None:
        """``is_printed`` says that the log itself prints the operation."""
        self._is_printed = is_printed
        self.target = target
        self._block = block
        self._standing = standing
        self._inputs = inputs
        self._faults = Faults(target, inputs)
        self._explained: dict[bytes, Explanation | None] = {}
        self.reference = target.fit(block.reference)
        self._trials = [(trial, target.fit(trial.candidate)) for trial in block.trials()]
        fits = [fit for fit in (self.reference, *(fit for _, fit in self._trials)) if fit]
        #: The bits by which some side is right, or None if none is.
        self.bits = max(fits)[0] if fits else None
        if fits:
            target.arithmetic = max(fits)[1]

    def outcomes(self, *, search: bool) -> list[ComparisonVerdict]:
        """Judge each comparison. Without ``search``, no fault is simulated."""
        return [self._outcome(trial, fit and fit[0], search) for trial, fit in self._trials]

    def both_wrong(self) -> list[ComparisonVerdict]:
        """Explain comparisons in which neither side is right, if faults reproduce them.

        Unless the log prints the operation, both must be rounding or unwritten: what looks like a
        bug could as well be the right side of an operation that is not in the dump.
        """
        found = []
        is_sure = self._is_printed
        for trial, _ in self._trials:
            faults = []
            for side in (trial.candidate, trial.reference):
                fault = unwritten(self.target, side)
                faults.append(
                    fault or self._faults.find(side, _NO_SILENCE, only_rounding=not is_sure)
                )
                if not (is_sure or faults[-1]):
                    break
            best = max((fault.bits for fault in faults if fault), default=0.0)
            if best >= 2 * NAMING_BITS and (is_sure or all(faults)):
                found.append(self._both(trial, faults)._replace(bits=best))
        return found

    def _outcome(
        self, trial: Trial, candidate_bits: float | None, search: bool
    ) -> ComparisonVerdict:
        if self.reference is None and candidate_bits is None:
            sides = (trial.candidate, trial.reference)
            return self._both(trial, [self._explain(side, _NO_SILENCE, search) for side in sides])
        bits = max(candidate_bits or 0.0, self.reference[0] if self.reference else 0.0)
        off: Side = "reference" if self.reference is None else "candidate"
        both_fit = self.reference is not None and candidate_bits is not None
        if both_fit:
            off = self._less_precise(trial)
            if off == "unknown":
                return ComparisonVerdict(off, off, _TIE, bits, True)
        values = trial.candidate if off == "candidate" else trial.reference
        fault = self._explain(values, tolerance(self._block, trial), search)
        if not (fault and fault.bits) and self._is_superseded(values):
            return ComparisonVerdict(
                off, "unknown", _FULLER, bits, False, superseded=True, doubt="result"
            )
        if fault is None and both_fit and is_sparse(self.target):
            fault = Explanation(
                None, "rounding", "is within what rounding allows, but farther off", 0
            )
        seen = observe(RuleInput.of(self._block, trial, self.target.dtype))
        accounted = fault is not None
        fault = fault or self._unexplained(values, off, seen)
        # The log's own rules name a side only if its values are no result of anything.
        is_plain = both_fit or any(one.side == off for one in seen)
        why = None if is_plain else doubt(self.target, self._standing, fault, values)
        return ComparisonVerdict(off, "unknown" if why else off, fault, bits, accounted, doubt=why)

    def _is_superseded(self, values: Sequence[float]) -> bool:
        return not self._is_printed and is_fuller(self.target, values, self._inputs)

    def _both(self, trial: Trial, found: list[Explanation | None]) -> ComparisonVerdict:
        sides = (trial.candidate, trial.reference)
        first, second = (
            f or unexplained(self.target, s) for f, s in zip(found, sides, strict=True)
        )
        lead = min(first, second, key=lambda fault: KIND_ORDER[fault.kind])
        story = f"The candidate {first.description}. The reference {second.description}"
        return ComparisonVerdict("both", "both", lead._replace(description=story), 0.0, all(found))

    def _less_precise(self, trial: Trial) -> Side:
        target = self.target
        if target.is_rounded_truth(trial.candidate) and target.is_rounded_truth(trial.reference):
            return "unknown"
        with np.errstate(invalid="ignore"):
            candidate, reference = (
                np.nan_to_num(np.abs(np.array(side) - target.truth)).mean()
                for side in (trial.candidate, trial.reference)
            )
        if candidate > _LESS_PRECISE * reference or target.is_rounded_truth(trial.reference):
            return "candidate"
        if reference > _LESS_PRECISE * candidate or target.is_rounded_truth(trial.candidate):
            return "reference"
        return "unknown"

    def _explain(self, values: Sequence[float], rtol: float, search: bool) -> Explanation | None:
        key = np.array([*values, rtol]).tobytes()
        if key not in self._explained:
            fault = unwritten(self.target, values)
            self._explained[key] = fault or (self._faults.find(values, rtol) if search else None)
        return self._explained[key]

    def _unexplained(
        self, values: Sequence[float], off: Side, seen: list[Observation]
    ) -> Explanation:
        fault = unexplained(self.target, values)
        if fault.kind != "undetermined":
            return fault
        # The patterns of the log alone may still tell.
        for one in seen:
            if one.pattern == "saturated_accumulator" and one.side == off:
                story = f"is stuck at {values[0]:g}, where a narrow accumulator stops growing"
                return Explanation("narrow_accumulator", "rounding", story, 0)
            if one.kind == "bug" and one.side in (off, "unknown") and self.target.reading.is_gentle:
                return Explanation(
                    None,
                    "bug",
                    f"is off in a way that no rounding explains ({one.pattern.replace('_', ' ')})",
                    0,
                )
        return fault
