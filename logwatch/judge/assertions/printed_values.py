"""The values that a failure prints of one side, and the type that they give away."""

import math
from dataclasses import dataclass

from logwatch.numerics.formats import BF16, F16, F32, F64, FORMATS, FloatFormat
from logwatch.numerics.grids import is_on, odd_part
from logwatch.numerics.infer import INTEGER, MIN_BITS

_SPELLINGS = {"float64": "f64", "double": "f64", "float32": "f32", "float16": "f16", "half": "f16"}
_SPELLINGS |= {"bfloat16": "bf16", "fp64": "f64", "fp32": "f32", "fp16": "f16"}
#: Beyond this, products and squares of printed values could overflow.
_LARGEST = 1e150
#: Values with no more significant bits than this were written down, and not rounded.
_SIMPLE_BITS = 5


def dtype_named(text: str | None) -> str | None:
    """Return the report's name for a type as a library spells it."""
    name = (text or "").lower().rpartition(".")[2]
    if name.startswith(("int", "uint", "bool")):
        return INTEGER
    if "e4m3" in name or "e5m2" in name:
        return "f8e4m3fn" if "e4m3" in name else "f8e5m2"
    return name if name in FORMATS else _SPELLINGS.get(name)


def is_ordinary(value: float) -> bool:
    return value == 0 or 1 / _LARGEST < abs(value) < _LARGEST


@dataclass(frozen=True, slots=True)
class Dump:
    """An array as NumPy prints it: rounded, and with gaps."""

    #: The stretches between the gaps.
    parts: list[list[str]]
    #: The digits after the point that the printer would have shown.
    decimals: int

    @classmethod
    def read(cls, text: str, decimals: int = 6) -> "Dump":
        parts = [stretch.split() for stretch in text.split("...")]
        try:
            [float(token) for part in parts for token in part]
        except ValueError:
            parts = []
        return cls([part for part in parts if part], decimals)

    @property
    def tokens(self) -> list[str]:
        return [token for part in self.parts for token in part]

    @property
    def values(self) -> list[float]:
        return [value for value in map(float, self.tokens) if is_ordinary(value)]

    @property
    def is_integer(self) -> bool:
        return bool(self.parts) and all(token.lstrip("-").isdecimal() for token in self.tokens)

    def slack(self, token: str) -> float:
        """Return how far a printed value may be from the real one."""
        size = abs(float(token))
        last = 0.5 * 10.0**-self.decimals
        return last * (size if "e" in token else 1.0) + size * 2.0**-24

    def beside(self, other: "Dump") -> list[tuple[str, str]]:
        """Pair two dumps. Each is cut where its own lines end, so only whole stretches count."""
        pairs: list[tuple[str, str]] = []
        for ours, theirs in zip(self.parts, other.parts, strict=False):
            pairs += zip(ours, theirs, strict=False)
            if len(ours) != len(theirs):
                break
        return pairs


def type_shown(exact: list[float], dump: Dump) -> FloatFormat | None:
    """Return the narrowest format on whose grid a side's values lie, if chance is ruled out.

    This sees through an array that was computed in bf16 or f16 and widened for the comparison.
    """
    exact = [value for value in exact if value]
    printed = [(v, dump.slack(t)) for t in dump.tokens if (v := float(t)) and is_ordinary(v)]
    known = [*((value, 0.0) for value in exact), *printed]
    # NumPy prints f16 with too few digits to test, so the exact values may have to do alone.
    for values in (known, known[: len(exact)]):
        for grid in (BF16, F16):
            if values and all(is_on(grid, value, slack) for value, slack in values):
                if _evidence(grid, values) >= MIN_BITS * (1 if values is known else 2):
                    return grid
                break
    if all(is_on(F16, value) for value in exact) and _prints_as_f16(dump):
        return F16
    if not exact or all(is_on(F16, v, slack) or is_on(BF16, v, slack) for v, slack in known):
        return None
    return F32 if all(is_on(F32, value) for value in exact) else F64


def _evidence(grid: FloatFormat, known: list[tuple[float, float]]) -> float:
    """Return the bits against chance. Small integers and halves lie on every grid."""
    slacks = {abs(grid.nearest(value)): slack for value, slack in reversed(known)}
    slacks.pop(0.0, None)
    whole = all(value.is_integer() for value in slacks)
    if whole and not any(grid.spacing(value) > 1 for value in slacks):
        return 0.0
    return sum(
        max(0.0, math.log2(grid.spacing(value) / max(2 * slack, F32.spacing(value), whole)))
        for value, slack in slacks.items()
        if odd_part(value).bit_length() > _SIMPLE_BITS
    )


def _prints_as_f16(dump: Dump) -> bool:
    """NumPy prints f16 with just the digits that tell it from its neighbours."""
    telling = set()
    for token in dump.tokens:
        value = float(token)
        if not value or not is_ordinary(value):
            continue
        digits = len(token.partition("e")[0].replace(".", "").strip("-0"))
        if digits > 5 or not is_on(F16, value, abs(value) * 2.0**-10):
            return False
        short = float(f"{F16.nearest(value):.{digits}g}") == value
        if not short and not is_on(F16, value, dump.slack(token)):
            return False
        telling |= {value} if digits >= 4 and ("e" in token or abs(value) >= 0.01) else set()
    return dump.decimals >= 6 and len(telling) >= 3
