"""What one failure shows of the output's type, of its scale, and of the errors."""

import math
import re
from dataclasses import dataclass
from statistics import median_high

from logwatch.judge.assertions.printed_values import Dump, dtype_named, is_ordinary, type_shown
from logwatch.model.failure import AssertionFailure
from logwatch.model.report import Tolerance
from logwatch.numerics.formats import BF16, F16, F32, F64, FORMATS, FloatFormat
from logwatch.numerics.grids import is_on, odd_part, roundoff
from logwatch.numerics.infer import INTEGER

#: torch.testing.assert_close picks these by the type.
_DEFAULTS = {(1.3e-6, 1e-5): F32, (1e-3, 1e-5): F16, (0.016, 1e-5): BF16}
_BY_TORCH = ("torch", "inductor", "helion")
#: The scale is the largest value shown, but at most so many times the median: one huge value
#: must not excuse errors in all the others.
_MAX_OVER_MEDIAN = 8.0
_MAX_UNSHOWN = 256.0
#: Values that differ by less than this share of the scale are not f32.
_BELOW_F32 = 2.0**-34
#: Of each row of a large array, NumPy prints so many elements at either end.
_EDGE_ITEMS = 3
_RUNNING_SUM = re.compile(r"(?i)(?<![a-z])(?:cumsum|cumulative_sum|prefix_sum|scan)s?(?![a-z])")
_QUANTISED = re.compile(
    r"(?<![a-z])(?:(?:mx|nv)?fp[48]|float8|u?int[48]|e4m3|e5m2|w[48]a\d)|quanti?[sz_]", re.I
)


@dataclass(frozen=True, slots=True)
class Pair:
    candidate: float
    reference: float
    #: How far printing may have moved the two apart. 0 for exact values.
    slack: float

    @property
    def gap(self) -> float:
        return self.candidate - self.reference

    @property
    def sure_gap(self) -> float:
        return max(0.0, abs(self.gap) - self.slack)


@dataclass(slots=True)
class Reading:
    failure: AssertionFailure
    #: The failing elements that are printed in full, and the dumps' elements, failing or not.
    exact: list[Pair]
    shown: list[Pair]
    is_integer: bool
    #: The type of each side, and the narrowest that anything points to.
    sides: tuple[FloatFormat | None, FloatFormat | None]
    grid: FloatFormat | None
    #: The size of the larger outputs, and of the largest, where values are printed.
    scale: float | None
    reach: float
    tolerance: Tolerance | None
    max_abs: float | None
    max_rel: float | None
    #: Whether the test's name says that the inputs have 8 bits or fewer.
    is_quantised: bool
    #: Whether it says that the operation is a cumulative sum.
    is_running_sum: bool
    #: Those of the dumps' elements that are known to lie past the first row.
    second_row: list[Pair]

    @property
    def pairs(self) -> list[Pair]:
        return [*self.exact, *self.shown]

    @property
    def dtype(self) -> str | None:
        return INTEGER if self.is_integer else self.grid and self.grid.name

    @property
    def type_name(self) -> str:
        return (self.grid or F32).name

    @property
    def unit(self) -> float:
        """The unit roundoff. A type that nothing shows is taken for f32."""
        return roundoff(self.grid or F32)

    @property
    def is_narrow(self) -> bool:
        return self.grid not in (None, F32, F64)

    @property
    def share(self) -> float | None:
        counts = self.failure.counts
        return counts and counts[0] / counts[1]

    @property
    def steps(self) -> float | None:
        if self.is_integer or not self.scale or not is_ordinary(self.max_abs or math.nan):
            return None
        return (self.max_abs or 0.0) / self.scale / self.unit

    @property
    def coarsest(self) -> FloatFormat:
        """The narrowest type that is not ruled out. A bug has to be beyond its rounding."""
        grids = [self.grid or F32]
        if self.pairs and not self.is_whole:
            for side in ("candidate", "reference"):
                values = [(getattr(pair, side), pair.slack) for pair in self.pairs]
                if any(value for value, _ in values):
                    grids += [g for g in (BF16, F16) if all(is_on(g, *v) for v in values)]
        elif not self.pairs and not self.is_narrow and self.tolerance:
            # Tensors are often widened for the comparison, and then only the tolerance tells.
            grids += [g for g in (BF16, F16) if self.tolerance.rtol >= 2 * roundoff(g)]
        return min(grids, key=lambda grid: grid.precision)

    @property
    def is_whole(self) -> bool:
        """Whether the values are small integers, whose sums are exact in every type."""
        values = [value for pair in self.pairs for value in (pair.candidate, pair.reference)]
        # One or two values near the limit are whole in bf16 by chance.
        limit = 2**BF16.precision if len(values) > 4 else 32
        return all(value % 1 == 0 and abs(value) < limit for value in values)

    @property
    def is_chunk(self) -> bool:
        """Whether the figures are those of a part of the output, and the rest was not compared."""
        return self.failure.fields.is_partial

    def allowed(self, size: float) -> float:
        """Return the error that the check accepts in a value of some size."""
        return self.tolerance.atol + self.tolerance.rtol * size if self.tolerance else 0.0


