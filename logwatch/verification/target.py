"""Import the ``MODULE:NAME`` of the command line, and make a ``VerifyRequest`` of it."""

import dataclasses
import difflib
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from logwatch.model.errors import LogwatchError
from logwatch.verification.calls import UserCodeError, guarded, takes
from logwatch.verification.request import VerifyRequest, gate_ids

_ROLES = ("candidate", "reference", "make_inputs")
_FIELDS = [field.name for field in dataclasses.fields(VerifyRequest)]
_FORMS = (
    "NAME is a dict, tuple or object of candidate, reference and make_inputs, a function that "
    "returns one, or the candidate in a module that also defines reference and make_inputs"
)


def load(
    target: str, named: Mapping[str, str | None], skip: Iterable[str] | None = None, **options: Any
) -> VerifyRequest:
    """Import a target, and apply the command line's options to it. An option of None is unset.

    Args:
        named: Further functions by their role, each as ``NAME`` or ``MODULE:NAME``.
        skip: Gates to leave out, besides those that the target does.
        options: Fields of the request, which override the target's.
    """
    where, _, name = target.rpartition(":")
    if not where or not name:
        raise LogwatchError(f"{target}: expected MODULE:NAME, as in kernels.py:softmax")
    module = _module(where)
    found = _attribute(module, where, name)
    given = {key: value for key, value in options.items() if value is not None}
    for role, other in named.items():
        if other:
            home, _, attribute = other.rpartition(":")
            given[role] = _attribute(_module(home) if home else module, home or where, attribute)
    fields = _fields(found, target)
    if fields is None and callable(found) and _is_factory(found):
        try:
            with guarded():
                made = found()
        except UserCodeError as error:
            raise LogwatchError(f"{target} raised {error}") from error
        if (fields := _fields(made, target)) is None:
            raise LogwatchError(f"{target} returned the type {type(made).__name__}. {_FORMS}")
    if fields is None:
        if not callable(found):
            raise LogwatchError(f"{target} is of type {type(found).__name__}. {_FORMS}")
        fields = {role: getattr(module, role) for role in _ROLES[1:] if hasattr(module, role)}
        fields["candidate"] = found
    fields = {"name": name} | fields | given
    if missing := [role for role in _ROLES if role not in fields]:
        raise LogwatchError(f"{target} has no {' and no '.join(missing)}. {_FORMS}")
    fields["skip"] = (*gate_ids(fields.get("skip")), *gate_ids(skip))
    return VerifyRequest(**fields)


def load_name(where: str, name: str) -> Any:
    """Import a file or a dotted module, and return what it defines under a name."""
    return _attribute(_module(where), where, name)


def _is_factory(function: Any) -> bool:
    """Say whether a function takes no arguments. A wrapper that takes any number is a kernel."""
    return takes(function) and not takes(function, *range(32))


def _fields(found: Any, target: str) -> dict[str, Any] | None:
    """Return the request's fields from a dict, an object or a tuple, or else None."""
    if isinstance(found, Mapping):
        if unknown := [key for key in found if key not in _FIELDS]:
            raise LogwatchError(f"{target} has {unknown[0]!r}, not one of {', '.join(_FIELDS)}")
        return dict(found)
    if hasattr(found, "candidate"):
        return {field: getattr(found, field) for field in _FIELDS if hasattr(found, field)}
    if isinstance(found, tuple | list) and len(found) == len(_ROLES):
        return dict(zip(_ROLES, found, strict=True))
    return None


def _module(where: str) -> ModuleType:
    is_file = where.endswith(".py") or os.sep in where
    if is_file and not os.path.isfile(where):
        raise LogwatchError(f"{where}: no such file")
    # Python puts these folders on the path too, for -m and for a script.
    for folder in (os.getcwd(), *([str(Path(where).resolve().parent)] if is_file else [])):
        if folder not in sys.path:
            sys.path.insert(0, folder)
    try:
        with guarded():
            return _from_file(Path(where).resolve()) if is_file else importlib.import_module(where)
    except UserCodeError as error:
        raise LogwatchError(f"cannot import {where}: {error}") from error


def _from_file(path: Path) -> ModuleType:
    name = path.stem
    if getattr(sys.modules.get(name), "__file__", None) == str(path):
        return sys.modules[name]
    name = f"{name}_" if name in sys.modules else name
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise LogwatchError(f"{path.name} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _attribute(module: ModuleType, where: str, name: str) -> Any:
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            close = difflib.get_close_matches(part, [n for n in dir(found) if n[0] != "_"], 3)
            hint = f": did you mean {' or '.join(close)}?" if close else ""
            raise LogwatchError(f"{where} has no {name!r}{hint}")
        found = getattr(found, part)
    return found
