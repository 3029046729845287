"""Call the user's functions: on fresh arrays, as their signatures ask, and without warnings."""

import inspect
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from logwatch.model.errors import LogwatchError
from logwatch.verification import arrays
from logwatch.verification.arrays import Library
from logwatch.verification.values import KernelInputs, KernelOutput

#: A report quotes at most this many characters of an exception's message.
_MAX_MESSAGE = 160
_HOME = os.path.dirname(__file__)
#: A traceback's frames in these folders are not the user's.
_LIBRARIES = ("site-packages", "dist-packages", os.path.dirname(os.__file__), _HOME)
#: These errors do not mean that the arrays are of the wrong library. Trying another library could
#: hide them: JAX, for one, clamps an index that is out of range.
_KERNEL_ERRORS = (ArithmeticError, AssertionError, LookupError, NotImplementedError)


class UserCodeError(Exception):
    """The user's code raised. The message says what and where, and the cause is kept."""


@contextmanager
def guarded() -> Iterator[None]:
    """Run the user's code, and turn its exceptions into ``UserCodeError``.

    Its warnings are ignored: the probes provoke them, and a test suite may turn them into errors.
    """
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            yield
    except (UserCodeError, LogwatchError):
        raise
    except (Exception, SystemExit) as error:
        raise UserCodeError(_describe(error)) from error


def _describe(error: BaseException) -> str:
    """Return an exception's type and message, and the last line of the user's code in it."""
    message = " ".join(str(error).split())
    message = message[:_MAX_MESSAGE] + ("..." if message[_MAX_MESSAGE:] else "")
    where = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        if file.endswith(".py") and not any(part in file for part in _LIBRARIES):
            where = f" ({os.path.basename(file)}:{line})"
    return f"{type(error).__name__}{': ' * bool(message)}{message.rstrip('.')}{where}"


def name_of(function: Any) -> str:
    function = function.func if isinstance(function, partial) else function
    name = str(getattr(function, "__name__", type(function).__name__))
    return "candidate" if name == "<lambda>" else name


def takes(function: Callable[..., Any], *args: Any, **keywords: Any) -> bool:
    """Say whether a call fits a function's signature. One that cannot be read takes anything."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return not keywords
    try:
        signature.bind(*args, **keywords)
    except TypeError:
        return False
    return True


class Callee:
    """The candidate, the reference, or another function of the inputs."""

    def __init__(self, function: Callable[..., Any], role: str, first: KernelInputs) -> None:
        if not callable(function):
            raise LogwatchError(
                f"the {role} is not a function, but of type {type(function).__name__}"
            )
        self.function = function
        self.role = role
        #: The library whose arrays it is given, if not that of the inputs.
        self.library: Library | None = None
        self.apply = self._calling_convention(first.tree)

    def _calling_convention(self, tree: Any) -> Callable[[Any], Any]:
        """Return a function that passes built inputs by name, by position, or as one dict."""
        function = self.function
        # A wrapper such as jax.jit takes anything, so the wrapped signature is tried first.
        shown = [function, inspect.unwrap(function), getattr(function, "forward", function)]
        for signatures in (shown, shown[:1]):
            if isinstance(tree, Mapping):
                named = all(isinstance(key, str) for key in tree)
                if named and all(takes(one, **tree) for one in signatures):
                    return lambda built: function(**built)
                if all(takes(one, *tree) for one in signatures):
                    return lambda built: function(*built.values())
            elif all(takes(one, *tree) for one in signatures):
                return lambda built: function(*built)
            if isinstance(tree, Mapping) and all(takes(one, tree) for one in signatures):
                return function
        given = ", ".join(map(str, tree)) if isinstance(tree, Mapping) else f"{len(tree)}"
        raise LogwatchError(
            f"the {self.role} takes {inspect.signature(function)}, which does not fit the "
            f"arguments from make_inputs ({given})"
        )

    def first_call(self, inputs: KernelInputs) -> KernelOutput:
        """Call the function. If it raises, try other libraries' arrays, and keep one that works.

        Raises:
            UserCodeError: none works. The error is the one for the inputs' own library.
        """
        try:
            return self(inputs)
        except UserCodeError as raised:
            if not isinstance(raised.__cause__, _KERNEL_ERRORS):
                own = {tensor.library for tensor in inputs.tensors}
                for library in (one for one in arrays.libraries() if {one} != own):
                    self.library = library
                    with suppress(UserCodeError):
                        return self(inputs)
            self.library = None
            raise

    def __call__(self, inputs: KernelInputs, *, wide: bool = False) -> KernelOutput:
        """Call the function on fresh arrays. ``wide`` lets the libraries compute in float64."""
        with arrays.float64_allowed() if wide else nullcontext(), guarded():
            return KernelOutput.of(self.apply(inputs.build(self.library)))

    def attempt(self, inputs: KernelInputs, *, wide: bool = False) -> KernelOutput | None:
        """Call the function, and return None if it raises."""
        try:
            return self(inputs, wide=wide)
        except UserCodeError:
            return None

    def objects_used(self, inputs: KernelInputs) -> list[Any]:
        """Return the function, and the objects that its Python code names in one call."""
        found: dict[int, Any] = {id(self.function): self.function}
        found |= {id(one): one for one in getattr(self.function, "__dict__", {}).values()}

        def record(frame: FrameType, event: str, _: Any) -> None:
            if event == "return" and not frame.f_code.co_filename.startswith(_HOME):
                named = [frame.f_globals.get(name) for name in frame.f_code.co_names]
                found.update({id(one): one for one in (*named, *frame.f_locals.values())})

        before = sys.getprofile()
        with suppress(UserCodeError), guarded():
            built = inputs.build(self.library)
            # A running profiler is left alone, as one written in C could not be restored.
            if before is None:
                sys.setprofile(record)
            try:
                found[0] = self.apply(built)
            finally:
                if before is None:
                    sys.setprofile(None)
        return list(found.values())


def packages_of(objects: list[Any]) -> set[str]:
    """Return the top-level packages that some modules, functions and other objects come from."""
    names = set()
    for one in objects:
        names.add(one.__name__ if inspect.ismodule(one) else type(one).__module__)
        if inspect.isroutine(one):
            names.add(getattr(one, "__module__", ""))
    return {str(name).partition(".")[0] for name in names}
