"""Judge JAX's ``check_grads``, whose reference is a finite difference and so the noisy side."""

from statistics import median

from logwatch.judge.assertions.measurements import MIN_VALUES, Measurements, ValuePair
from logwatch.judge.assertions.rounding import is_biased
from logwatch.judge.log_rules.observation import Observation
from logwatch.numerics.formats import F64
from logwatch.numerics.grids import printed_granule

#: JAX's default h. The reference is (f(x + h) - f(x - h)) / 2h. The difference is a multiple of a
#: last place of f, so the reference is a multiple of a **quantum**: that last place over 2h.
_H = 1e-4
#: Each of the two values of f can be one last place off.
_MAX_NOISE_QUANTA = 2.0
#: A reference that is coarser than this share says too little about the derivative. Empirical.
_MAX_NOISE_SHARE = 0.01
#: Dividing by 2h in f32 moves the reference by up to four steps.
_DIVISION_ERROR = 2.0**-22
#: A quantum is believed if chance would make it appear less often than this. Empirical.
_MAX_CHANCE = 2.0**-8

#: In f64 a finite difference is precise, and this share is a bug with a wide margin. Empirical.
_F64_BUG_SHARE = 0.25
#: Where the inputs are large, x + h is rounded, which can leave the reference off by half. A
#: derivative is far off from this share up, if it is also this many quanta off. Empirical.
_FAR_OFF_SHARE, _FAR_OFF_QUANTA = 0.55, 64
#: Smaller references may be mostly noise. Empirical.
_MIN_REFERENCE = 0.05
#: This many values must be far off, or off by one factor. Two can be by chance. Empirical.
_MIN_WRONG = 3
#: The far-off values must also be this share of those shown. Empirical.
_MIN_WRONG_SHARE = 0.25

# A derivative that is off by a factor. All are empirical.
#: Only references above this share of the largest give a precise ratio.
_MIN_RATIO_SIZE = 0.25
#: The ratios must agree to within this share.
_RATIO_TOLERANCE = 0.02
#: References are distinct if they differ in this many decimals of the largest.
_DISTINCT_DECIMALS = 3
#: Several values may show any factor that is this far from 1.
_MIN_FACTOR_ERROR = 0.25
#: Fewer values show only a factor of 2 or a half, and must match it to within this share.
_FACTOR_TWO_TOLERANCE = 0.01


def is_gradient_check(measured: Measurements) -> bool:
    message = measured.fields.message or ""
    is_derivative = message.endswith(("tangent", "cotangent projection"))
    return is_derivative and message.startswith(("JVP", "VJP"))


def by_finite_difference(measured: Measurements) -> Observation | None:
    pairs, error = measured.pairs, measured.max_abs
    if not is_gradient_check(measured) or not pairs or not error:
        return None
    size = max(max(abs(pair.candidate), abs(pair.reference)) for pair in pairs)
    share = min(max(abs(pair.error) for pair in pairs), error) / size if size else 0.0
    quantum = 0.0 if measured.is_narrow else _quantum(measured.exact or measured.shown)
    is_noise = error <= _MAX_NOISE_QUANTA * quantum and share <= _MAX_NOISE_SHARE
    if is_noise and not is_biased(measured):
        reason = (
            f"The reference is a finite difference, which here moves in steps of {quantum:.3g}, "
            f"and the error is {error / quantum:.2g} of them."
        )
        return Observation("finite_difference", "rounding", "reference", reason)
    # In f32, x + h is rounded, which can put one reference off by any share.
    is_large_in_f64 = measured.format is F64 and share >= _F64_BUG_SHARE
    if is_large_in_f64 or _is_off_by_a_factor(pairs) or _is_far_off(measured):
        reason = "The derivative is off by more, or more evenly, than a finite difference's noise."
        return Observation("finite_difference", "bug", "unknown", reason)
    what = f"The derivative is {100 * share:.3g}% from a finite difference"
    reason = f"{what}. That reference is noisy in itself, by an amount that the log does not show."
    return Observation("finite_difference", "undetermined", "unknown", reason)


def _is_far_off(measured: Measurements) -> bool:
    """Say whether the derivative is 0 throughout, or several values are off by many quanta."""
    pairs = max(measured.exact, measured.shown, key=len)
    usable = [pair for pair in pairs if abs(pair.reference) >= _MIN_REFERENCE]
    if measured.is_narrow or not usable:
        return False
    if not any(pair.candidate for pair in measured.pairs):
        return len({abs(pair.reference) for pair in usable}) >= MIN_VALUES
    far_off = {
        p.reference
        for p in usable
        if abs(p.error) >= max(_FAR_OFF_SHARE * abs(p.reference), _FAR_OFF_QUANTA * _quantum([p]))
    }
    return len(far_off) >= max(_MIN_WRONG, len(usable) * _MIN_WRONG_SHARE)


def _is_off_by_a_factor(pairs: list[ValuePair]) -> bool:
    size = max(abs(pair.reference) for pair in pairs)
    ratios = [p.candidate / p.reference for p in pairs if abs(p.reference) > size * _MIN_RATIO_SIZE]
    if not ratios:
        return False
    factor = median(ratios)
    if not all(abs(ratio - factor) <= _RATIO_TOLERANCE * abs(factor) for ratio in ratios):
        return False
    distinct = {round(pair.reference / size, _DISTINCT_DECIMALS) for pair in pairs}
    if len(distinct) >= MIN_VALUES and len(ratios) >= _MIN_WRONG:
        return abs(factor - 1) >= _MIN_FACTOR_ERROR
    return min(abs(factor / 2 - 1), abs(factor * 2 - 1)) <= _FACTOR_TWO_TOLERANCE


def _quantum(pairs: list[ValuePair]) -> float:
    """Return the quantum of the reference, or 0 if chance could have made one appear."""
    differences = [2 * _H * pair.reference for pair in pairs]
    # Half of a pair's slack is the reference's.
    printing_error = 2 * _H * max(pair.slack for pair in pairs) / 2
    slack = printing_error + max(map(abs, differences)) * _DIVISION_ERROR
    last_place = printed_granule(differences, slack)
    distinct = len({difference for difference in differences if difference})
    is_real = last_place and (2 * slack / last_place) ** distinct < _MAX_CHANCE
    return last_place / (2 * _H) if is_real else 0.0
