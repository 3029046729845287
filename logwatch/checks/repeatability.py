"""Run a kernel several times on the same inputs, and compare the outputs."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from logwatch.checks.errors import differs
from logwatch.numerics.arrays import Array

#: How many runs are compared. This is a compromise: a rare race can survive any number.
RUNS = 5


class RunVariation(NamedTuple):
    #: The most elements in which any run differs from the first.
    elements: int
    #: Whether sums in another order, as atomic additions give, explain every difference.
    is_rounding: bool


def compare_runs(
    outputs: Iterable[Array], within_rounding: Callable[[Array, Array], bool]
) -> RunVariation:
    """Compare each flat output with the first. Only two are held at a time.

    ``within_rounding`` gets the first output and one that differs from it, and says whether both
    could be correct. It can be slow, so it is not called again once it has said no.
    """
    later = iter(outputs)
    first, elements, is_rounding = next(later), 0, True
    for output in later:
        if changed := int(differs(first, output).sum()):
            elements = max(elements, changed)
            is_rounding = is_rounding and within_rounding(first, output)
    return RunVariation(elements, is_rounding)
