"""Import the ``MODULE:NAME`` of ``check-step``, and call it for the step and its arguments."""

import importlib.util
import sys
from collections.abc import Callable, Mapping
from typing import Any

from logwatch.model.errors import LogwatchError
from logwatch.verification.calls import UserCodeError, guarded, takes
from logwatch.verification.target import load_name

_FORM = "NAME is a function without arguments that ends like: return train_step, (state, batch)"


def load_step(target: str) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    """Return the step, its arguments and its keyword arguments.

    Raises:
        LogwatchError: the target cannot be imported, raises, or returns something else.
    """
    where, _, name = target.rpartition(":")
    if not where or not name:
        raise LogwatchError(f"{target}: expected MODULE:NAME, as in canary.py:train_step. {_FORM}")
    try:
        make = load_name(where, name)
    except LogwatchError as error:
        if importlib.util.find_spec("jax") is None:
            raise LogwatchError(
                f"{error}. There is no jax in {sys.prefix}: install logwatch in the job's own "
                "Python environment"
            ) from error
        raise
    if not callable(make):
        raise LogwatchError(f"{target} is of type {type(make).__name__}. {_FORM}")
    # jax.jit's wrapper takes anything, so the function inside it is asked.
    if not takes(make) or (
        hasattr(make, "lower") and not takes(getattr(make, "__wrapped__", make))
    ):
        raise LogwatchError(f"{target} needs arguments, so it may be the step itself. {_FORM}")
    try:
        with guarded():
            made = make()
    except UserCodeError as error:
        raise LogwatchError(f"{target} raised {error}") from error
    if not (isinstance(made, tuple | list) and len(made) in (2, 3) and callable(made[0])):
        raise LogwatchError(f"{target} did not return (step, args). {_FORM}")
    step, args, kwargs = made[0], made[1], made[2] if len(made) == 3 else {}
    if not isinstance(args, tuple | list):
        raise LogwatchError(
            f"{target} returned args of type {type(args).__name__}. They must be a tuple, even of "
            "one: return step, (x,)"
        )
    if not (isinstance(kwargs, Mapping) and all(isinstance(key, str) for key in kwargs)):
        raise LogwatchError(f"{target} returned a third value that is no dict of keywords. {_FORM}")
    return step, tuple(args), dict(kwargs)
