"""The figure of the error against what rounding to each number format could cause."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from logwatch.model.report import KernelReport, Sample
from logwatch.numerics.formats import FORMATS
from logwatch.numerics.measures import relative_error
from logwatch.report.figures.drawing import WIDTH, Figure
from logwatch.report.view.samples import terms_of

#: Significant bits. TF32 has those of f16.
_BITS = {name: entry.precision for name, entry in FORMATS.items()} | {"tf32": 11}
_ORDER = ("f64", "f32", "tf32", "f16", "bf16", "f8e4m3fn", "f8e5m2")
#: The formats that a sum is ever kept in.
_ACCUMULATORS = ("f64", "f32", "f16", "bf16")
#: The length of the sum that is drawn as an example if the kernel's own is not known.
_USUAL_TERMS = 1000
# Coordinates are in SVG units, from the top left corner.
_LEFT, _RIGHT, _BOTTOM = 70, WIDTH - 16, 186
#: The axis ends at this power of ten at most. No rounding comes near a larger error.
_HIGHEST = 4
#: It starts at one of these: just under the roundoff of f32, or of f64 if the errors are smaller.
_LOWEST, _LOWEST_FOR_F64 = -8, -17
_TICKS = {-16: "1e-16", -12: "1e-12", -8: "1e-8", -6: "1e-6", -4: "0.01%", -2: "1%", 0: "100%"}
_TICKS |= {2: "100x", 4: "10,000x"}


class _ErrorRow(NamedTuple):
    name: str
    style: str
    errors: list[float]


def rounding_figure(kernel: KernelReport, samples: Sequence[Sample]) -> Figure:
    """Plot the observed errors above bars for one rounding and for a sum in each format."""
    figure = Figure("Error against rounding")
    if kernel.assertion and kernel.dtype == "int":
        figure.caption = "Integers are not rounded."
        return figure
    rows = _observed(kernel, samples)
    scaled = _at_scale(kernel)
    # Beside a reference near zero, a relative error says nothing of rounding.
    rows = [_ErrorRow("largest", "apart", [scaled])] if scaled else rows
    errors = [error for row in rows for error in row.errors]
    if not errors:
        figure.caption = _why_no_plot(kernel, samples)
        return figure
    shows_f64 = kernel.dtype == "f64" or 0 < max(errors) < 10.0**_LOWEST
    low = _LOWEST_FOR_F64 if shows_f64 else _LOWEST
    high = max(0, math.ceil(math.log10(min(max(*errors, 1.0), 10.0**_HIGHEST))))

    def x_of(error: float) -> float:
        power = min(max(math.log10(error), low), high) if error else low
        return _LEFT + (power - low) / (high - low) * (_RIGHT - _LEFT)

    for power, text in _TICKS.items():
        if low <= power <= high and not (shows_f64 and power % 4):
            figure.line("grid", x_of(10.0**power), 4, x_of(10.0**power), _BOTTOM)
            figure.label(x_of(10.0**power), _BOTTOM + 15, text)
    figure.line("axis", _LEFT, _BOTTOM, _RIGHT, _BOTTOM)
    formats = _ORDER if shows_f64 else _ORDER[1:]
    pitch = (_BOTTOM - 14) / (len(rows) + len(formats))
    known_terms = terms_of(kernel)
    terms = known_terms or _USUAL_TERMS
    for number, name in enumerate(formats, len(rows)):
        y, unit = 12 + pitch * (number + 0.5), 2.0 ** -_BITS[name]
        if name in _ACCUMULATORS:
            figure.box("summed", _LEFT, y - 5, x_of(min(1.0, terms * unit)) - _LEFT, 10)
        figure.box("rounded", _LEFT, y - 5, x_of(unit) - _LEFT, 10)
        figure.label(_LEFT - 8, y + 4, name, "end strong" if name == kernel.dtype else "end")
    figure.line("worst", x_of(max(errors)), 4, x_of(max(errors)), _BOTTOM)
    for number, row in enumerate(rows):
        y = 4 + pitch * (number + 0.5)
        figure.label(_LEFT - 8, y + 4, row.name, "end strong")
        for x in sorted({round(x_of(error)) for error in row.errors}):
            figure.mark(row.style, x, y)
        if not row.errors:
            figure.label(_LEFT + 4, y + 4, "NaN or infinite", "start")
    side = "the candidate" if _is_against_zero(kernel, samples) else "the reference"
    against = "the true value" if rows[1:] else "the outputs' scale" if scaled else side
    figure.label((_LEFT + _RIGHT) / 2, _BOTTOM + 30, f"error relative to {against}")
    sum_of = f"Sum of {terms:,} terms" if known_terms else f"A {terms:,}-term sum"
    figure.legend = {"rounded": "One rounding", "summed": sum_of, "worst": "Largest"}
    figure.caption = _caption(kernel, max(errors) > 10.0**high, has_truth=len(rows) > 1)
    if kernel.assertion and not scaled and kernel.verdict.kind != "bug":
        figure.caption += " Beside a reference near zero, rounding gives far larger errors."
    if not known_terms:
        figure.caption += " The length of the sum is only an example."
    return figure


def _observed(kernel: KernelReport, samples: Sequence[Sample]) -> list[_ErrorRow]:
    """Return each side's errors against the true values, or else the sides' differences."""
    known = [(s.candidate, s.reference, s.truth) for s in samples if s.truth is not None]
    rows = [
        _ErrorRow(name, name, [e for one in known if (e := relative_error(one[side], one[2])) >= 0])
        for side, name in enumerate(("candidate", "reference"))
    ]
    if any(row.errors for row in rows):
        return rows
    errors = [relative_error(sample.candidate, sample.reference) for sample in samples]
    if _is_against_zero(kernel, samples):
        errors = [relative_error(sample.reference, sample.candidate) for sample in samples]
    errors.append(kernel.error.max_rel if kernel.error.max_rel is not None else -1.0)
    return [_ErrorRow("difference", "apart", [error for error in errors if 0 <= error < math.inf])]


def _is_against_zero(kernel: KernelReport, samples: Sequence[Sample]) -> bool:
    """Return whether the reference is all zeros, so that errors are relative to the candidate."""
    return kernel.error.max_rel is None and not any(sample.reference for sample in samples)


def _at_scale(kernel: KernelReport) -> float | None:
    """Return an assertion's largest error over its outputs' scale, as its verdict uses it."""
    found, largest = kernel.assertion, kernel.error.max_abs
    if found and found.steps and kernel.dtype in _BITS:
        scaled = found.steps * 2.0 ** -_BITS[kernel.dtype]
    elif found and found.scale and largest and kernel.comparisons == 1:
        scaled = largest / found.scale
    else:
        return None
    return scaled if 0 < scaled < math.inf else None


def _why_no_plot(kernel: KernelReport, samples: Sequence[Sample]) -> str:
    if kernel.error.non_finite:
        return "With NaN or infinity, the error has no size to hold against rounding."
    if samples or kernel.error.max_rel == math.inf:
        return "The reference is zero, so the error has no relative size."
    return "The log gives no relative error to hold against rounding."


def _caption(kernel: KernelReport, is_cut: bool, *, has_truth: bool) -> str:
    parts = [
        "Bars are worst cases for terms of one sign. Where terms cancel, rounding does more, and "
        "a bug can do less, so size alone is no verdict."
    ]
    if has_truth:
        parts.append("Errors under 5e-6 are within the six digits of the log.")
    if is_cut:
        parts.append("Marks at the right edge lie beyond it.")
    if kernel.error.non_finite:
        parts.append("NaN and infinities are left out.")
    return " ".join(parts)
