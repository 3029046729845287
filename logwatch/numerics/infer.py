"""Infer a buffer's type from values that were printed with six digits."""

import math
from collections.abc import Iterable

from logwatch.numerics.formats import BF16, F16, F32, FORMATS, NARROW

#: A type is accepted when f32 values would land on its grid by chance under once in 2**12 times.
MIN_BITS = 12.0
INTEGER = "int"
_SPELLINGS = {"float64": "f64", "double": "f64", "float32": "f32", "float16": "f16", "half": "f16"}
_SPELLINGS |= {"bfloat16": "bf16", "fp64": "f64", "fp32": "f32", "fp16": "f16"}


def dtype_named(text: str | None) -> str | None:
    """Return the report's name for a type, given a library's spelling of it."""
    name = (text or "").lower().rpartition(".")[2]
    if name.startswith(("int", "uint", "bool")):
        return INTEGER
    if "e4m3" in name or "e5m2" in name:
        return "f8e4m3fn" if "e4m3" in name else "f8e5m2"
    return name if name in FORMATS else _SPELLINGS.get(name)


def infer_dtype(values: Iterable[float]) -> str | None:
    """Return the type that best explains the values, or None when they are too few to tell.

    "f32" stands for anything wider than 16 bits, as six digits cannot tell f32 from f64.
    """
    sizes = {abs(value) for value in values if value and math.isfinite(value)}
    if not sizes:
        return None
    # The fp8 grids are subsets of these two, so one value can rule out every narrow type.
    largest = max(sizes)
    if not (largest.is_integer() or F16.holds(largest) or BF16.holds(largest)):
        return F32.name
    bits = {
        entry.name: sum(_bits(value, entry.spacing(value)) for value in sizes)
        for entry in NARROW
        if all(map(entry.holds, sizes))
    }
    if all(value.is_integer() for value in sizes):
        bits[INTEGER] = sum(_bits(value, 1.0) for value in sizes)
    # From a million up, six digits make an integer of every value.
    if not bits or bits == {INTEGER: 0.0}:
        return F32.name
    best = max(bits, key=bits.__getitem__)
    # Small integers lie on the fp8 grids too.
    if best.startswith("f8") and bits[best] < bits.get(INTEGER, -math.inf) + MIN_BITS:
        return None
    return best if bits[best] >= MIN_BITS else None


def _bits(value: float, spacing: float) -> float:
    """Return -log2 of the chance that a six-digit number lies on a grid of that spacing."""
    last_digit = 10.0 ** (math.floor(math.log10(value)) - 5)
    return max(0.0, math.log2(spacing / last_digit))
