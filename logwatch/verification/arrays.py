"""Convert the arrays of PyTorch, JAX, MLX and TVM to and from NumPy.

None of those libraries is imported here. Only the ones that the caller has loaded are used.
"""

import importlib
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from logwatch.numerics.arrays import Array, round_to
from logwatch.numerics.formats import FORMATS

Library = Literal["numpy", "torch", "jax", "mlx", "tvm"]
_MODULES: dict[Library, str] = {name: name for name in get_args(Library)} | {"mlx": "mlx.core"}
_OWNERS: dict[str, Library] = {
    "torch": "torch", "jax": "jax", "jaxlib": "jax", "mlx": "mlx", "tvm": "tvm", "tvm_ffi": "tvm",
}  # fmt: skip
LONG_NAMES = {
    "f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16",
    "f8e4m3fn": "float8_e4m3fn", "f8e5m2": "float8_e5m2",
}  # fmt: skip
SHORT_NAMES = {long: short for short, long in LONG_NAMES.items()}
HOST = "cpu"


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    """A copy of an array. Floats are held in float64, with their axes in the same order."""

    values: Array
    #: A format's name for floats, and NumPy's name for the rest.
    dtype: str
    library: Library = "numpy"
    #: The library's own object for the array's device.
    device: Any = None
    requires_grad: bool = False
    #: For a complex output, its type. ``values`` then has the two parts along a last axis.
    complex_type: str | None = None

    @property
    def is_float(self) -> bool:
        return self.dtype in FORMATS

    def with_values(self, values: ArrayLike) -> "Tensor":
        """Return the tensor with other values, rounded to its type."""
        held = np.empty_like(self.values)
        held[...] = round_to(values, self.dtype)
        return replace(self, values=held)

    def cast(self, dtype: str) -> "Tensor":
        return replace(self, dtype=dtype).with_values(self.values) if self.is_float else self

    def __str__(self) -> str:
        shape = self.values.shape[:-1] if self.complex_type else self.values.shape
        return f"{self.complex_type or self.dtype}[{','.join(map(str, shape))}]"


def loaded(library: Library) -> Any:
    """Return a library's module, or None if nobody has imported it."""
    return sys.modules.get(_MODULES[library])


def libraries() -> list[Library]:
    """Return the array libraries that have been imported."""
    return [library for library in _MODULES if loaded(library)]


def owner(value: object) -> Library:
    """Return the library that an array or a type object belongs to."""
    roots = (str(kind.__module__).partition(".")[0] for kind in type(value).__mro__)
    return next((_OWNERS[root] for root in roots if root in _OWNERS), "numpy")


def is_array(value: object) -> bool:
    is_one = hasattr(value, "shape") and hasattr(value, "dtype")
    return is_one and not isinstance(value, type | np.generic)


def read(array: Any) -> Tensor:
    """Copy an array or a number. Raises ``TypeError`` for anything else."""
    library, device, requires_grad = owner(array), getattr(array, "device", None), False
    name = str(getattr(array, "dtype", "")).rpartition(".")[2]
    if library == "torch":
        requires_grad, array = array.requires_grad, array.detach().cpu().resolve_conj()
        array = (array.double() if name in SHORT_NAMES else array).resolve_neg().numpy()
    elif library == "mlx" and name == "bfloat16":
        array = array.astype(loaded("mlx").float32)
    elif library == "jax":
        if name.startswith("key<"):
            raise TypeError("a random key holds no numbers")
        device = array.device if array.committed else None
    elif library == "tvm" or (hasattr(array, "numpy") and not isinstance(array, np.ndarray)):
        array = array.numpy()
    values = np.array(array)
    name = name if name in SHORT_NAMES else values.dtype.name
    if name in SHORT_NAMES or values.dtype.kind == "f":
        values, name = values.astype(np.float64), SHORT_NAMES.get(name, "f64")
    elif values.dtype.kind not in "biuc":
        raise TypeError(f"{type(array).__name__} is not an array of numbers")
    return Tensor(values, name, library, device, requires_grad)


def build(tensor: Tensor, library: Library | None = None) -> Any:
    """Make a fresh array, in the tensor's own library and on its device unless another is named."""
    library = library or tensor.library
    device = tensor.device if library == tensor.library else None
    module, name = loaded(library), LONG_NAMES.get(tensor.dtype, tensor.dtype)
    if library == "torch":
        array = module.from_numpy(np.array(tensor.values))
        array = array.to(device=device, dtype=getattr(module, name), copy=True)
        return array.requires_grad_(tensor.requires_grad)
    if library == "mlx":
        if tensor.library != "mlx" and name == "float64":
            name = "float32"  # as MLX itself takes a NumPy array
        dtype = module.bool_ if name == "bool" else getattr(module, name)
        return module.array(np.array(tensor.values, order="C"), dtype=dtype)
    values = tensor.values.astype(numpy_type(name))
    if library == "jax":
        return module.device_put(values, device)
    if library == "tvm":
        make = getattr(module.runtime, "tensor", None) or module.nd.array
        return make(values, device or module.cpu())
    return values


def numpy_type(name: str) -> np.dtype[Any]:
    """Return a NumPy type. Raises ``ImportError`` if it needs ml_dtypes and that is missing."""
    if name.startswith(("bfloat", "float8")):
        importlib.import_module("ml_dtypes")  # Importing it registers the name with NumPy.
    return np.dtype(name)


def device_name(array: Any) -> str | None:
    """Name the device that holds an array, or return None if its library has no such thing."""
    if owner(array) == "mlx":
        return None
    if owner(array) == "jax":
        names = sorted(f"{one.platform}:{one.id}" for one in array.devices())
    else:
        names = [str(getattr(array, "device", HOST))]
    return ", ".join(HOST if name in ("cpu:0", "cpu(0)") else name for name in names)


@contextmanager
def float64_allowed() -> Iterator[None]:
    """Allow float64. JAX needs a setting for that, and MLX needs the CPU."""
    with ExitStack() as stack:
        if jax := loaded("jax"):
            home = (
                jax if hasattr(jax, "enable_x64") else importlib.import_module("jax.experimental")
            )
            stack.enter_context(home.enable_x64(True))
        if mlx := loaded("mlx"):
            stack.enter_context(mlx.stream(mlx.cpu))
        yield


def seed_globally(seed: int) -> None:
    """Seed the generators that a function may draw from without being handed one."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := loaded("torch"):
        # torch.manual_seed takes a millisecond to queue the seeding of a GPU that is not in use.
        (torch if torch.cuda.is_available() else torch.default_generator).manual_seed(seed)
    if mlx := loaded("mlx"):
        mlx.random.seed(seed)


@contextmanager
def generators_kept() -> Iterator[None]:
    """Restore the global random generators afterwards, so that later tests are not affected."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := loaded("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        if mlx := loaded("mlx"):
            # MLX's state cannot be restored, so it is reseeded with a number drawn from it.
            with suppress(Exception):
                stack.callback(mlx.random.seed, mlx.random.randint(0, 2**31 - 1).item())
        yield
