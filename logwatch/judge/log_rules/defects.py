"""Rules for one side holding values that no sum of the test inputs gives.

The autotuner's inputs are all positive and below 1, so a result is finite, of ordinary size, and
differs from element to element.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from logwatch.judge.log_rules.estimate import output_dtype
from logwatch.judge.log_rules.observation import TILE, Observation, RuleInput, SideView, about
from logwatch.model.kernel import Kernel
from logwatch.numerics.formats import F8E4M3FN
from logwatch.xla.autotuners import PRINTED_FAILURES

#: Fewer defective values could come from a comparison or a quantiser that rounded the other way.
MIN_DEFECTS = 3
#: The sizes that a result can have: from one small product to a very long sum with a scale.
ORDINARY = (1e-4, 1e8)
#: From here up a value may be near an overflow of f16, whose largest is 65504.
NEAR_OVERFLOW = 1e4
#: Below this, a value may be the root or the logarithm of something that rounds to either sign.
_NEAR_ZERO = 0.1
#: Garbage is this many times larger or smaller than the other side, which no scale or shortfall is.
GARBAGE_RATIO = 1e6
#: Unrelated values are at least so many times apart, by ratios that vary by at least this factor.
#: A saturated accumulator falls short steadily. A start at a tile's edge is evidence in itself.
AT_TILE_EDGE = (3.0, 1.25)
ANYWHERE = (8.0, 2.0)
#: The ratios of fewer samples do not show how much they vary.
MIN_UNRELATED = 4
#: The gaps allowed in ten zeros from a tile's edge on: a row may end, or a true value may be too
#: small to fail.
MAX_BREAKS = 2
#: An element that fails by this much, in XLA's measure, does not pass in another run by rounding.
#: The tolerance is 0.1, and two right results differ by 0.001 in f32 or by 0.008 in bf16.
_CLEAR_FAILURE = 0.115
_CLEAR_FAILURE_IN_F32 = 0.105

_EITHER = "Rounding cannot do that, and either side may be output that was never written."
_MASK = "Rounding cannot do that, but it may be the other side that has left out a mask or a ReLU."


def defects(case: RuleInput) -> Iterator[Observation]:
    """Yield what each side shows of NaN, infinities, zeros and garbage."""
    if look_like_results((*case.trial.candidate, *case.trial.reference)):
        return
    for view in case.views():
        for rule in (_non_finite, _zeros, _garbage):
            if found := rule(case, view):
                yield found


def _non_finite(case: RuleInput, view: SideView) -> Observation | None:
    pairs = [
        (own, other)
        for own, other in zip(view.own, view.other, strict=True)
        if not math.isfinite(own)
    ]
    if not pairs:
        return None
    nan = any(math.isnan(own) for own, _ in pairs)
    pattern, what = ("nan", "NaN") if nan else ("infinity", "infinite")
    others = [other for _, other in pairs if math.isfinite(other)]
    if not others:
        reason = "Neither side is finite here, which a fusion with exp, log or divide can cause."
        return Observation(pattern, "undetermined", "unknown", reason)
    seen = f"{view.subject} is {what} where {view.counterpart} is {about(others)}"
    sizes = [abs(other) for other in others]
    # e4m3 has no infinity: its overflow is NaN.
    tops_e4m3 = min(sizes) >= F8E4M3FN.largest / 2 and all(map(F8E4M3FN.holds, sizes))
    if (tops_e4m3 and nan) or min(sizes) >= (ORDINARY[1] if nan else NEAR_OVERFLOW):
        reason = f"{seen}. A narrow type can overflow at that size, but a bug looks the same."
        return Observation("overflow", "undetermined", "unknown", reason)
    if len(others) < MIN_DEFECTS and not (
        min(others) >= _NEAR_ZERO and max(others) < NEAR_OVERFLOW
    ):
        reason = f"{seen}, in so few elements that a root or logarithm near zero could do it."
        return Observation(pattern, "undetermined", "unknown", reason)
    if not any(others):
        return Observation(pattern, "bug", "unknown", f"{seen}. {_EITHER}")
    if all(own == -math.inf for own, _ in pairs):
        return Observation(pattern, "bug", "unknown", f"{seen}. {_MASK}")
    return _blame(pattern, case, view, seen)


def _zeros(case: RuleInput, view: SideView) -> Observation | None:
    places = [n for n, own in enumerate(view.own) if own == 0 and math.isfinite(view.other[n])]
    if 2 * len(places) <= len(view.own):
        return None
    others = [view.other[n] for n in places]
    seen = f"{view.subject} is exactly 0 where {view.counterpart} is {about(others)}"
    only_zeros = not any(own and math.isfinite(own) for own in view.own)
    if len(set(others)) < MIN_DEFECTS or not only_zeros:
        reason = f"{seen}, but this is too little to rule out a ReLU or a threshold that tipped."
        return Observation("zeros", "undetermined", "unknown", reason)
    if not look_like_results(others):
        return Observation("zeros", "bug", "unknown", f"{seen}. {_EITHER}")
    if _may_be_a_mask(case, view) or min(others) < 0:
        reason = (
            f"{seen}. Rounding cannot do that. The zeros may be output that was never written, or "
            "a mask or a ReLU that the other side left out: the kernel's HLO would show which."
        )
        return Observation("zeros", "bug", "unknown", reason)
    return _blame("zeros", case, view, seen)


def _may_be_a_mask(case: RuleInput, view: SideView) -> bool:
    """Say whether a side's zeros could be the true result, under a mask or in padding.

    The other side would then have left the mask out. A candidate can do that, as it fuses the mask
    into its tiles. The reference applies it in a plain loop of its own and is taken not to, so a
    candidate's unbroken zeros are its own fault.
    """
    if not case.may_be_masked or case.stated_share == 1:
        return False
    # Only failures are printed, so a gap is an element that passed: the zeros of a ReLU or of
    # dropout have gaps, and those of a triangular mask start at 1. Unwritten output is one stretch.
    indices = case.trial.indices
    breaks = sum(after - before > 1 for before, after in pairwise(indices))
    allowed = MAX_BREAKS * len(indices) // PRINTED_FAILURES if _is_tile_edge(indices[0]) else 0
    return view.side != "candidate" or breaks > allowed or indices[0] == 1


def _garbage(case: RuleInput, view: SideView) -> Observation | None:
    if not look_like_results(view.other):
        return None
    size = max(map(abs, view.other))
    wild = [
        own
        for own in view.own
        if own
        and math.isfinite(own)
        and not look_like_results([own])
        and not size / GARBAGE_RATIO < abs(own) < size * GARBAGE_RATIO
    ]
    if len(wild) < MIN_DEFECTS:
        return None
    seen = (
        f"{view.subject} holds values such as {wild[0]:.3g} where {view.counterpart} is "
        f"{about(view.other)}"
    )
    if max(wild) == min(wild) < 0:
        return Observation("garbage", "bug", "unknown", f"{seen}. {_MASK}")
    return _blame("garbage", case, view, seen)


def unrelated_values(case: RuleInput) -> Observation | None:
    """Both sides are ordinary values, but far apart, and without a saturated sum's steady ratio."""
    indices, candidate, reference, _ = case.trial
    if len(indices) < MIN_UNRELATED or not all(candidate) or not all(reference):
        return None
    ratios = [abs(c / r) for c, r in zip(candidate, reference, strict=True)]
    at_edge = starts_at_tile_edge(indices)
    far, unsteady = AT_TILE_EDGE if at_edge else ANYWHERE
    if not (min(ratios) >= far or max(ratios) <= 1 / far) or max(ratios) < unsteady * min(ratios):
        return None
    values = f"({about(candidate)} against {about(reference)})"
    seen = f"The sides are unrelated {values}"
    if at_edge:
        seen = (
            f"The sides agree up to index {indices[0]}, a tile's edge, then are unrelated {values}"
        )
    reason = f"{seen}. Rounding cannot do that: one may hold what another kernel left behind."
    return Observation("unrelated_values", "bug", "unknown", reason)


