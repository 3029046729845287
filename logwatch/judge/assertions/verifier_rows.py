"""Judge a row of the twelve-gate verifier by the reasons that its failed gates give."""

import json
import math
import re
from typing import NamedTuple

from logwatch.judge.assertions.magnitude import BUG_SHARE
from logwatch.judge.assertions.measurements import Measurements
from logwatch.judge.assertions.printed_values import is_ordinary
from logwatch.judge.log_rules.observation import Observation
from logwatch.model.fields import AssertionFields
from logwatch.numerics.formats import BF16, F16, F32
from logwatch.numerics.grids import roundoff

_MISS = re.compile(r"max_err=(\d[\d.]{0,20}(?:e[-+]\d{1,3})?) > atol=(\d[\d.]{0,20}(?:e[-+]\d\d)?)")
#: The gates that compare f32 outputs, and how their reasons start when the input was random.
_COMPARING_GATES = ("CMP-01", "CMP-03")
_RANDOM_INPUT = ("random", "shape=", "max_err")
#: The verifier's atol is the output's scale times the larger of the first number and this many
#: steps of f32 times the root of the element count. So a printed atol gives the scale away.
_BASE_ATOL, _ATOL_STEPS = 1e-5, 8
#: Further dimensions of a shape are ignored, so that a garbled one cannot overflow.
_MAX_DIMENSIONS = 8
#: The largest of random errors varies between draws by more than this share. Empirical.
_MIN_VARIATION = 0.02
#: Rounding both inputs of a product costs up to this many steps of their type.
_ROUNDED_INPUT_STEPS = 2
#: A fault in one of these costs at least a term of the sum, which is far more than bf16 inputs do.
_CONTRACTIONS = ("matmul", "gemm", "conv")
#: Text in a gate's reason that shows a bug, with the pattern's name and a description.
_BUGS = (
    ("mask mismatch", "nan", "NaN or infinities in the input do not come out where they should"),
    ("max_err=nan", "nan", "One side gives NaN on finite input, and the other does not"),
    ("shape mismatch", "shape_mismatch", "The output has the wrong shape"),
)
#: These gates run in narrow types and among subnormals, where a NaN may be a matter of range.
_RANGE_GATES = re.compile(r"PRC.*|EXC-02", re.DOTALL)


class _Miss(NamedTuple):
    """A failed comparison in f32 on random input."""

    error: float
    scale: float

    @property
    def share(self) -> float:
        return self.error / self.scale


def failed_gates(fields: AssertionFields) -> dict[str, str]:
    """Return the reason of each gate that failed, by the gate's id."""
    try:
        gates = json.loads(fields.gates or "{}")
    except (ValueError, RecursionError):
        return {}
    return {name: str(why) for name, why in gates.items()} if isinstance(gates, dict) else {}


def by_failed_gates(measured: Measurements) -> Observation | None:
    if not (failed := failed_gates(measured.fields)):
        return None
    misses = _misses(failed, measured.fields.shape or "")
    share, scale = max(((miss.share, miss.scale) for miss in misses), default=(0.0, 1.0))
    size = f"On random input the error reaches {100 * share:.2g}% of the outputs' scale of "
    size += f"{scale:.3g}"
    if share >= BUG_SHARE[F32]:
        reason = f"{size} in f32. No rounding does that, whatever PRC-02 says of accumulators."
        reason = reason if "PRC-02" in failed else f"{size} in f32, which is beyond any rounding."
        return Observation("beyond_rounding", "bug", "unknown", reason)
    for text, pattern, what in _BUGS:
        if gates := [
            n for n, why in failed.items() if text in why and not _RANGE_GATES.fullmatch(n)
        ]:
            return Observation(pattern, "bug", "unknown", f"{what} ({', '.join(gates)}).")
    if "RES-01" in failed or "alias" in failed.get("ORD-02", ""):
        reason = "The output is on another device than the input, or shares its memory."
        return Observation("misplaced_output", "bug", "candidate", reason)

    only_errors = all("max_err" in why or "order" in why for why in failed.values())
    is_contraction = (measured.fields.op_class or "").startswith(_CONTRACTIONS)
    # If the plain random input passes, the fault may be that of one shape. A scale of 1 is a floor.
    is_general = bool(misses) and "random" in failed.get("CMP-01", "") and scale > 1
    if only_errors and is_contraction and is_general and _is_noise(misses):
        inputs = "TF32" if share <= _ROUNDED_INPUT_STEPS * roundoff(F16) else "bf16"
        reason = f"{size}, as when the inputs are rounded to {inputs}. A lost term costs far more."
        return Observation("rounded_inputs", "rounding", "candidate", reason)
    reason = (
        f"It fails {', '.join(sorted(failed))}, as both a less precise and a faulty kernel can."
    )
    return Observation("between", "undetermined", "unknown", reason)


def _misses(failed: dict[str, str], shape: str) -> list[_Miss]:
    elements = math.prod(map(int, re.findall(r"\d{1,9}", shape)[:_MAX_DIMENSIONS]))
    unscaled_atol = max(_BASE_ATOL, _ATOL_STEPS * roundoff(F32) * math.sqrt(elements))
    parts = [part for name in _COMPARING_GATES for part in failed.get(name, "").split("; ")]
    found = [m for part in parts if part.startswith(_RANDOM_INPUT) and (m := _MISS.search(part))]
    try:
        figures = [(float(match[1]), float(match[2])) for match in found]
    except ValueError:
        return []
    # The verifier treats a scale below 1 as 1.
    return [
        _Miss(error, max(1.0, atol / unscaled_atol))
        for error, atol in figures
        if is_ordinary(error)
    ]


def _is_noise(misses: list[_Miss]) -> bool:
    """Say whether the errors are as small as those of bf16 inputs, and vary between draws.

    A wrong factor misses by the same share on every draw, and a wrong bias by the same amount.
    """
    errors, shares = [miss.error for miss in misses], [miss.share for miss in misses]
    varies = all(min(some) < (1 - _MIN_VARIATION) * max(some) for some in (errors, shares))
    return varies and max(shares) <= _ROUNDED_INPUT_STEPS * roundoff(BF16)