def read(failure: AssertionFailure, name: str) -> Reading:
    fields = failure.fields
    decimal = fields.decimal
    decimals = (
        min(int(decimal), 20)
        if decimal is not None and decimal >= 0 and decimal.is_integer()
        else 6
    )
    ours = Dump.read(fields.shown_candidate, decimals)
    theirs = Dump.read(fields.shown_reference, decimals)
    exact = _ordinary([Pair(c, r, 0.0) for c, r in failure.pairs])
    sides = (
        _side_type(fields.dtype, [pair.candidate for pair in exact], ours),
        _side_type(fields.reference_dtype, [pair.reference for pair in exact], theirs),
    )
    tolerance = _tolerance(failure)
    pointers = [*sides, FORMATS.get(dtype_named(fields.dtype_hint) or "")]
    if fields.source in _BY_TORCH and not exact:
        pointers.append(_type_of_figures(failure, tolerance))
    elif len(exact) == 1 and not ours.parts and (hinted := _default_type(tolerance)):
        pointers.append(hinted)
    grid = min(filter(None, pointers), key=lambda entry: entry.precision, default=None)
    # f16 is printed with fewer digits than it has.
    short = roundoff(F16) if F16 in sides else 0.0
    shown = _ordinary(
        [
            Pair(float(c), float(r), ours.slack(c) + theirs.slack(r) + 2 * short * abs(float(r)))
            for c, r in ours.beside(theirs)
        ]
    )
    named = {dtype_named(fields.dtype), dtype_named(fields.reference_dtype)} - {None}
    is_integer = named <= {INTEGER} and _shows_integers(failure, ours, theirs, bool(named))
    sizes = _scales(failure, theirs.values, exact, grid)
    if grid is None and 0 < (failure.max_abs or 0.0) < (sizes[0] or 0.0) * _BELOW_F32:
        grid = F64
    scale, reach = sizes
    return Reading(
        failure,
        exact,
        shown,
        is_integer,
        sides,
        grid,
        scale,
        reach,
        tolerance,
        failure.max_abs,
        failure.max_rel,
        is_quantised=bool(_QUANTISED.search(name)),
        is_running_sum=bool(_RUNNING_SUM.search(name)),
        second_row=shown[2 * _EDGE_ITEMS :] if len(theirs.parts) > 2 else [],
    )


def _ordinary(pairs: list[Pair]) -> list[Pair]:
    return [pair for pair in pairs if is_ordinary(pair.candidate) and is_ordinary(pair.reference)]


def _side_type(stated: str | None, exact: list[float], dump: Dump) -> FloatFormat | None:
    named = FORMATS.get(dtype_named(stated) or "")
    found = filter(None, (named, type_shown(exact, dump)))
    return min(found, key=lambda grid: grid.precision, default=None)


