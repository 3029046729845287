"""The changes to a kernel's inputs that bring out faults which ordinary inputs hide."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from logwatch.checks.errors import rms
from logwatch.numerics.arrays import Array, Floats, Mask, round_to
from logwatch.numerics.formats import FloatFormat

#: ``nudge`` has this many directions that differ in kind. Higher numbers repeat the kinds with
#: other random signs.
NUDGE_KINDS = 8
#: Directions that give one random sign to each row, to each column, and to the whole operand.
_BY_ROW, _BY_COLUMN, ALL_TOGETHER = 3, 5, 7
#: The direction that raises every value, whatever its sign.
UPWARD = 15
#: A relative nudge of this size is two to four ulps of bfloat16, so every rounding error changes.
REROUNDING_NUDGE = 2.0**-6


class Probe(NamedTuple):
    """A change to the values of some operands. The caller rounds the result to their types."""

    #: Takes one operand's values, and returns new ones that broadcast to its shape.
    change: Callable[[Array], ArrayLike]
    #: Describes the changed inputs in a report. ``{base}`` stands for the description of the
    #: unchanged inputs, and ``{name}`` for the name of the first operand that is changed.
    label: str = "{base}"
    #: Whether the new values repeat, so that the rounding errors of a sum all have one sign.
    is_regular: bool = False
    #: The positions of the operands to change.
    operands: Sequence[int] = ()

    def on(self, operands: Sequence[int], label: str | None = None) -> Self:
        """Return the probe for some operands, optionally under another label."""
        return self._replace(operands=operands, label=label or self.label)


#: Sums of positive terms keep growing, so a narrow accumulator soon loses the new terms.
POSITIVE = Probe(np.abs, "{base} made positive")
#: Finds a running maximum that starts at zero, and padding with zeros.
NEGATIVE = Probe(lambda values: -np.abs(values), "{base} with input {name} made negative")
#: In an ascending row, every element replaces a running maximum.
SORTED_ROWS = Probe(
    lambda values: np.sort(values) if values.ndim else values, "{base} with its rows sorted"
)
#: Makes many values equal, and puts many exactly between two integers.
TIES = Probe(lambda values: np.round(2 * values) / 2, "{base} rounded to halves")
#: Equal terms all round the same way, so no sum escapes a narrow accumulator by luck. The factor
#: is arbitrary, but not a power of two, whose sums would be exact.
EQUAL_TERMS = Probe(lambda values: 0.7 * rms(values), "{base} made constant", is_regular=True)


def scaled(power: int) -> Probe:
    """Multiply by a power of two, which is exact. This finds overflow and misplaced epsilons."""
    return Probe(lambda values: values * 2.0**power, f"{{base}} scaled by 2^{power}")


def scaled_to(values: Floats, power: int) -> Probe:
    """Scale an operand that has these values until their typical size is about ``2**power``."""
    probe = scaled(power - round(math.log2(rms(values) or 1.0)))
    return probe._replace(label=f"{{base}} with input {{name}} scaled to about {2.0**power:.0e}")


def wide_range(low: int, high: int, random: np.random.Generator) -> Probe:
    """Multiply each value by a random factor of its own, from ``2**low`` to ``2**high``."""
    return Probe(
        lambda values: values * np.exp2(random.uniform(low, high, values.shape)),
        "{base} spread over a wide range",
    )


def offset(amount: float) -> Probe:
    """Add a constant. A formula that subtracts large sums then loses the values' spread."""
    label = f"{{base}} with {amount:.4g} added to the first input"
    return Probe(lambda values: values + amount, label, is_regular=True)


def constant(value: float) -> Probe:
    return Probe(lambda _: value, f"a first input that is {value:g} throughout", is_regular=True)


def cycling(cycle: Sequence[float]) -> Probe:
    """Fill an operand with a few values in turn."""
    label = f"a first input that cycles through {', '.join(f'{value:g}' for value in cycle)}"
    return Probe(lambda values: np.resize(cycle, values.shape), label, is_regular=True)


def zeroed(where: Mask) -> Probe:
    """Set the marked elements to zero."""
    return Probe(lambda values: np.where(where, 0.0, values))


def random_signs(random: np.random.Generator) -> Probe:
    return Probe(
        lambda values: values * random.choice([-1, 1], values.shape),
        "{base} with random signs in input {name}",
    )


def planted(places: Sequence[int], value: float | Sequence[float]) -> Probe:
    """Put a value, or one for each place, at some positions of the flattened operand."""

    def change(values: Array) -> Array:
        changed = values.copy()
        changed.flat[list(places)] = value
        return changed

    count = f"{len(places)} {'place' if len(places) == 1 else 'places'}"
    return Probe(change, f"{{base}} with {value} in {count} of input {{name}}")


def rounded(grid: FloatFormat) -> Probe:
    """Round to a narrower format. A kernel that does so itself then gives the same output."""
    return Probe(lambda values: round_to(values, grid.name))


def flushed(grid: FloatFormat) -> Probe:
    """Replace a format's subnormal numbers with zeros of the same sign, as some hardware does."""
    return Probe(lambda values: np.where(abs(values) < 2.0**grid.min_exponent, 0 * values, values))


def nudge(size: float, direction: int, min_size: float = 0.0, *, zeros: bool = False) -> Probe:
    """Move each finite value up or down by a fraction of itself, as rounding would.

    The probe draws its signs as it goes, so make a new one for each use.

    Args:
        size: The fraction. A negative one moves every value the opposite way.
        direction: Seeds the random signs. Some directions move whole rows or columns together, as
            the rounding of a shared factor does, and those move them half as far.
        min_size: Smaller values move as far as a value of this size.
        zeros: Whether zeros move too.
    """
    random = np.random.default_rng(direction)

    def change(values: Array) -> ArrayLike:
        if direction == UPWARD:
            return np.asarray(values + size * np.abs(np.nan_to_num(values, posinf=0, neginf=0)))
        shape = values.shape
        shared_shapes = {_BY_ROW: (*shape[:-1], 1), _BY_COLUMN: shape[-1:], ALL_TOGETHER: ()}
        shared = shared_shapes.get(direction % NUDGE_KINDS) if shape else None
        signs = random.integers(0, 2, shape if shared is None else shared, np.int8) * 2 - 1
        outward = np.where(values == 0, zeros, np.sign(values))
        steps = np.where(np.isfinite(values), outward * np.maximum(np.abs(values), min_size), 0.0)
        moves = steps * signs * size
        return np.asarray(values + (moves if shared is None else moves / 2))

    return Probe(change)
