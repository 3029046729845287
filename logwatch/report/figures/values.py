"""The figure of the candidate, the reference and the true value of each printed element."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from logwatch.model.report import Sample
from logwatch.report.figures.drawing import DIGIT_WIDTH, WIDTH, Figure

# Coordinates are in SVG units, from the top left corner.
_TOP, _BOTTOM, _RIGHT = 12, 186, WIDTH - 6
#: The height of the row that NaN or an infinity gets.
_BAND = 19
#: Values that differ in size by more than this get a logarithmic axis. On a linear one, the small
#: values would all lie within a pixel of zero.
_MAX_LINEAR = 1e3
_NAMES = {"candidate": "Candidate", "reference": "Reference", "truth": "True value"}


class _Axis(NamedTuple):
    #: Maps a value to its height: 0 at the bottom and 1 at the top.
    share: Callable[[float], float]
    ticks: dict[float, str]
    note: str = ""


def values_figure(
    samples: Sequence[Sample],
    labels: Sequence[str],
    *,
    is_guess: bool = False,
    sides: Mapping[str, str] | None = None,
) -> Figure:
    """Plot the samples' values, each over its label.

    ``is_guess`` means that the true values belong to an operation that may not be the kernel's.
    ``sides`` has what the legend calls the candidate and the reference.
    """
    figure = Figure("Values")
    if not samples:
        figure.caption = "The log does not single out a failing element's values to plot."
        return figure
    series: dict[str, Sequence[float | None]] = {
        "truth": [sample.truth for sample in samples],
        "reference": [sample.reference for sample in samples],
        "candidate": [sample.candidate for sample in samples],
    }
    values = [value for column in series.values() for value in column if value is not None]
    finite = [value for value in values if math.isfinite(value)]
    axis = _axis(finite) if finite else _Axis(float, {})
    names = {str(value) for value in values} & {"nan", "inf", "-inf"}
    # NaN and the infinities lie on no axis, so each gets a row above or below it.
    above: list[str] = [name for name in ("nan", "inf") if name in names]
    bands = {name: _TOP + number * _BAND for number, name in enumerate(above)}
    bands |= {"-inf": _BOTTOM - 8} if "-inf" in names else {}
    top, bottom = _TOP + len(above) * _BAND + 4, _BOTTOM - 10 - _BAND * ("-inf" in names)
    left = 10 + DIGIT_WIDTH * max(map(len, [*axis.ticks.values(), "-inf"]))

    def y_of(value: float) -> float:
        return (
            bottom - axis.share(value) * (bottom - top)
            if math.isfinite(value)
            else bands[str(value)]
        )

    for name, y in bands.items():
        figure.box("band", left, y - 8, _RIGHT - left, 16)
        figure.label(left - 6, y + 4, "NaN" if name == "nan" else name, "end strong")
    for tick, text in axis.ticks.items():
        figure.line("grid", left, y_of(tick), _RIGHT, y_of(tick))
        figure.label(left - 6, y_of(tick) + 4, text, "end")
    figure.line("axis", left, _BOTTOM, _RIGHT, _BOTTOM)
    pitch = (_RIGHT - left) / len(samples)
    every = math.ceil(DIGIT_WIDTH * (max(map(len, labels)) + 1) / pitch)
    for number, sample in enumerate(samples):
        x = left + pitch * (number + 0.5)
        figure.line("stem", x, y_of(sample.candidate), x, y_of(sample.reference))
        if number % every == (every - 1) // 2:
            figure.label(x, _BOTTOM + 15, labels[number])
    for name, column in series.items():
        for number, value in enumerate(column):
            if value is not None:
                figure.mark(name, left + pitch * (number + 0.5), y_of(value))
    figure.label((left + _RIGHT) / 2, _BOTTOM + 30, "index in the output")
    legend = {**_NAMES, **(sides or {})}
    figure.legend = {name: text for name, text in legend.items() if name in figure.paths}
    if "truth" in figure.paths and is_guess:
        figure.caption = (
            "The rings belong to the operation that the search found. A side that left out a step "
            f"can lie inside them too. {axis.note}"
        )
    elif "truth" in figure.paths:
        figure.caption = f"A side that is right lies inside the ring. {axis.note}"
    else:
        unknown = "The true values are not known, and the reference is no stand-in for them."
        figure.caption = f"{unknown} {axis.note}"
    return figure


def _axis(values: list[float]) -> _Axis:
    """Return an axis with up to six round ticks that covers some finite values."""
    sizes = [abs(value) for value in values if value]
    # The lower quartile stands for the small values, so that one near zero does not decide.
    usual = sorted(sizes)[(len(sizes) - 1) // 4] if sizes else 1.0
    if sizes and max(sizes) / _MAX_LINEAR > usual:
        return _logarithmic(values, math.floor(math.log10(usual)))
    # The axis is computed in units of a power of ten, so that nothing overflows.
    exponent = max(-300, math.floor(math.log10(max(sizes, default=1.0))))
    unit = 10.0**exponent
    low, high = min(values) / unit, max(values) / unit
    if high - low < 1e-12:
        low, high = low - 0.5, high + 0.5
    power = math.floor(math.log10((high - low) / 5))
    step = next(n * 10.0**power for n in (1, 2, 5, 10, 20) if (high - low) / n / 10.0**power <= 5)
    steps = range(math.ceil(low / step), math.floor(high / step) + 1)
    digits = max(4, 2 - power)
    ticks = {n * step * unit: _short(n * step * unit, digits) for n in steps}
    ticks = {tick: text for tick, text in ticks.items() if math.isfinite(tick)}
    return _Axis(lambda value: (value / unit - low) / (high - low), ticks)


def _logarithmic(values: list[float], exponent: int) -> _Axis:
    """Return a symmetric log axis, which is linear between plus and minus ``10 ** exponent``."""
    exponent = max(-300, exponent)
    decades = math.log10(max(map(abs, values))) - exponent
    room = max(1.0, decades / 4)

    def scaled(value: float) -> float:
        if abs(value) <= 10.0**exponent:
            return room * value / 10.0**exponent
        return math.copysign(room + math.log10(abs(value)) - exponent, value)

    low, high = scaled(min(*values, 0.0)), scaled(max(*values, 0.0))
    every = math.ceil(max(1.0, (high - low) / 6))
    powers = [10.0**n for n in range(exponent, exponent + math.floor(decades) + 1, every)]
    ticks = [t for t in (0.0, *powers, *(-p for p in powers)) if low <= scaled(t) <= high]
    return _Axis(
        lambda value: (scaled(value) - low) / (high - low or 1.0),
        {tick: _short(tick, 4) for tick in ticks},
        "The axis is logarithmic.",
    )


def _short(value: float, digits: int) -> str:
    return f"{value:.{digits}g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")