def _shows_integers(failure: AssertionFailure, ours: Dump, theirs: Dump, is_named: bool) -> bool:
    if ours.parts or theirs.parts:
        return ours.is_integer and theirs.is_integer and (failure.max_abs or 0.0) % 1 == 0
    # PyTorch prints a float's difference with a point, which a paste that was trimmed may lack.
    is_torch = failure.fields.source in _BY_TORCH
    is_whole = failure.fields.max_rel is not None or failure.fields.is_exact
    return is_named or (is_torch and is_whole and failure.fields.max_abs_is_integer)


def _tolerance(failure: AssertionFailure) -> Tolerance | None:
    rtol, atol, decimal = failure.fields.rtol, failure.fields.atol, failure.fields.decimal
    if decimal is not None and abs(decimal) < 100:
        return Tolerance(0.0, 1.5 * 10.0**-decimal)
    if rtol is None and atol is None and not failure.fields.is_exact:
        return None
    given = (rtol or 0.0, atol or 0.0)
    return Tolerance(*given) if all(is_ordinary(x) and x >= 0 for x in given) else None


def _default_type(tolerance: Tolerance | None) -> FloatFormat | None:
    return _DEFAULTS.get((tolerance.rtol, tolerance.atol)) if tolerance else None


def _type_of_figures(failure: AssertionFailure, tolerance: Tolerance | None) -> FloatFormat | None:
    """PyTorch works both figures out in the tensors' own type, and prints every digit."""
    figures = [x for x in (failure.max_abs, failure.max_rel) if x and is_ordinary(x)]
    if not figures:
        return _default_type(tolerance)
    holding = [grid for grid in (BF16, F16, F32) if all(is_on(grid, x) for x in figures)]
    if (default := _default_type(tolerance)) in holding and holding[0] is not F32:
        return default
    if not holding:
        # Figures that were rounded on their way into the log show nothing.
        return default or (F64 if any(len(repr(x)) > 15 for x in figures) else None)
    if holding[0] is F32:
        return _widened_from(failure) or F32
    # A difference of near values has few bits in any type. A quotient has few only by chance.
    relative = failure.max_rel or math.inf
    return holding[0] if is_ordinary(relative) and odd_part(relative) > 8 else None


def _widened_from(failure: AssertionFailure) -> FloatFormat | None:
    """Between neighbours in a narrow type, the relative error is a quotient of small integers."""
    absolute, relative = failure.max_abs, failure.max_rel
    if not (absolute and relative and is_ordinary(absolute) and is_ordinary(relative)):
        return None
    for grid in (BF16, F16) if odd_part(absolute) <= 8 else ():
        for units in range(1, 5):
            value = round(units / relative)
            in_range = 2 ** (grid.precision - 1) <= value < 2**grid.precision
            if in_range and F32.nearest(units / value) == relative:
                return grid
    return None


def _scales(
    failure: AssertionFailure, shown: list[float], exact: list[Pair], grid: FloatFormat | None
) -> tuple[float | None, float]:
    sizes = [abs(value) for value in shown if value]
    # What a mask fills in says nothing of the results.
    sizes = [size for size in sizes if not _is_fill(size, sizes)] or sizes
    scale = min(max(sizes), _MAX_OVER_MEDIAN * median_high(sizes)) if sizes else 0.0
    scale = max([scale, *(abs(pair.reference) for pair in exact)])
    absolute, relative = failure.max_abs, failure.max_rel
    # The element with the largest error is at least this large, unless its reference is 0: NumPy
    # leaves those out of the relative error.
    if scale and absolute and relative and 0 not in shown:
        least = absolute / relative
        scale = max(scale, least) if least <= _MAX_UNSHOWN * max([scale, *sizes]) else scale
    if scale and grid:  # below its smallest normal number, a type's steps shrink no more
        scale = max(scale, 2.0**grid.min_exponent)
    return scale or None, max([scale, *sizes])


def _is_fill(size: float, sizes: list[float]) -> bool:
    is_round = float(f"{size:.0e}") == size or size > BF16.largest / 2
    return size >= 1e4 and (is_round or sizes.count(size) > 1)
