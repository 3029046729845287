"""A kernel's inputs and outputs, as flat lists of arrays, however they are nested."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from logwatch.checks.bounds import split
from logwatch.checks.probes import Probe
from logwatch.numerics.arrays import Array, Floats, Mask
from logwatch.verification import arrays
from logwatch.verification.arrays import Library, Tensor


def mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    """Return a copy of nested tuples, lists and dicts with ``change`` applied to each leaf."""
    if isinstance(tree, Mapping):
        return {key: mapped(change, value) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        parts = [mapped(change, value) for value in tree]
        if hasattr(tree, "_fields"):
            return type(tree)(*parts)
        return parts if isinstance(tree, list) else tuple(parts)
    return change(tree)


def leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf of nested tuples, lists and dicts, with its dotted path."""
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
    #: Describes the inputs in a report, after the word "on": "seed 0 made positive".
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
        """The dotted path of each tensor."""
        return [path for path, leaf in leaves(self.tree) if isinstance(leaf, Tensor)]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tensor.values.shape for tensor in self.tensors]

    @property
    def dtypes(self) -> list[str]:
        return [tensor.dtype for tensor in self.tensors]

    @property
    def values(self) -> list[Array]:
        return [tensor.values for tensor in self.tensors]

    def filled(self, parts: Sequence[Any]) -> Any:
        """Return the arguments with the next of ``parts`` in the place of each tensor."""
        left = iter(parts)
        return mapped(lambda leaf: next(left) if isinstance(leaf, Tensor) else leaf, self.tree)

    def with_tensors(self, tensors: Sequence[Tensor], label: str | None = None) -> "KernelInputs":
        return KernelInputs(self.filled(tensors), label or self.label)

    def probed(self, probe: Probe) -> "KernelInputs":
        """Return the inputs as a probe changes them, rounded to their types."""
        with np.errstate(all="ignore"):
            tensors = [
                tensor.with_values(probe.change(tensor.values))
                if number in probe.operands
                else tensor
                for number, tensor in enumerate(self.tensors)
            ]
        name = self.names[probe.operands[0]] if probe.operands else ""
        return self.with_tensors(tensors, probe.label.format(base=self.label, name=name))

    def with_values(self, number: int, values: ArrayLike) -> "KernelInputs":
        """Return the inputs with other values in one float array."""
        return self.probed(Probe(lambda _: values).on([number]))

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
        """Return the arguments with fresh arrays, of their own library unless one is named."""
        return self.filled([arrays.build(tensor, library) for tensor in self.tensors])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .npz file. Float types that NumPy lacks are widened to float32."""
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
    """Return the arrays of a result. A list of numbers is one array, and dicts go in key order."""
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
        """The elements of all tensors, concatenated. Masks and bounds have this layout too."""
        return np.concatenate([one.values.ravel() for one in self.tensors], dtype=np.float64)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tensor.values.shape for tensor in self.tensors]

    @property
    def dtypes(self) -> list[str]:
        return [tensor.dtype for tensor in self.tensors]

    @cached_property
    def floats(self) -> Mask:
        """Marks the elements that are not integers or booleans."""
        return self.per_element([tensor.is_float for tensor in self.tensors]) > 0

    def moduli(self, flat: Floats) -> Floats:
        """Return absolute values. Both parts of a complex number get its modulus."""
        if not any(tensor.complex_type for tensor in self.tensors):
            return np.abs(flat)
        return np.concatenate(
            [
                np.hypot(part[::2], part[1::2]).repeat(2) if tensor.complex_type else np.abs(part)
                for tensor, part in zip(self.tensors, self.split(flat), strict=True)
            ]
        )

    def last_digits_differ(self, other: "KernelOutput") -> Mask:
        """Mark the integers that differ, but only in digits that float64 does not hold."""
        marks = [
            (a.values.ravel() != b.values.ravel()) & (not a.is_float and not b.is_float)
            for a, b in zip(self.tensors, other.tensors, strict=True)
        ]
        return np.asarray(np.concatenate(marks) & (self.flat == other.flat))

    def per_element(self, each: Sequence[float]) -> Floats:
        """Repeat one figure for each output over its elements."""
        return np.repeat(np.array(each, float), [tensor.values.size for tensor in self.tensors])

    def split(self, flat: Floats) -> list[Floats]:
        """Cut an array with the layout of ``flat`` into one part for each tensor."""
        return split(flat, self.tensors)

    def locate(self, position: int) -> tuple[int, list[int]]:
        """Return the output and the index of a position in ``flat``."""
        number = 0
        while position >= (size := self.tensors[number].values.size):
            number, position = number + 1, position - size
        return number, [int(n) for n in np.unravel_index(position, self.shapes[number])]

    def __str__(self) -> str:
        return ", ".join(map(str, self.tensors))


def _real(tensor: Tensor) -> Tensor:
    """Return a complex tensor as floats, with its real and imaginary parts along a last axis."""
    if tensor.values.dtype.kind != "c":
        return tensor
    parts = np.stack([tensor.values.real, tensor.values.imag], axis=-1, dtype=np.float64)
    dtype = "f32" if tensor.dtype == "complex64" else "f64"
    return replace(tensor, values=parts, dtype=dtype, complex_type=tensor.dtype)
