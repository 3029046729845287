"""Read a module's tables of Python stack frames, and tell the user's line from a library's."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_ROW = re.compile(r"(\d{1,9}) (.*)")
_FRAME_ROW = re.compile(r"file_location_id=(\d{1,9}) parent_frame_id=(\d{1,9})")
_LOCATION_ROW = re.compile(r"file_name_id=(\d{1,9}) function_name_id=\d+ line=(\d+)")
#: jax keeps ten frames by default, and XLA joins the chains of nested calls. This bounds the work
#: on a damaged table, and ends a chain that loops.
_MAX_DEPTH = 128

#: A separator of folders. HLO text doubles a backslash.
_S = r"[/\\]+"
#: A file of an installed package. The group is the package's name.
_INSTALLED = re.compile(rf".*(?<![^/\\])(?:site|dist)-packages{_S}(\w*)")
#: Code that only starts or wraps the user's: the standard library, generated code, and a command
#: that pip has installed.
_PLUMBING = re.compile(
    rf"{_S}lib(?:64)?{_S}python3\.\d+t?{_S}|^<frozen |^<string>:|{_S}bin{_S}[\w\-]+:\d+$"
)
#: Packages of layers, and those that launch a job. They matter only where the user's own code is
#: installed too, and so cannot be told by its folder.
_LIBRARIES = frozenset({
    "chex", "diffrax", "distrax", "einops", "equinox", "flax", "haiku", "jax", "jaxlib", "jaxopt",
    "keras", "lineax", "numpyro", "opt_einsum", "optax", "tensorflow", "tensorflow_probability",
    "tf_keras", "transformers", "diffusers", "beartype", "jaxtyping", "typeguard",
    "IPython", "_pytest", "absl", "click", "fire", "gin", "hydra", "ipykernel", "logwatch",
    "pluggy", "ray", "submitit", "tornado", "traitlets", "typer",
})  # fmt: skip


class Source(NamedTuple):
    """Where an instruction came from, each as ``file:line``."""

    #: The user's own line. If no frame is the user's, the innermost one.
    line: str | None = None
    #: The line in a library that the user's line led to, if there is one.
    library_line: str | None = None


def source_among(lines: Sequence[str]) -> Source:
    """Pick the user's line and the library's from a stack, which has the innermost line first."""
    if not lines:
        return Source()
    own = min(lines, key=_distance_from_user)
    return Source(own, None if own == lines[0] else lines[0])


def _distance_from_user(line: str) -> int:
    """Rank a line: 0 outside installed code, 1 in a package that may be the user's, or else 2."""
    if installed := _INSTALLED.match(line):
        return 2 if installed[1] in _LIBRARIES else 1
    return 2 if _PLUMBING.search(line) else 0


class StackFrames:
    """The tables ``FileNames``, ``FileLocations`` and ``StackFrames``, as far as they are whole."""

    def __init__(self, text: str) -> None:
        self._rows: dict[tuple[str, int], str] = {}
        self._sources: dict[int, Source] = {}
        table = ""
        for line in map(str.strip, text.split("\n")):
            if row := _ROW.match(line):
                self._rows[table, int(row[1])] = row[2]
            elif line:
                table = line
        # XLA prints a parent's number one too high, so that 1 means none. The first frame has no
        # parent, and so shows whether this printer does.
        first = _FRAME_ROW.search(self._rows.get(("StackFrames", 1), ""))
        self._parent_offset = 0 if first and int(first[2]) == 0 else 1

    def source(self, frame: int) -> Source:
        if frame not in self._sources:
            self._sources[frame] = source_among(list(self._lines(frame)))
        return self._sources[frame]

    def _lines(self, frame: int) -> Iterator[str]:
        """Yield a frame's line and then its callers', up to the first that the tables lack."""
        for _ in range(_MAX_DEPTH):
            row = _FRAME_ROW.search(self._rows.get(("StackFrames", frame), ""))
            place = row and _LOCATION_ROW.search(self._rows.get(("FileLocations", int(row[1])), ""))
            file = place and self._rows.get(("FileNames", int(place[1])))
            if not (row and place and file):
                return
            yield f"{file[1:-1]}:{place[2]}"
            frame = int(row[2]) - self._parent_offset
