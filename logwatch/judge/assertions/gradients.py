"""JAX's check_grads, whose reference is a finite difference, and so the noisy side."""

from statistics import median

from logwatch.judge.assertions.reading import Pair, Reading
from logwatch.judge.assertions.rounding import is_biased
from logwatch.judge.log_rules.observation import Observation
from logwatch.numerics.formats import F64
from logwatch.numerics.grids import printed_granule

#: The reference is (f(x + h) - f(x - h)) / 2h.
STEP = 1e-4
#: A difference of f32 values moves in whole quanta, and each of its two ends can be one off.
NOISE_QUANTA = 2.0
#: A reference that is coarser than this share says too little of the derivative.
NOISE_SHARE = 0.01
#: Where the inputs are large the step is rounded, which leaves the derivative up to half off.
_BEYOND_THE_STEP = 0.55
_CHECKS = ("JVP", "VJP")


def is_gradient_check(seen: Reading) -> bool:
    message = seen.failure.fields.message or ""
    return message.endswith(("tangent", "cotangent projection")) and message.startswith(_CHECKS)


def gradient(seen: Reading) -> Observation | None:
    pairs = seen.pairs
    if not is_gradient_check(seen) or not pairs or not seen.max_abs:
        return None
    size = max(max(abs(pair.candidate), abs(pair.reference)) for pair in pairs)
    share = min(max(abs(pair.gap) for pair in pairs), seen.max_abs) / size if size else 0.0
    quantum = _quantum(seen.exact or seen.shown) if not seen.is_narrow else 0.0
    if seen.max_abs <= NOISE_QUANTA * quantum and share <= NOISE_SHARE and not is_biased(seen):
        reason = (
            f"The reference is a finite difference, which here moves in steps of {quantum:.3g}, "
            f"and the error is {seen.max_abs / quantum:.2g} of them."
        )
        return Observation("finite_difference", "rounding", "reference", reason)
    # In f32 the step itself is rounded, which can put the reference off by any share.
    if (seen.grid is F64 and share >= 0.25) or _is_off_by_a_factor(pairs) or _is_far_off(seen):
        reason = "The derivative is off by more, or more evenly, than a finite difference's noise."
        return Observation("finite_difference", "bug", "unknown", reason)
    told = f"The derivative is {100 * share:.3g}% from a finite difference"
    reason = f"{told}. That reference is noisy in itself, by an amount that the log does not show."
    return Observation("finite_difference", "undetermined", "unknown", reason)


def _is_far_off(seen: Reading) -> bool:
    """No derivative at all, or several that are off by far more than the reference's quanta."""
    pairs = max(seen.exact, seen.shown, key=len)
    sized = [pair for pair in pairs if abs(pair.reference) >= 0.05]
    if seen.is_narrow or not sized:
        return False
    if not any(pair.candidate for pair in seen.pairs):
        return len({abs(pair.reference) for pair in sized}) >= 4
    far = {
        pair.reference
        for pair in sized
        if abs(pair.gap) >= max(_BEYOND_THE_STEP * abs(pair.reference), 64 * _quantum([pair]))
    }
    return len(far) >= max(3, len(sized) / 4)


def _is_off_by_a_factor(pairs: list[Pair]) -> bool:
    """One value must be off by 2 to show it, and several by any one factor that is far from 1."""
    size = max(abs(pair.reference) for pair in pairs)
    ratios = [p.candidate / p.reference for p in pairs if abs(p.reference) > size / 4]
    if not ratios:
        return False
    factor = median(ratios)
    is_even = all(abs(ratio - factor) <= 0.02 * abs(factor) for ratio in ratios)
    if len({round(pair.reference / size, 3) for pair in pairs}) >= 4 and len(ratios) >= 3:
        return is_even and abs(factor - 1) >= 0.25
    return is_even and min(abs(factor / 2 - 1), abs(factor * 2 - 1)) <= 0.01


def _quantum(pairs: list[Pair]) -> float:
    """Return the step in which the reference moves, or 0 if chance could have made one appear."""
    differences = [2 * STEP * pair.reference for pair in pairs]
    largest = max(map(abs, differences))
    slack = 2 * STEP * max(pair.slack for pair in pairs) / 2 + largest * 2.0**-22
    step = printed_granule(differences, slack)
    telling = len({difference for difference in differences if difference})
    return step / (2 * STEP) if step and (2 * slack / step) ** telling < 2.0**-8 else 0.0
