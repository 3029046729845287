"""What goes into a kernel and what comes out, whatever the containers."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from logwatch.numerics.arrays import Floats
from logwatch.verification import arrays
from logwatch.verification.arrays import Library, Tensor


def mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    """Change the leaves of nested tuples, lists and dicts."""
    if isinstance(tree, Mapping):
        return {key: mapped(change, value) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        parts = [mapped(change, value) for value in tree]
        if hasattr(tree, "_fields"):
            return type(tree)(*parts)
        return parts if isinstance(tree, list) else tuple(parts)
    return change(tree)


def leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(tree, Mapping | tuple | list):
        for key, value in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaves(value, f"{path}.{key}" if path else str(key))
    else:
        yield path, tree


@dataclass(frozen=True, eq=False)
class KernelInputs:
    """The arguments of one call. Arrays are copies, and everything else is passed on as it is."""

    #: A tuple or a dict, with a ``Tensor`` in the place of each array.
    tree: Any
    #: Completes "on ...".
    label: str

    @classmethod
    def of(cls, made: Any, label: str) -> "KernelInputs":
        def copied(leaf: Any) -> Any:
            try:
                return arrays.read(leaf) if arrays.is_array(leaf) else leaf
            except TypeError:
                return leaf

        if not isinstance(made, Mapping):
            made = tuple(made) if isinstance(made, tuple | list | Iterator) else (made,)
        return cls(mapped(copied, made), label)

    @cached_property
    def tensors(self) -> list[Tensor]:
        return [leaf for _, leaf in leaves(self.tree) if isinstance(leaf, Tensor)]

    @cached_property
    def names(self) -> list[str]:
        return [path for path, leaf in leaves(self.tree) if isinstance(leaf, Tensor)]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tensor.values.shape for tensor in self.tensors]

    def filled(self, parts: Sequence[Any]) -> Any:
        """Return the arguments with something else in the place of each array."""
        left = iter(parts)
        return mapped(lambda leaf: next(left) if isinstance(leaf, Tensor) else leaf, self.tree)

    def with_tensors(self, tensors: Sequence[Tensor], label: str | None = None) -> "KernelInputs":
        return KernelInputs(self.filled(tensors), label or self.label)

    def changed(
        self, which: Sequence[int], change: Callable[[Tensor], Any], label: str | None = None
    ) -> "KernelInputs":
        """Give some of the float arrays other values."""
        with np.errstate(all="ignore"):
            tensors = [
                tensor.with_values(change(tensor)) if number in which else tensor
                for number, tensor in enumerate(self.tensors)
            ]
        return self.with_tensors(tensors, label)

    def with_values(
        self, number: int, values: ArrayLike, label: str | None = None
    ) -> "KernelInputs":
        return self.changed([number], lambda _: values, label)

    def scaled(
        self, which: Sequence[int], factor: float, label: str | None = None
    ) -> "KernelInputs":
        return self.changed(which, lambda tensor: tensor.values * factor, label)

    def cast(self, dtype: str, label: str | None = None) -> "KernelInputs":
        return self.with_tensors([tensor.cast(dtype) for tensor in self.tensors], label)

    def same_as(self, other: "KernelInputs") -> bool:
        if str(self) != str(other):
            return False
        pairs = zip(self.tensors, other.tensors, strict=True)
        if not all(np.array_equal(a.values, b.values, equal_nan=True) for a, b in pairs):
            return False
        return self.numbers == other.numbers

    @property
    def numbers(self) -> list[float]:
        """The arguments that are plain numbers."""
        return [float(v) for _, v in leaves(self.tree) if isinstance(v, int | float | np.floating)]

    def build(self, library: Library | None = None) -> Any:
        return self.filled([arrays.build(tensor, library) for tensor in self.tensors])

    def save(self, path: str | os.PathLike[str]) -> None:
        stored: dict[str, Any] = {}
        for name, leaf in leaves(self.tree):
            key = name if isinstance(self.tree, Mapping) else f"arr_{name}"
            if isinstance(leaf, Tensor):
                lacking = leaf.is_float and leaf.dtype not in ("f16", "f32", "f64")
                stored[key] = arrays.build(replace(leaf, dtype="f32") if lacking else leaf, "numpy")
            elif isinstance(leaf, int | float | complex | str | np.generic):
                stored[key] = np.array(leaf)
        np.savez(path, **stored)

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.tensors))})"


def output_leaves(returned: Any) -> list[Any]:
    """Return the arrays of a result. A list of numbers is one array, and dicts go by their keys."""
    if isinstance(returned, Mapping):
        return [leaf for key in sorted(returned, key=str) for leaf in output_leaves(returned[key])]
    if isinstance(returned, list) and all(np.isscalar(leaf) for _, leaf in leaves(returned)):
        return [returned]
    if isinstance(returned, Sequence) and not isinstance(returned, str | bytes):
        return [leaf for part in returned for leaf in output_leaves(part)]
    return [] if returned is None else [returned]


@dataclass(frozen=True, eq=False)
class KernelOutput:
    """All that one call returned. A complex array has its two parts along a last axis."""

    tensors: list[Tensor]

    @classmethod
    def of(cls, returned: Any) -> "KernelOutput":
        tensors = [_real(arrays.read(leaf)) for leaf in output_leaves(returned)]
        if not tensors:
            raise TypeError(f"it returned {returned!r:.40}, and no array")
        return cls(tensors)

    @cached_property
    def flat(self) -> Floats:
        return np.concatenate([one.values.ravel() for one in self.tensors], dtype=np.float64)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tensor.values.shape for tensor in self.tensors]

    @cached_property
    def floats(self) -> NDArray[np.bool_]:
        """Marks the elements that are no integers or booleans."""
        return self.spread([tensor.is_float for tensor in self.tensors]) > 0

    def sizes(self, flat: Floats) -> Floats:
        """Return absolute values. Both parts of a complex number get its modulus."""
        if not any(tensor.parts_of for tensor in self.tensors):
            return np.abs(flat)
        return np.concatenate(
            [
                np.hypot(part[::2], part[1::2]).repeat(2) if tensor.parts_of else np.abs(part)
                for tensor, part in zip(self.tensors, self.split(flat), strict=True)
            ]
        )

    def last_digits_differ(self, other: "KernelOutput") -> NDArray[np.bool_]:
        """Mark the integers that differ, but are too long for ``flat`` to show it."""
        marks = [
            (a.values.ravel() != b.values.ravel()) & (not a.is_float and not b.is_float)
            for a, b in zip(self.tensors, other.tensors, strict=True)
        ]
        return np.asarray(np.concatenate(marks) & (self.flat == other.flat))

    def spread(self, each: Sequence[float]) -> Floats:
        """Repeat one figure for each output over its elements."""
        return np.repeat(np.array(each, float), [tensor.values.size for tensor in self.tensors])

    def split(self, flat: Floats) -> list[Floats]:
        return np.split(flat, np.cumsum([tensor.values.size for tensor in self.tensors])[:-1])

    def locate(self, position: int) -> tuple[int, list[int]]:
        """Return the output and the index of a position in ``flat``."""
        number = 0
        while position >= (size := self.tensors[number].values.size):
            number, position = number + 1, position - size
        return number, [int(n) for n in np.unravel_index(position, self.shapes[number])]

    def __str__(self) -> str:
        return ", ".join(map(str, self.tensors))


def _real(tensor: Tensor) -> Tensor:
    if tensor.values.dtype.kind != "c":
        return tensor
    parts = np.stack([tensor.values.real, tensor.values.imag], axis=-1, dtype=np.float64)
    dtype = "f32" if tensor.dtype == "complex64" else "f64"
    return replace(tensor, values=parts, dtype=dtype, parts_of=tensor.dtype)
