"""Decide for each output whether rounding explains its error.

Most healthy steps are cleared by one plain and one wide run. An output that looks off is a
*suspect*, and is called off only when none of these explains it:

1. The compiled run broke near ties the other way.
2. It was computed from another output by a formula that magnifies rounding, as Adam's update does.
3. The plain run was lucky: other runs with errors of the same size land as far away.

An output near its limit is a suspect too, and stays unknown if none of them explains it.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from logwatch.checks.errors import rms
from logwatch.model.step import LeafResult
from logwatch.step import decisions
from logwatch.step.arrays import is_float, placed_like, roundoff, shaken, to_host, widen
from logwatch.step.compare import NEAR_LIMIT, Reference, larger
from logwatch.step.decisions import Value
from logwatch.step.lockstep import Findings, Lockstep, Variation
from logwatch.step.observe import observe
from logwatch.step.program import Program, is_out_of_memory, summary

#: At most this many runs with random rounding. A healthy scalar then lands beyond its limit about
#: once in a million times.
_NOISY_RUNS = 8
#: After this many of them, an output that is off in this many elements is not down to luck.
_FEW_RUNS, _MANY_ELEMENTS = 3, 256
#: Pairs of runs that push near ties both ways. Each pair swaps two tied values half of the time.
_TIE_PAIRS = 3
#: The run with callbacks counts as the same run if its error differs by less than this share.
_SAME_ERROR = 0.25
_DISTANT_TIES = (
    "it differs where near ties or a small fault could decide. Return the values that decide too"
)


class Trial:
    """Judges one set of outputs. ``leaves`` holds the result once ``run`` has returned."""

    def __init__(
        self,
        program: Program,
        findings: Findings,
        outputs: Sequence[Any],
        progress: Callable[[str], None],
    ) -> None:
        self._program, self._findings, self._outputs = program, findings, outputs
        self._progress = progress
        self._variation = Variation()
        #: The outputs for which later equations read the compiled run's value, and not their own.
        self._adopted: Collection[int] = ()
        self._suspects: dict[int, Reference] = {}
        self.leaves: dict[int, LeafResult] = {}
        self.notes: list[str] = []

    def run(self, *, is_own_run: bool) -> None:
        """Judge the outputs. ``is_own_run`` says that the program, compiled as it is, gave them."""
        everything = range(len(self._outputs))
        self._progress("running the step one primitive at a time, plain and wide")
        self._measure(everything, Variation(audits=is_own_run))
        if not self._suspects:
            return
        self._progress("seeing whether rounding explains the outputs that differ")
        has_ties = bool(self._findings.decisions)
        settled = self._follow_ties() if has_ties and is_own_run else set()
        before = set(self._suspects)
        if self._suspects:
            self._adopted = everything
            self._measure(before, self._variation)
        self._vary_rounding()
        if self._suspects and has_ties and settled.isdisjoint(self._off() or self._suspects):
            self._vary_ties()
        if (off := self._off()) and before - off:
            # An output that was rightly computed from a wrong one is wrong too.
            self._adopted = set(everything) - off
            self._recheck(before - off)

    def _off(self) -> set[int]:
        return {index for index in self._suspects if self.leaves[index].status == "off"}

    def _lockstep(self, variation: Variation, look: Callable[[int, Value], None]) -> None:
        def receive(index: int, value: Value) -> Value:
            look(index, value)
            if index not in self._adopted or value.wide is None or not is_float(value.plain):
                return value
            compiled = placed_like(self._outputs[index], value.plain)
            wide = widen(compiled)
            if variation.noise_seed is not None:  # XLA may have gone on from the unrounded value
                wide = shaken(wide, roundoff(compiled.dtype), variation.noise_seed + index)
            return Value(compiled, wide)

        Lockstep(self._program, self._findings, variation, receive).run()

    def _measure(self, indices: Collection[int], variation: Variation) -> None:
        """Measure some outputs against a new pair of runs."""

        def look(index: int, value: Value) -> None:
            if index in indices:
                self._judge(index, reference(self._program, index, value))

        self._lockstep(variation, look)

    def _judge(self, index: int, reference: Reference) -> None:
        leaf = self.leaves[index] = reference.measure(self._outputs[index])
        if leaf.status == "off" or leaf.reason == NEAR_LIMIT:
            self._suspects[index] = reference
        else:
            self._suspects.pop(index, None)

    def _recheck(self, indices: Collection[int]) -> None:
        """Measure cleared outputs again, each with at least the yardstick that cleared it."""

        def look(index: int, value: Value) -> None:
            if index in indices:
                found = reference(self._program, index, value)
                found.yardstick = larger(found.yardstick, self.leaves[index].yardstick)
                self._judge(index, found)

        self._lockstep(self._variation, look)

    def _follow_ties(self) -> set[int]:
        """Measure again with the compiled run's choices. Return the suspects that this settles.

        Those are the ones for which the run that showed its choices had the same error.
        """
        if self._findings.unrepeatable:
            return set()
        try:
            choices, outputs = observe(self._program, self._findings.decisions)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            self.notes.append(f"The compiled step's ties could not be read ({summary(error)}).")
            return set()
        self._variation = Variation(choices=choices)
        suspects = set(self._suspects)
        has_rounded_array = any(
            leaf.plain.rms > 0 and leaf.scale and math.prod(leaf.shape) > 1
            for leaf in self.leaves.values()
        )
        self._measure(suspects, self._variation)
        if not has_rounded_array and (cleared := suspects - set(self._suspects)):
            self._doubt_distant_ties(cleared)
        return {
            index
            for index in self._suspects
            if _is_same(outputs[index], self._outputs[index], self.leaves[index])
        }

    def _doubt_distant_ties(self, indices: Collection[int]) -> None:
        """Leave outputs unknown that only distant ties explain.

        This is for a step that returns only its choices, in which a fault looks like such ties.
        """

        def look(index: int, value: Value) -> None:
            if index in indices:
                leaf = reference(self._program, index, value).measure(self._outputs[index])
                if leaf.status != "ok":
                    self.leaves[index] = replace(leaf, status="unknown", reason=_DISTANT_TIES)

        self._lockstep(replace(self._variation, near=decisions.CLOSE), look)

    def _allow(self, variation: Variation) -> None:
        """Count one more run, which is right by construction, into the suspects' yardsticks."""

        def look(index: int, value: Value) -> None:
            if (found := self._suspects.get(index)) and found.is_float:
                found.allow(value.widened())
                self._judge(index, found)

        self._lockstep(variation, look)

    def _vary_rounding(self) -> None:
        for run in range(_NOISY_RUNS):
            leaves = [self.leaves[at] for at, found in self._suspects.items() if found.is_float]
            is_plainly_off = any(leaf.wrong_elements >= _MANY_ELEMENTS for leaf in leaves)
            if not leaves or (run >= _FEW_RUNS and is_plainly_off):
                return
            self._allow(replace(self._variation, noise_seed=run + 1))

    def _vary_ties(self) -> None:
        """Without the compiled run's choices, see how far ties can move each suspect.

        What ordinary rounding does to ties is part of the yardstick. A suspect that only the
        furthest push can explain may or may not be wrong.
        """
        pushes = [(seed, sign) for seed in range(_TIE_PAIRS) for sign in (1, -1)]
        for seed, sign in pushes:
            if self._suspects:
                self._allow(Variation(tie_push=sign, tie_seed=seed))
        figures = {index: self.leaves[index] for index in self._suspects}
        movable = dict.fromkeys(figures, 0.0)

        def look(index: int, value: Value) -> None:
            if found := self._suspects.get(index):
                found.allow(value.widened())
                movable[index] = found.yardstick.rms

        for seed, sign in pushes if self._suspects else ():
            self._lockstep(Variation(tie_push=sign * decisions.NEAR, tie_seed=seed), look)
        explained = [
            found.measure(self._outputs[index]).status != "off"
            if found.is_float
            else found.distance(self._outputs[index]).rms <= 2 * movable[index]
            for index, found in self._suspects.items()
        ]
        if all(explained):
            reason = "it differs, but by no more than near ties could explain"
            for index, leaf in figures.items():
                self.leaves[index] = replace(leaf, status="unknown", reason=reason)
            self._suspects.clear()


def reference(program: Program, index: int, value: Value) -> Reference:
    return Reference(program.paths[index], value.plain, value.widened())


def _is_same(one: Any, other: Any, leaf: LeafResult) -> bool:
    """Say whether two runs' values for an output are much nearer each other than the truth."""
    first, second = to_host(one), to_host(other)
    if not is_float(one):
        return bool(np.array_equal(first, second))
    first, second = widen(first), widen(second)
    finite = np.isfinite(first)
    if not np.array_equal(finite, np.isfinite(second)):
        return False
    gap = rms(np.abs(first[finite] - second[finite]))
    return bool(leaf.non_finite) or gap <= _SAME_ERROR * leaf.compiled.rms
