"""The arguments of a verification, and their validation."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from logwatch.checks.bounds import PRECISIONS
from logwatch.model.errors import LogwatchError
from logwatch.model.verification import GATES, SEEDS
from logwatch.verification import arrays

Function = Callable[..., Any]


@dataclass(frozen=True)
class VerifyRequest:
    """The arguments of ``logwatch.verify``, which documents them."""

    candidate: Function
    reference: Function
    make_inputs: Function
    rtol: float | None = None
    atol: float | None = None
    seeds: int = SEEDS
    epilogue: Function | None = None
    product: Function | None = None
    truth: Function | None = None
    precision: str | None = None
    compiled: Any = None
    skip: tuple[str, ...] = ()
    name: str | None = None


def gate_ids(skip: str | Iterable[str] | None) -> tuple[str, ...]:
    """Return one gate id or several as a tuple, in upper case."""
    given = skip if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]
    return tuple(str(gate).upper() for gate in given if gate is not None)


def validate(request: VerifyRequest) -> None:
    for name, value in (("rtol", request.rtol), ("atol", request.atol)):
        is_number = isinstance(value, int | float | np.floating)
        if value is not None and not (is_number and 0 <= value < math.inf):
            raise LogwatchError(f"{name} must be a finite number of 0 or more, not {value!r}")
    if not isinstance(request.seeds, int | np.integer) or request.seeds < 1:
        raise LogwatchError(f"seeds is how many to try, 1 or more, not {request.seeds!r}")
    if unknown := [gate for gate in request.skip if gate not in GATES]:
        raise LogwatchError(f"there is no gate {unknown[0]!r}: the gates are {', '.join(GATES)}")
    if request.precision is not None and short_name(request.precision) not in PRECISIONS:
        raise LogwatchError(f"precision is f64, f32, tf32, f16 or bf16, not {request.precision!r}")
    for name, function in (("epilogue", request.epilogue), ("product", request.product)):
        if function is not None and not callable(function):
            raise LogwatchError(
                f"the {name} is not a function, but of type {type(function).__name__}"
            )


def short_name(precision: object) -> str:
    """Return the HLO name of a type that is given by name, or as any library's type object."""
    name = str(getattr(precision, "__name__", precision)).rpartition(".")[2]
    return arrays.SHORT_NAMES.get(name, name)
