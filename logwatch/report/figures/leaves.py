"""The figures of ``check-step``: each output's error against what rounding alone costs."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from logwatch.model.step import LeafResult, LeafStatus
from logwatch.report.figures.drawing import WIDTH, Figure

# Coordinates are in SVG units, from the top left corner.
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, WIDTH - 14, 12, 226
_HEIGHT = 260
#: The room at the ends of a logarithmic axis for 0 and for what is not finite, which it lacks.
_BAND = 22
#: Marks within a square of this size are drawn as one, so that a figure of thousands stays small.
_CELL = 2
_MAX_TICKS = 6
#: The styles and their meanings, in the order of painting: no wrong output may be covered.
_MARKS: dict[LeafStatus, tuple[str, str]] = {
    "ok": ("within", "Within rounding"),
    "unknown": ("unsure", "Unknown"),
    "off": ("wrong", "Wrong"),
}
_MEASURES = {"rms": "Root mean square error", "max": "Largest error"}


class _Point(NamedTuple):
    x: float
    y: float
    status: LeafStatus


class _LogAxis(NamedTuple):
    """Whole decades from ``10 ** low`` to ``10 ** high``, between two coordinates."""

    low: int
    high: int
    start: float
    end: float

    def place(self, value: float) -> float:
        outwards = math.copysign(_BAND - 4, self.end - self.start)
        if not math.isfinite(value):
            return self.end + outwards
        return self.start - outwards if value <= 0 else self._at(math.log10(value))

    def ticks(self) -> list[tuple[float, str]]:
        every = math.ceil((self.high - self.low + 1) / _MAX_TICKS)
        powers = (power for power in range(self.low, self.high + 1) if power % every == 0)
        return [(self._at(n), f"{10.0**n:g}" if -3 < n < 4 else f"1e{n}") for n in powers]

    def _at(self, power: float) -> float:
        return self.start + (power - self.low) / (self.high - self.low) * (self.end - self.start)


def leaf_figures(leaves: Sequence[LeafResult]) -> list[Figure]:
    """Return the figures of a step's outputs, or none if no output was measured."""
    # An output that could not be compared has no figures, and would pass for one that is exact.
    measured = {number: leaf for number, leaf in enumerate(leaves, 1) if leaf.is_measured}
    if not measured:
        return []
    errors = [_errors_figure([*measured.values()], measure) for measure in ("rms", "max")]
    return [*errors, _ratios_figure(measured, len(leaves))]


def _errors_figure(leaves: Sequence[LeafResult], measure: Literal["rms", "max"]) -> Figure:
    figure = Figure(_MEASURES[measure], height=_HEIGHT)
    values = [
        _Point(
            getattr(leaf.yardstick, measure) / (leaf.scale or 1),
            math.inf if leaf.non_finite else getattr(leaf.compiled, measure) / (leaf.scale or 1),
            leaf.status,
        )
        for leaf in leaves
    ]
    decades = _decades(value for point in values for value in (point.x, point.y))
    across = _LogAxis(*decades, _LEFT + _BAND, _RIGHT)
    up = _upright_axis(figure, decades, [point.y for point in values])
    for x, text in across.ticks():
        figure.line("grid", x, up.start, x, up.end)
        figure.label(x, _BOTTOM + 15, text)
    if any(point.x == 0 for point in values):
        figure.label(across.place(0), _BOTTOM + 15, "0", "end")
    figure.label((_LEFT + _RIGHT) / 2, _BOTTOM + 30, "what rounding alone costs")
    figure.line("worst", across.start, up.start, across.end, up.end)
    _draw(figure, [_Point(across.place(x), up.place(y), status) for x, y, status in values])
    figure.caption = (
        "Each output's error against what rounding alone costs it, both relative to the size of "
        "its values. They are equal on the dashed line."
    )
    return figure


def _ratios_figure(leaves: dict[int, LeafResult], total: int) -> Figure:
    """Plot the ratios by the outputs' numbers, which shows where in a model the errors begin."""
    figure = Figure("Error over rounding", height=_HEIGHT)
    ratios = [leaf.worst_ratio for leaf in leaves.values()]
    up = _upright_axis(figure, _decades([1.0, *ratios]), ratios)

    def x_of(number: int) -> float:
        return _LEFT + (number - 0.5) / total * (_RIGHT - _LEFT)

    for number in sorted({1, (total + 1) // 2, total}):
        figure.label(x_of(number), _BOTTOM + 15, f"{number:,}")
    figure.label((_LEFT + _RIGHT) / 2, _BOTTOM + 30, "outputs, in the step's order")
    figure.line("worst", _LEFT, up.place(1), _RIGHT, up.place(1))
    points = [_Point(x_of(n), up.place(one.worst_ratio), one.status) for n, one in leaves.items()]
    _draw(figure, points)
    figure.caption = (
        "The larger of each output's two ratios. A healthy output lies near 1 or below."
    )
    if unmeasured := total - len(leaves):
        figure.caption += f" The figures leave out {unmeasured:,} that could not be measured."
    return figure


def _decades(values: Iterable[float]) -> tuple[int, int]:
    powers = [math.log10(value) for value in values if 0 < value < math.inf] or [0.0]
    low = math.floor(min(powers))
    return low, max(low + 1, math.ceil(max(powers)))


def _upright_axis(figure: Figure, decades: tuple[int, int], values: list[float]) -> _LogAxis:
    axis = _LogAxis(*decades, _BOTTOM - _BAND - 6, _TOP + _BAND)
    ends = {"0": 0.0} if 0 in values else {}
    if not all(map(math.isfinite, values)):
        ends["NaN/inf"] = math.inf
    for text, value in ends.items():
        figure.box("band", _LEFT, axis.place(value) - 8, _RIGHT - _LEFT, 16)
        figure.label(_LEFT - 6, axis.place(value) + 4, text, "end strong")
    for y, text in axis.ticks():
        figure.line("grid", _LEFT, y, _RIGHT, y)
        figure.label(_LEFT - 6, y + 4, text, "end")
    figure.line("axis", _LEFT, _BOTTOM, _RIGHT, _BOTTOM)
    return axis


def _draw(figure: Figure, points: Sequence[_Point]) -> None:
    for status, (style, meaning) in _MARKS.items():
        own = [point for point in points if point.status == status]
        for x, y in sorted({(round(x / _CELL), round(y / _CELL)) for x, y, _ in own}):
            figure.mark(style, x * _CELL, y * _CELL)
        if own:
            figure.legend[style] = f"{meaning} ({len(own):,})"
