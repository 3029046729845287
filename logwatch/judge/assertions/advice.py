"""What to do about a failed assertion, and the tolerance that its rounding calls for."""

import math
from collections.abc import Sequence

from logwatch.judge.assertions.gradients import is_gradient_check
from logwatch.judge.assertions.printed_values import is_ordinary
from logwatch.judge.assertions.reading import Reading
from logwatch.judge.assertions.rounding import REORDERED_SUM
from logwatch.judge.log_rules.observation import Observation
from logwatch.model.report import Tolerance

#: Other inputs give other errors. A narrow type has little room between its rounding and a fault.
WIDE_MARGIN, NARROW_MARGIN = 4.0, 1.5
#: A suggestion allows at least so many steps at the outputs' scale.
WIDE_STEPS, NARROW_STEPS = REORDERED_SUM, 2.0
_ROUND = (1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0)

VERIFY = (
    "Settle it: `logwatch verify MODULE:NAME` runs the kernel and its reference over many inputs, "
    "and measures each against float64."
)
FIND_THE_FAULT = (
    "Find the fault, and leave the tolerance as it is: `logwatch verify MODULE:NAME` shows which "
    "side is wrong, with an input that reproduces it."
)
PRINT_NUMBERS = (
    "Print numbers: compare with np.testing.assert_allclose(actual, expected, rtol=..., atol=...) "
    "instead of asserting on a bare allclose. Convert bf16 to float32 for it."
)
PRINT_VALUES = (
    "Print the values, which give the scale: compare with np.testing.assert_allclose, after "
    ".float().cpu() for a tensor."
)
FULL_PRECISION = (
    "Rule out TF32 and bf16 inputs: rerun with torch.set_float32_matmul_precision('highest') or "
    "JAX_DEFAULT_MATMUL_PRECISION=highest."
)
WIDEN = (
    "Run the same check on float32 inputs, with a tolerance for float32, before you loosen this "
    "one: rounding then shrinks thousands of times, and a fault stays."
)
DOUBLE_GRADIENTS = (
    "Check gradients in float64 (JAX_ENABLE_X64=1, with float64 inputs), where a finite "
    "difference is precise."
)
REPORT_CONFIG = "Keep the accuracy check on, and report the failing configuration with this log."
FULL_INPUTS = "If the kernel has to meet the f32 gates, do not round its inputs."


def suggest(readings: Sequence[Reading]) -> Tolerance | None:
    """Return a tolerance that passes all of a kernel's failures, and whatever passed before."""
    usable = [seen for seen in readings if seen.max_abs and is_ordinary(seen.max_abs)]
    if not usable:
        return None
    own = [seen.tolerance for seen in usable if seen.tolerance]
    rtol, atol = max((t.rtol for t in own), default=0.0), max((t.atol for t in own), default=0.0)
    if all(map(_is_relative, usable)):
        needed = max(max((s.max_rel or 0) * _margin(s), _steps(s) * s.unit) for s in usable)
        rtol = max(rtol, _round_up(needed))
    else:
        floors = [_steps(seen) * seen.unit * (seen.scale or 0.0) for seen in usable]
        atol = max(atol, _round_up(max(*floors, *((s.max_abs or 0) * _margin(s) for s in usable))))
    return Tolerance(rtol, atol)


def _is_relative(seen: Reading) -> bool:
    """Outputs of both signs come near zero, where only an absolute tolerance helps."""
    crosses = len({pair.reference > 0 for pair in seen.pairs if pair.reference}) > 1
    # NumPy's relative error leaves out the elements whose reference is 0.
    covered = (seen.max_abs or 0.0) <= (seen.max_rel or 0.0) * (seen.scale or 0.0) * 1.01
    if seen.pairs and (not covered or any(pair.reference == 0 for pair in seen.pairs)):
        return False
    is_small = (seen.max_rel or math.inf) <= REORDERED_SUM * seen.unit
    return is_small and (seen.is_narrow or not crosses)


def _margin(seen: Reading) -> float:
    return NARROW_MARGIN if seen.is_narrow else WIDE_MARGIN


def _steps(seen: Reading) -> float:
    return NARROW_STEPS if seen.is_narrow else WIDE_STEPS


def _round_up(value: float) -> float:
    power = math.floor(math.log10(value))
    return next(x for digits in (*_ROUND, 15.0) if (x := float(f"{digits}e{power}")) >= value)


def loosen(what: str, tolerance: Tolerance) -> str:
    return f"Loosen {what} to rtol={tolerance.rtol:g}, atol={tolerance.atol:g}"


def next_steps(seen: Reading, found: Observation, what: str, wanted: Tolerance | None) -> list[str]:
    fields = seen.failure.fields
    steps = [DOUBLE_GRADIENTS] if is_gradient_check(seen) and found.kind != "bug" else []
    if found.kind == "rounding":
        if fields.decimal is not None or fields.is_exact:
            call = "assert_close" if fields.source == "torch" else "assert_allclose"
            what += f", with {call},"
        steps += [FULL_INPUTS] if found.pattern == "rounded_inputs" else []
        steps += [WIDEN] if found.pattern == "running_sum" else []
        if wanted and steps:  # this rounding is coarse enough to hide a fault
            return [*steps, f"If the wider type passes, l{loosen(what, wanted)[1:]}"]
        return [loosen(what, wanted)] if wanted else steps
    if found.kind == "bug":
        is_tuner = fields.source in ("inductor", "helion")
        return [REPORT_CONFIG if is_tuner else FIND_THE_FAULT]
    if fields.is_bitwise:
        steps.append(PRINT_VALUES)
    elif found.pattern == "no_values":
        steps.append(PRINT_NUMBERS)
    elif seen.is_narrow and found.pattern in ("between", "no_scale"):
        steps.append(WIDEN)
    elif found.pattern == "no_scale" and fields.source == "torch":
        steps.append(PRINT_VALUES)
    elif found.pattern == "between" and seen.dtype == "f32":
        steps.append(FULL_PRECISION)
    return [*steps, VERIFY]
