"""Find the user's own code among the frames that jax recorded for an equation."""

import functools
import linecache
import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from types import CodeType
from typing import Any, Literal, NamedTuple

from logwatch.step.compat import is_hidden_file, name_stack
from logwatch.step.jaxprs import Site, jaxpr_at

#: Packages that are never the user's model, wherever they are installed.
_LIBRARIES = (
    *("jax", "jaxlib", "numpy", "logwatch", "flax", "equinox", "optax", "haiku", "chex", "keras"),
    *("jaxtyping", "beartype", "typeguard", "wrapt", "einops", "einx", "jmp", "penzai", "praxis"),
    *("diffrax", "lineax", "optimistix", "jaxopt", "distrax", "rlax", "jraph", "numpyro"),
    *("blackjax", "tensorflow_probability", "transformers", "aqt", "qwix", "tokamax", "absl"),
    *("_pytest", "pluggy"),
)
_INSTALL_FOLDERS = ("site-packages", "dist-packages")
#: jax's functions that trace a sub-program. It caches what they return, so the frames beyond one
#: may be those of an earlier call from another line.
_TRACERS = ("trace_to_jaxpr_dynamic", "trace_to_jaxpr")


class Frame(NamedTuple):
    """One expression in a Python function: its code, and the offset of its instruction."""

    code: CodeType
    offset: int

    @property
    def file(self) -> str:
        return self.code.co_filename

    @property
    def extent(self) -> tuple[int | None, ...]:
        """Its first and last line, and its first and last column in bytes, where known."""
        return _extent(self.code, self.offset)

    @property
    def line(self) -> int:
        return self.extent[0] or self.code.co_firstlineno

    @property
    def text(self) -> str | None:
        """The text of its line, if the file can be read."""
        return linecache.getline(self.file, self.line).strip() or None

    @property
    def source(self) -> str | None:
        """The expression's own text, if it is known and on one line."""
        parts = self._parts()
        return parts[1] if parts and "\n" not in parts[1] else None

    def wrapped_in(self, function: str) -> str | None:
        """Return its lines with the expression passed through ``function``, if that is known."""
        parts = self._parts()
        return f"{parts[0]}{function}({parts[1]}){parts[2]}".strip() if parts else None

    def _parts(self) -> tuple[str, str, str] | None:
        """Split its lines into the text before the expression, its own, and that after it."""
        first, last, start, end = self.extent
        if first is None or last is None or start is None or end is None:
            return None
        lines = [linecache.getline(self.file, n).encode() for n in range(first, last + 1)]
        text = b"".join(lines)
        end += len(text) - len(lines[-1])
        expression = text[start:end].decode(errors="replace")
        try:
            compile(f"({expression})", self.file, "eval")
        except (SyntaxError, ValueError):  # a statement such as ``x += y``, or a changed file
            return None
        before, after = (part.decode(errors="replace") for part in (text[:start], text[end:]))
        return (before, expression, after) if expression else None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@functools.lru_cache(maxsize=4096)
def _extent(code: CodeType, offset: int) -> tuple[int | None, ...]:
    return next(islice(code.co_positions(), max(offset, 0) // 2, None), (None,) * 4)


def user_frames(calls: Sequence[Any]) -> list[Frame]:
    """Return the user's frames, innermost first, for the last of the nested equations ``calls``.

    An installed package is the user's if the step itself is in it, or if it was installed from a
    folder or a repository, not from an index.
    """
    frames = [frame for eqn in reversed(calls) for frame in _recorded(eqn)]
    frames = [frame for frame in frames if _owner(frame.file) != "library"]
    own = _installed_package(frames[-1].file) if frames else None
    return [f for f in frames if _owner(f.file) == "user" or _installed_package(f.file) == own]


def user_frame(calls: Sequence[Any]) -> Frame | None:
    """Return the user's expression that the last of the nested equations ``calls`` came from."""
    return next(iter(user_frames(calls)), None)


def source_line(jaxpr: Any, site: Site) -> str | None:
    """Return the user's ``file:line`` for the equation at ``site`` in a step."""
    path, last = site
    indices = [*(index for index, _ in path), last]
    frame = user_frame([jaxpr_at(jaxpr, path[:depth]).eqns[i] for depth, i in enumerate(indices)])
    return str(frame) if frame else None


def is_backward(calls: Sequence[Any]) -> bool:
    """Say whether the last of the nested equations ``calls`` is part of a backward pass."""
    names = "/".join(name for eqn in calls for name in name_stack(eqn))
    # What ``remat`` computes again is forward code, though it runs during the backward pass.
    return names.rfind("transpose(") > names.rfind("rematted_computation")


def _recorded(eqn: Any) -> Iterator[Frame]:
    """Yield the frames from an equation out to the start of the sub-program that holds it."""
    traceback = eqn.source_info.traceback
    if traceback is None:
        return
    for code, offset in zip(*traceback.raw_frames(), strict=True):
        if code.co_name in _TRACERS and _owner(code.co_filename) == "library":
            return
        yield Frame(code, offset)


@functools.lru_cache(maxsize=4096)
def _owner(file: str) -> Literal["user", "library", "installed"]:
    if file.startswith(("<frozen", "<@")):  # Python's own modules, and beartype's wrappers
        return "library"
    for name in _LIBRARIES:
        folders = getattr(sys.modules.get(name), "__path__", ())
        if any(file.startswith(os.path.join(folder, "")) for folder in folders):
            return "library"
    if package := _installed_package(file):
        return "user" if package.name in _installed_directly(package.parent) else "installed"
    is_python = Path(file).is_relative_to(sysconfig.get_path("stdlib"))
    return "library" if is_python or is_hidden_file(file) else "user"


@functools.lru_cache(maxsize=4096)
def _installed_package(file: str) -> Path | None:
    """Return the top-level package or module in site-packages that holds ``file``."""
    path = Path(file)
    return next((p for p in (path, *path.parents) if p.parent.name in _INSTALL_FOLDERS), None)


@functools.lru_cache(maxsize=16)
def _installed_directly(folder: Path) -> frozenset[str]:
    """Return the top-level names in site-packages that did not come from an index (PEP 610)."""
    names: set[str] = set()
    for marker in folder.glob("*.dist-info/direct_url.json"):
        try:
            # conda builds every package from a folder, so its marker says nothing.
            if marker.with_name("INSTALLER").read_text().strip() != "conda":
                rows = marker.with_name("RECORD").read_text(errors="replace").splitlines()
                names.update(row.split(",")[0].split("/")[0] for row in rows)
        except OSError:
            continue
    return frozenset(names)
