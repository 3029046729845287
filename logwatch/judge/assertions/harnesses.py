"""Results that are no assertion's message: a verifier's rows, KernelBench's, and printouts."""

import json
import math
import re

from logwatch.judge.assertions.printed_values import is_ordinary
from logwatch.judge.assertions.reading import Reading
from logwatch.judge.assertions.rounding import LAST_PLACES
from logwatch.judge.assertions.sizes import BUG_SHARE
from logwatch.judge.log_rules.observation import Observation
from logwatch.model.failure import AssertionFailure
from logwatch.numerics.formats import BF16, F16, F32
from logwatch.numerics.grids import is_on, roundoff

_MISS = re.compile(r"max_err=(\d[\d.]{0,20}(?:e[-+]\d{1,3})?) > atol=(\d[\d.]{0,20}(?:e[-+]\d\d)?)")
_ORDINARY_INPUT = ("random", "shape=", "max_err")
_BASE_ATOL = 1e-5
#: The largest of random errors varies between draws by more than this share.
_VARYING = 0.02
#: A fault in one of these costs at least a term of the sum, which is far more than bf16 inputs do.
_CONTRACTIONS = ("matmul", "gemm", "conv")
_BUGS = (
    ("mask mismatch", "nan", "NaN or infinities in the input do not come out where they should"),
    ("max_err=nan", "nan", "One side gives NaN on finite input, and the other does not"),
    ("shape mismatch", "shape_mismatch", "The output has the wrong shape"),
)


def failed_gates(failure: AssertionFailure) -> dict[str, str]:
    try:
        gates = json.loads(failure.fields.gates or "{}")
    except (ValueError, RecursionError):
        return {}
    return {name: str(why) for name, why in gates.items()} if isinstance(gates, dict) else {}


def gate_misses(failure: AssertionFailure) -> list[tuple[float, float]]:
    """Return the error and the output's scale, for each miss in f32 on ordinary input."""
    sizes = re.findall(r"\d{1,9}", failure.fields.shape or "")[:8]
    base = max(_BASE_ATOL, 8 * roundoff(F32) * math.sqrt(math.prod(map(int, sizes))))
    gates = failed_gates(failure)
    parts = [part for name in ("CMP-01", "CMP-03") for part in gates.get(name, "").split("; ")]
    found = [m for part in parts if part.startswith(_ORDINARY_INPUT) and (m := _MISS.search(part))]
    try:
        misses = [(float(miss[1]), float(miss[2])) for miss in found]
    except ValueError:
        return []
    # The verifier takes a scale below 1 for 1.
    return [(error, max(1.0, atol / base)) for error, atol in misses if is_ordinary(error)]


def gates(seen: Reading) -> Observation | None:
    if not (failed := failed_gates(seen.failure)):
        return None
    misses = gate_misses(seen.failure)
    share, scale = max(((error / scale, scale) for error, scale in misses), default=(0.0, 1.0))
    size = f"On random input the error reaches {100 * share:.2g}% of the outputs' scale of "
    size += f"{scale:.3g}"
    if share >= BUG_SHARE[F32]:
        reason = f"{size} in f32. No rounding does that, whatever PRC-02 says of accumulators."
        reason = reason if "PRC-02" in failed else f"{size} in f32, which is beyond any rounding."
        return Observation("beyond_rounding", "bug", "unknown", reason)
    for sign, pattern, what in _BUGS:
        # In f16, and among subnormals, a NaN may be a matter of range.
        told = [n for n, why in failed.items() if sign in why and n[:3] != "PRC" and n != "EXC-02"]
        if told:
            return Observation(pattern, "bug", "unknown", f"{what} ({', '.join(told)}).")
    if "RES-01" in failed or "alias" in failed.get("ORD-02", ""):
        reason = "The output is on another device than the input, or shares its memory."
        return Observation("misplaced_output", "bug", "candidate", reason)
    only_errors = all("max_err" in why or "order" in why for why in failed.values())
    is_contraction = (seen.failure.fields.op_class or "").startswith(_CONTRACTIONS)
    # Unless every draw misses alike, the fault may be that of one shape.
    is_steady = bool(misses) and "random" in failed.get("CMP-01", "") and scale > 1
    if only_errors and is_contraction and is_steady and _is_noise(misses):
        inputs = "TF32" if share <= 2 * roundoff(F16) else "bf16"
        reason = f"{size}, as when the inputs are rounded to {inputs}. A lost term costs far more."
        return Observation("rounded_inputs", "rounding", "candidate", reason)
    reason = (
        f"It fails {', '.join(sorted(failed))}, as both a less precise and a faulty kernel can."
    )
    return Observation("between", "undetermined", "unknown", reason)


def _is_noise(misses: list[tuple[float, float]]) -> bool:
    """A wrong factor misses by one share on every draw, and a wrong epilogue by one amount."""
    errors, shares = [error for error, _ in misses], [error / scale for error, scale in misses]
    varies = all(min(some) < (1 - _VARYING) * max(some) for some in (errors, shares))
    return varies and max(shares) <= 2 * roundoff(BF16)


def printout(seen: Reading) -> Observation | None:
    """The one value that a script prints is all there is of the scale, and may be a small one."""
    printed, earlier = seen.failure.fields.first, seen.failure.fields.first_reference
    if printed is None:
        return None
    first, other = printed.value, earlier.value if earlier else None
    error = seen.max_abs
    if not error or not all(map(is_ordinary, (other or 0.0, error, first))):
        return None
    if other is not None and abs(first - other) > 2 * error + 1e-4 * abs(first):
        other = None  # the check that passed was of something else
    if not (size := abs(other or first)):
        return None
    steps = error / size / roundoff(F32)
    if steps <= LAST_PLACES:
        reason = f"The error is {steps:.3g} rounding steps of f32 at the size of the first value."
        return Observation("within_rounding", "rounding", "unknown", reason)
    # A 0 lies on every grid.
    value, text = earlier if earlier and not first else printed
    is_narrow = any(is_on(grid, value, abs(value) * 2.0**-22) for grid in (BF16, F16))
    is_narrow |= len(text.strip("-0.")) <= 5
    told = f"The error of {error:.4g} is {100 * error / size:.3g}% of the first value"
    # The other values may be far larger, so the first has to be wrong itself, and as wrong as any.
    own = abs(first - (other or first))
    is_sized = size >= 0.1 or (size >= 1e-3 and own >= size / 4)
    if not is_narrow and is_sized and own >= max(error / 4, size / 8):
        return Observation("beyond_rounding", "bug", "unknown", f"{told}: beyond any rounding.")
    reason = f"{told}, and the printout shows neither the type nor the scale of the others."
    return Observation("between", "undetermined", "unknown", reason)
