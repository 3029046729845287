"""Say whether two texts of HLO are one instruction to XLA's autotuner.

A stored result, a log and a dump each print an instruction their own way. A fusion also changes
between the dump's passes and the autotuner: its operands are swapped, and its reshapes moved out.
So fusions are compared by their sizes and by the values that they compute. A library call is not
rewritten, and is compared by its text, less the algorithm that tuning adds.
"""

import json
import re
from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from logwatch.xla.hlo import HloError, Operation, operations_in
from logwatch.xla.hlo.errors import NONSENSE, UnsupportedError
from logwatch.xla.hlo.evaluator import Evaluator
from logwatch.xla.hlo.lowering import program_of
from logwatch.xla.hlo.shapes import ARRAY, Shape, parse_shape
from logwatch.xla.hlo.syntax import parse_statement

_CACHED = 4096
_PARAMETER = re.compile(rf"= ({ARRAY}) parameter\(")
_OPCODE = re.compile(r"= \S+ ([a-z][a-z\-]*)\(")
#: Passes add and remove these without changing what a fusion computes.
_REARRANGING = frozenset({"bitcast", "reshape", "transpose", "copy", "fusion", "parameter"})
#: A key prints ``{...}`` for a constant that is no integer, unless it is 0 or 1. XLA so takes two
#: fusions that differ only there for one, and any one value can stand for them all.
_ELIDED_CONSTANT = re.compile(r"(= (?![su]\d)\w+\[\S* constant\()(?!(?:[01]|true|false)\))[^()]*\)")
#: The elements that are compared, as shares of the output's size. They avoid the diagonal.
_PLACES = (0.013, 0.29, 0.61, 0.97)
#: The attributes that say what a library call computes.
_CALL_ATTRIBUTES = (
    "custom_call_target",
    "window",
    "dim_labels",
    "feature_group_count",
    "batch_group_count",
)
#: The parts of a call's ``backend_config`` that tuning and scheduling fill in.
_ADDED_LATER = re.compile(
    r"algorithm|selected_algorithm|autotune_workspace_size|tensor_ops_enabled|reification_cost"
    r"|\w*operation_queue\w*|force_earliest_schedule|device_type"
)
#: Releases differ in whether they print a setting that has its default value.
_DEFAULT = re.compile(r"0|0\.0|False|None|kNone|\w*(?:DEFAULT|UNSET|INVALID)\w*")
_SCALES = ("conv_result_scale", "alpha_real")


class Outline(NamedTuple):
    """What is the same in every form of an operation, and is quick to read."""

    is_fusion: bool
    #: The type and the number of elements of each input, sorted, and of the first output.
    inputs: tuple[tuple[str, int], ...]
    output: tuple[str, int]


@lru_cache(maxsize=_CACHED)
def operation_of(hlo: str) -> Operation | None:
    """Return the fusion or library call that a text holds, if it is whole."""
    try:
        found = operations_in(hlo)
    except (HloError, *NONSENSE):
        return None
    return found[0] if found and found[0].role != "bare" else None


@lru_cache(maxsize=_CACHED)
def outline(operation: Operation) -> Outline:
    is_fusion = operation.role == "fusion"
    try:
        if is_fusion:
            # The computations that the body calls come first, and the instruction is last.
            body = next(p for p in reversed(operation.text.split("\n\n")) if p.endswith("\n}"))
            inputs = list(map(parse_shape, _PARAMETER.findall(body)))
        else:
            inputs = _operands(operation)
    except (HloError, StopIteration, *NONSENSE):
        inputs = []
    sizes = tuple(sorted((shape.dtype, shape.size) for shape in inputs))
    output = next(iter(operation.result.arrays()), operation.result)
    return Outline(is_fusion, sizes, (output.dtype, output.size))


def same_operation(one: Operation, other: Operation) -> bool:
    """Say whether two operations are one instruction, at any stages of its compilation."""
    if one.text == other.text:
        return True
    return outline(one) == outline(other) and _identity(one) == _identity(other)


def differs_in_size_only(one: Operation, other: Operation) -> bool:
    """Say whether two operations take the same steps on inputs of other sizes."""
    ours, theirs = outline(one), outline(other)
    return (
        ours != theirs
        and one.role == other.role
        and [dtype for dtype, _ in ours.inputs] == [dtype for dtype, _ in theirs.inputs]
        and _steps(one) == _steps(other)
    )


def backend_config(operation: Operation) -> dict[str, Any]:
    """Return the settings that XLA has attached to an instruction. Empty if there are none."""
    _, _, text = operation.text.rpartition("\n")[2].rpartition("backend_config=")
    try:
        config, _ = json.JSONDecoder().raw_decode(text)
        # Old releases print the JSON as a quoted string.
        config = json.loads(config) if isinstance(config, str) else config
    except (ValueError, RecursionError):
        return {}
    return config if isinstance(config, dict) else {}


def _operands(call: Operation) -> list[Shape]:
    return [parse_shape(operand.shape or "") for operand in parse_statement(call.text).operands]


def _steps(operation: Operation) -> list[str]:
    return sorted(set(_OPCODE.findall(operation.text)) - _REARRANGING - {"custom-call"})


@lru_cache(maxsize=_CACHED)
def _identity(operation: Operation) -> Hashable:
    try:
        if operation.role == "fusion":
            return _computed(operation)
        attributes = parse_statement(operation.text).attributes
        return (
            operation.result.arrays()[0],
            tuple(_operands(operation)),
            tuple(map(attributes.get, _CALL_ATTRIBUTES)),
            frozenset(_settings("", backend_config(operation))),
        )
    except (HloError, RecursionError, *NONSENSE):
        return operation.text


def _computed(fusion: Operation) -> Hashable:
    """Return a few of a fusion's values and its precision, or else the steps that it takes."""
    try:
        buffer = program_of(_ELIDED_CONSTANT.sub(r"\g<1>0.375)", fusion.text)).buffers[0]
        indices = [int(share * buffer.root.shape.size) for share in _PLACES]
        values = Evaluator(buffer.root).output(indices)
    except UnsupportedError:
        return fusion.result, tuple(_steps(fusion))
    # Few digits, as another order of the terms changes the last ones.
    precisions = tuple(sorted(tuple(sorted(re.findall(r"\w+", n.precision))) for n in buffer.sums))
    return tuple(f"{value:.7g}" for value in values), precisions


def _settings(name: str, value: object) -> Iterator[tuple[str, str]]:
    """Yield the settings in a ``backend_config`` that bear on the result, without their nesting."""
    if isinstance(value, dict):
        for key, item in value.items():
            # In a precision_config, "algorithm" is the arithmetic that the program asks for.
            if name == "precision_config" or not _ADDED_LATER.fullmatch(key):
                yield from _settings(key, item)
    elif isinstance(value, list):
        if any(not _DEFAULT.fullmatch(str(item)) for item in value) or "dimensions" in name:
            yield from ((f"{name}[{at}]", str(item)) for at, item in enumerate(value))
    elif not (value == 1 if name in _SCALES else _DEFAULT.fullmatch(str(value))):
        yield name, str(value)
