"""Find out what a probe may do to each input without making it one that the kernel never gets."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from logwatch.numerics.arrays import Array
from logwatch.numerics.formats import FORMATS

#: A smaller array, or a shorter row, is too often sorted or symmetric by chance.
_MIN_STRUCTURED_SIZE, _MIN_SORTED_ROW = 8, 4
#: A normalised row sums to 1 within this, which allows for rounding to bf16.
_NORMALISED_WITHIN = 0.01
#: A matrix counts as symmetric within this relative difference, which allows for rounding.
_SYMMETRIC_WITHIN = 1e-3


class TypedArray(Protocol):
    """One input or output of a kernel."""

    @property
    def values(self) -> Array:
        """Its values, in float64 if they are floats."""

    @property
    def dtype(self) -> str:
        """The type that the kernel has them in. For floats, this is a key of ``FORMATS``."""


class Domain(NamedTuple):
    """Lists of inputs by position, each within the one before. None holds integers or masks."""

    #: Inputs that hold rounded real numbers, and so may be nudged.
    inexact: list[int]
    #: Inputs that may be scaled, which keeps a matrix symmetric or triangular and a row sorted.
    #: Normalised rows and scalar settings may not.
    scalable: list[int]
    #: Inputs that may take any values.
    free: list[int]
    #: Free inputs that were never seen negative.
    positive: list[int]

    @property
    def primary(self) -> list[int]:
        """The free input that is most likely the data and not weights, in a list of one or none."""
        return self.free[:1]


def domain_of(examples: Sequence[Sequence[TypedArray]]) -> Domain:
    """Infer the domain from one or more examples of a kernel's inputs."""
    domain, first = Domain([], [], [], []), examples[0]
    alike = [example for example in examples if len(example) == len(first)]
    for number, array in enumerate(first):
        seen = [example[number].values for example in alike]
        if array.dtype not in FORMATS or not array.values.size or all(map(_is_mask, seen)):
            continue
        domain.inexact.append(number)
        is_setting = array.values.size == 1 and any(other.values.size > 1 for other in first)
        if is_setting or all(map(_is_normalised, seen)):
            continue
        domain.scalable.append(number)
        if not all(map(_has_structure, seen)):
            domain.free.append(number)
            if all(values.min() >= 0 for values in seen):
                domain.positive.append(number)
    # Matrices go before vectors, because a bias or a scale that is passed first is not the data.
    highest_rank = max((first[number].values.ndim for number in domain.free), default=0)
    domain.free.sort(key=lambda number: first[number].values.ndim < min(2, highest_rank))
    return domain


def _is_mask(values: Array) -> bool:
    """Say whether an array holds zeros and one other value, or anything that is not finite."""
    if not np.isfinite(values).all():
        return True
    others = values[values != 0]
    return bool(0 < others.size < values.size and (others == others[0]).all())


def _is_normalised(values: Array) -> bool:
    """Say whether the rows are unit vectors or probabilities."""
    if not values.ndim or values.shape[-1] < 2:
        return False
    norms = [(values**2).sum(axis=-1), *([values.sum(axis=-1)] if values.min() >= 0 else [])]
    return any(bool((np.abs(norm - 1) < _NORMALISED_WITHIN).all()) for norm in norms)


def _has_structure(values: Array) -> bool:
    """Say whether an array has sorted rows, or is symmetric or triangular."""
    if values.size < _MIN_STRUCTURED_SIZE or not np.ptp(values):
        return False
    if values.shape[-1] >= _MIN_SORTED_ROW and (np.diff(values) >= 0).all():
        return True
    if values.ndim < 2 or values.shape[-1] != values.shape[-2]:
        return False
    is_symmetric = np.allclose(values, values.swapaxes(-1, -2), rtol=_SYMMETRIC_WITHIN, atol=0)
    return is_symmetric or not np.triu(values, 1).any() or not np.tril(values, -1).any()