def starts_at_tile_edge(indices: Sequence[int]) -> bool:
    """Say whether everything passes up to a multiple of 16, and everything printed fails after."""
    unbroken = len(indices) == PRINTED_FAILURES and indices[-1] - indices[0] == len(indices) - 1
    return unbroken and _is_tile_edge(indices[0])


def reference_is_corroborated(kernel: Kernel) -> bool:
    """Say whether some candidate agreed with the reference where another failed clearly.

    Only blocks that start at a tile's edge count as having passed: a pasted log may be cut.
    """
    clear = _CLEAR_FAILURE_IN_F32 if output_dtype(kernel) == "f32" else _CLEAR_FAILURE
    failed = min(
        (
            index
            for trial in kernel.trials()
            for index, one, other in trial.elements()
            if not abs(one - other) < clear * (max(abs(one), abs(other)) + 1)
        ),
        default=math.inf,
    )
    return any(starts_at_tile_edge(b.indices) and b.indices[0] > failed for b in kernel.blocks)


def _is_tile_edge(index: int) -> bool:
    return index > 0 and index % TILE == 0


def look_like_results(values: Sequence[float]) -> bool:
    """Say whether all values are finite and of ordinary size."""
    sizes = list(map(abs, values))
    return math.isfinite(sum(sizes)) and ORDINARY[0] <= min(sizes) and max(sizes) <= ORDINARY[1]


def _blame(pattern: str, case: RuleInput, view: SideView, seen: str) -> Observation:
    """Call it a bug in the side of ``view``. ``seen`` is a sentence without its full stop."""
    reason = f"{seen}. Rounding cannot do that."
    indices = case.trial.indices
    if starts_at_tile_edge(indices):
        reason += (
            f" The failures start at a tile's edge (index {indices[0]}), as when part of the "
            "output is never written."
        )
    elif pattern in ("nan", "infinity") and case.may_be_masked:
        reason += " This assumes that the true result is finite, which the kernel's HLO would show."
    # Uninitialised memory holds an ordinary value now and then, but the other side must be sound.
    sound = all(value and math.isfinite(value) for value in view.other)
    ordinary = sum(look_like_results([own]) for own in view.own)
    complete = sound and ordinary <= (len(view.own) // 2 if pattern == "garbage" else 0)
    return Observation(pattern, "bug", view.side, reason, complete)
