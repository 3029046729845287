"""A kernel's output: the elements that a log prints, and the shape that they lie in."""

import math
import operator
import re
from contextlib import suppress
from typing import NamedTuple

from logwatch.model.report import KernelReport, Sample
from logwatch.numerics.measures import relative_error
from logwatch.report.view.model import Table
from logwatch.report.view.phrases import number, share
from logwatch.report.view.sides import heading_of_side


class OutputShape(NamedTuple):
    """The output buffer, seen as rows along its minor dimension. What is not known is None."""

    rows: int | None = None
    columns: int | None = None
    size: int | None = None
    #: Its dimensions as they lie in memory, where they are all known.
    dims: tuple[int, ...] = ()


def shown_samples(kernel: KernelReport) -> list[Sample]:
    """Return the printed elements, and the whole tensor's worst where the log singles it out."""
    worst = kernel.error.worst
    is_extra = worst and all(sample.index != worst.index for sample in kernel.samples)
    samples = [*kernel.samples, worst] if worst and is_extra else kernel.samples
    return sorted(samples, key=lambda sample: sample.index)


def label_of(kernel: KernelReport, sample: Sample) -> str:
    """Return a sample's position as an assertion printed it, or else its flat index.

    The index of an assertion's sample may be only its number among the printed ones.
    """
    positions = kernel.assertion.positions if kernel.assertion else []
    labels = {one.index: f"[{at}]" for one, at in zip(kernel.samples, positions, strict=False)}
    return labels.get(sample.index, str(sample.index))


def failing_indices(kernel: KernelReport) -> list[int]:
    """Return the flat indices of the elements that are known to have failed."""
    if not kernel.assertion:
        return [sample.index for sample in shown_samples(kernel)]
    dims = _stated_dims(kernel)
    found = set()
    for position in printed_positions(kernel):
        places = _numbers(position)
        if len(places) == len(dims) and all(map(operator.lt, places, dims)):
            found.add(sum(at * math.prod(dims[axis + 1 :]) for axis, at in enumerate(places)))
        elif len(places) == 1 and not dims:
            found.add(places[0])
    return sorted(found)


def printed_positions(kernel: KernelReport) -> list[str]:
    """Return where an assertion says that elements failed, such as "3,25"."""
    found = kernel.assertion
    return list(filter(None, dict.fromkeys([*found.positions, found.max_abs_at]))) if found else []


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,18}", text)))


def output_of(kernel: KernelReport) -> OutputShape:
    """Return what is known of the output's shape.

    A shape that cannot hold every reported element belongs to another buffer, and is ignored.
    """
    last = max(failing_indices(kernel), default=0)
    failing, matmul = kernel.error.failing, kernel.recovered
    size = failing.among if failing and failing.whole_tensor and failing.among > last else None
    dims = _stated_dims(kernel)
    if not dims and matmul and matmul.n and kernel.verdict.evidence == "recovered":
        is_batched = any("batch=" in text for text in kernel.detail("matmul"))
        if is_batched or not matmul.m:
            return OutputShape(None, matmul.n, size)
        dims = (matmul.m, matmul.n)
    total = math.prod(dims)
    if not dims or total <= last or size not in (None, total):
        return OutputShape(size=size)
    columns = next((dim for dim in reversed(dims) if dim > 1), 1)
    return OutputShape(total // columns, columns, total, dims)


def terms_of(kernel: KernelReport) -> int | None:
    """Return how many terms are summed for one element, if that is known."""
    if kernel.recovered:
        return kernel.recovered.k
    if not kernel.hlo:
        return None
    from logwatch.xla.hlo import HloError, UnsupportedError, operations_in

    with suppress(HloError, UnsupportedError):
        for operation in operations_in(kernel.hlo)[:1]:
            return max((one.terms for one in operation.program().buffers[0].sums), default=None)
    return None


def _stated_dims(kernel: KernelReport) -> tuple[int, ...]:
    """Return the dimensions that the assertion or the HLO states, if it states only one shape."""
    if kernel.assertion:
        stated = kernel.detail("shape")
        return _numbers(stated[0]) if len(stated) == 1 else ()
    if not kernel.hlo:
        return ()
    from logwatch.xla.hlo import HloError, operations_in

    with suppress(HloError):
        for operation in operations_in(kernel.hlo)[:1]:
            arrays = operation.result.arrays()
            # A library call's later results are scratch space. Any of a fusion's may have failed.
            outputs = arrays if operation.role == "fusion" else arrays[:1]
            if len(shapes := {array.physical_dims for array in outputs}) == 1:
                return shapes.pop()
    return ()


def sample_table(kernel: KernelReport) -> Table:
    """Return a table of the samples, with the true values if any is known."""
    samples = shown_samples(kernel)
    has_truth = any(sample.truth is not None for sample in samples)
    sides = [heading_of_side(kernel, side) for side in ("candidate", "reference")]
    heading = ["Index", *sides, *["True value"] * has_truth, "Apart"]
    rows = []
    for sample in samples:
        values = [sample.candidate, sample.reference, *[sample.truth] * has_truth]
        apart = relative_error(sample.candidate, sample.reference)
        printed = [number(value, 9 if kernel.assertion else 6) for value in values]
        rows.append([label_of(kernel, sample), *printed, share(apart) if apart >= 0 else "-"])
    return Table(heading, rows, is_numeric=True)
