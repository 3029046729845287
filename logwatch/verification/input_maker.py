"""Call the user's ``make_inputs``, whose parameters are recognised by their names."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from logwatch.model.errors import LogwatchError
from logwatch.verification import arrays
from logwatch.verification.calls import UserCodeError, guarded
from logwatch.verification.values import KernelInputs

_SEED = re.compile(r"(.*_)?(seed|rng|prng|gen|generator|random|rs|random_state|key)")
_SIZE = re.compile(
    r"[bcdhklmntw]|(.*_)?(size|shape|length|len|dims?|rows|cols|columns|width|height|depth|batch"
    r"|seq|seqlen|channels|features|hidden|heads|tokens|terms|count|numel)|(n|d|num)_.+"
)
_TYPE = re.compile(r"(.*_)?(dtype|dt)")
#: The values for a size parameter that has no default. They are small, to keep the gates fast.
_DEFAULT_SIZE, _DEFAULT_SHAPE = 64, (32, 64)
_NONE = (inspect.Parameter.empty, None)

Size = int | tuple[int, ...]
#: Turns a seed, or a format's name, into the argument that stands for it.
ArgumentConverter = Callable[[Any], Any]


class InputMaker:
    """Wraps ``make_inputs``, which may take a seed or generator, sizes and a dtype."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise LogwatchError(
                f"make_inputs is of type {type(function).__name__}, not a function that returns "
                "the arguments for a seed"
            )
        self._function = function
        self._seed: inspect.Parameter | None = None
        self._type: inspect.Parameter | None = None
        #: The size parameters, with their usual values.
        self.sizes: dict[str, Size] = {}
        try:
            self._parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            self._parameters = [inspect.Parameter("seed", inspect.Parameter.POSITIONAL_ONLY)]
        for parameter in self._parameters:
            self._classify(parameter)
        self._converters: tuple[ArgumentConverter, ArgumentConverter] = (int, str)
        self._choose_converters()

    @property
    def takes_dtype(self) -> bool:
        return self._type is not None

    def _classify(self, parameter: inspect.Parameter) -> None:
        """Record a parameter as the seed, the dtype or a size. Any other keeps its default."""
        name, default = parameter.name.lower(), parameter.default
        is_required = default is parameter.empty
        is_first = parameter is self._parameters[0]
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            if is_first and parameter.kind is parameter.VAR_POSITIONAL:
                self._seed = parameter
        elif not self._seed and (_SEED.fullmatch(name) or "Generator" in str(parameter.annotation)):
            self._seed = parameter
        elif not self._type and _TYPE.fullmatch(name):
            self._type = parameter
        elif _SIZE.fullmatch(name) and (size := _size_of(parameter)):
            self.sizes[parameter.name] = size
        elif is_required and is_first:
            self._seed = parameter
        elif is_required:
            raise LogwatchError(
                f"make_inputs needs {parameter.name!r}, and is given only a seed or rng, sizes and "
                "a dtype: give it a default"
            )

    def _choose_converters(self) -> None:
        """Find by trial which kinds of seed and dtype it takes, starting with the likeliest."""
        errors = []
        for converters in product(_seed_converters(self._seed), _type_converters(self._type)):
            self._converters = converters
            try:
                self.draw(0)
            except UserCodeError as error:
                errors.append(error)
            else:
                return
        raise LogwatchError(f"make_inputs raised {errors[0]}") from errors[0].__cause__

    def draw(
        self, seed: int, sizes: dict[str, Size] | None = None, dtype: str | None = None
    ) -> KernelInputs:
        """Return the inputs for a seed, with other sizes or type. Raises ``UserCodeError``."""
        changed = [f"{name}={size}" for name, size in (sizes or {}).items()]
        label = ", ".join([f"seed {seed}", *changed, *([f"dtype={dtype}"] if dtype else [])])
        with guarded():
            given: dict[str, Any] = self.sizes | (sizes or {})
            if self._seed:
                given[self._seed.name] = self._converters[0](seed)
            if self._type and (dtype or self._type.default is self._type.empty):
                given[self._type.name] = self._converters[1](arrays.LONG_NAMES[dtype or "f32"])
            positional = [
                given.pop(one.name, one.default)
                for one in self._parameters
                if one.kind is one.POSITIONAL_ONLY
                or (one.kind is one.VAR_POSITIONAL and one.name in given)
            ]
            arrays.seed_globally(seed)
            made = self._function(*positional, **given)
            if made is None:
                raise LogwatchError("make_inputs returned None, not the kernel's arguments")
            return KernelInputs.of(made, label)

    def attempt(
        self, seed: int, sizes: dict[str, Size] | None = None, dtype: str | None = None
    ) -> KernelInputs | None:
        with suppress(UserCodeError):
            return self.draw(seed, sizes, dtype)
        return None


def _size_of(parameter: inspect.Parameter) -> Size | None:
    default = parameter.default
    if default is parameter.empty:
        return _DEFAULT_SHAPE if parameter.name.endswith(("shape", "dims")) else _DEFAULT_SIZE
    parts = default if isinstance(default, tuple | list) else [default]
    if not all(type(part) is int and part > 0 for part in parts):
        return None
    return default if isinstance(default, int) else tuple(default)


def _seed_converters(parameter: inspect.Parameter | None) -> list[ArgumentConverter]:
    if parameter is None:
        return [int]
    name, annotation = parameter.name.lower(), str(parameter.annotation)
    converters: dict[str, ArgumentConverter] = {"seed": int, "rng": np.random.default_rng}
    converters["state"] = np.random.RandomState
    if torch := arrays.loaded("torch"):
        converters["torch"] = lambda seed: torch.Generator().manual_seed(seed)
    if jax := arrays.loaded("jax"):
        converters["key"] = jax.random.PRNGKey
    if mlx := arrays.loaded("mlx"):
        converters["mlx"] = mlx.random.key
    first = "rng" if _SEED.fullmatch(name) or "Generator" in annotation else "seed"
    if name.endswith("seed") or annotation in ("int", str(int)):
        return [int]
    if "torch" in annotation:
        first = "torch"
    elif "RandomState" in annotation:
        first = "state"
    elif name.endswith("key"):
        first = "key"
    return [converters[key] for key in sorted(converters, key=lambda key: key != first)]


def _type_converters(parameter: inspect.Parameter | None) -> list[ArgumentConverter]:
    if parameter is None or isinstance(parameter.default, str):
        return [str]
    converters: dict[str, ArgumentConverter] = {"numpy": lambda name: arrays.numpy_type(name).type}
    for library in ("torch", "mlx"):
        if module := arrays.loaded(library):
            converters[library] = partial(getattr, module)
    if isinstance(parameter.default, np.dtype):
        return [arrays.numpy_type]
    if not any(parameter.default is none for none in _NONE):
        return [converters.get(arrays.owner(parameter.default), converters["numpy"])]
    return [*converters.values(), str]
