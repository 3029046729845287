"""What may be done to each input without leaving the inputs that the kernel is meant for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logwatch.checks.problem import Array
from logwatch.verification.values import KernelInputs

#: Fewer values than this have a pattern by chance.
_TELLING = 8


class Domain(NamedTuple):
    """Inputs by their number. Integers, masks and normalised rows are in no list."""

    #: Those that hold measured values, and so have been rounded.
    inexact: list[int]
    #: Those that may be scaled, which keeps a matrix symmetric or triangular and a row sorted.
    scalable: list[int]
    #: Those that may take any values.
    free: list[int]
    #: Those of the free ones that were never seen negative.
    positive: list[int]

    @property
    def primary(self) -> list[int]:
        """The free input that is most likely the data, as against weights, if there is one."""
        return self.free[:1]


def domain_of(draws: Sequence[KernelInputs]) -> Domain:
    domain = Domain([], [], [], [])
    first = draws[0].tensors
    alike = [one.tensors for one in draws if len(one.tensors) == len(first)]
    for number, tensor in enumerate(first):
        seen = [tensors[number].values for tensors in alike]
        if not tensor.is_float or not tensor.values.size or all(map(_is_mask, seen)):
            continue
        domain.inexact.append(number)
        is_setting = tensor.values.size == 1 and any(one.values.size > 1 for one in first)
        if is_setting or all(map(_is_normalised, seen)):
            continue
        domain.scalable.append(number)
        if not all(map(_has_structure, seen)):
            domain.free.append(number)
            if all(values.min() >= 0 for values in seen):
                domain.positive.append(number)
    # A bias or a scale that comes first is not the data.
    most = max((first[number].values.ndim for number in domain.free), default=0)
    domain.free.sort(key=lambda number: first[number].values.ndim < min(2, most))
    return domain


def _is_mask(values: Array) -> bool:
    """Zeros with ones, with a huge negative number or with one scale. Or anything not finite."""
    if not np.isfinite(values).all():
        return True
    others = values[values != 0]
    return bool(0 < others.size < values.size and (others == others[0]).all())


def _is_normalised(values: Array) -> bool:
    if not values.ndim or values.shape[-1] < 2:
        return False
    sums = [(values**2).sum(axis=-1), *([values.sum(axis=-1)] if values.min() >= 0 else [])]
    return any(bool((np.abs(one - 1) < 0.01).all()) for one in sums)


def _has_structure(values: Array) -> bool:
    if values.size < _TELLING or not np.ptp(values):
        return False
    if values.shape[-1] > 3 and (np.diff(values) >= 0).all():
        return True
    if values.ndim < 2 or values.shape[-1] != values.shape[-2]:
        return False
    is_symmetric = np.allclose(values, values.swapaxes(-1, -2), rtol=1e-3, atol=0)
    return is_symmetric or not np.triu(values, 1).any() or not np.tril(values, -1).any()
