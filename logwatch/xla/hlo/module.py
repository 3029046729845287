"""Split a module's text into computations, without parsing their instructions."""

import re
from functools import cached_property
from typing import NamedTuple

from logwatch.xla.hlo.errors import HloError
from logwatch.xla.hlo.frames import Source, StackFrames
from logwatch.xla.hlo.shapes import ARRAY
from logwatch.xla.instruction import ASSIGNMENT, NAME, origin_of

_HEADER = re.compile(rf"([ \t]*+)(ENTRY +)?%?({NAME})?(?: ?\(.*\) -> .*)? ?\{{")
_OPENS = re.compile(r"\{[ \t]*+\n")
_CLOSES = re.compile(r"\n([ \t]*+)\}(?:, [^\n]*)?[ \t]*+(?=\n|\Z)")
_CALLEE = re.compile(rf"(?:calls|to_apply)=%?({NAME})")
_DEFINITION = re.compile(rf"\n[ \t]*+{ASSIGNMENT}({ARRAY})")
_FRAME = re.compile(r"stack_frame_id=(\d{1,9})")


class Computation(NamedTuple):
    name: str
    is_entry: bool
    header: str
    #: Every line of it starts with a newline.
    body: str

    @property
    def text(self) -> str:
        return f"{self.header}{self.body}\n}}"

    def shapes(self) -> dict[str, str]:
        """Return the printed shape of every array in it, by name."""
        return dict(_DEFINITION.findall(self.body))


class Module:
    """A module's computations by name. Raises ``HloError`` if the text ends inside one."""

    def __init__(self, text: str) -> None:
        self.computations: dict[str, Computation] = {}
        self._preamble = ""
        position = 0
        while opens := _OPENS.search(text, position):
            start = max(position, text.rfind("\n", position, opens.start()) + 1)
            header = _HEADER.fullmatch(text, start, opens.start() + 1)
            position = opens.end()
            if not header:
                continue
            # A brace that is indented further closes a wrapped attribute.
            ends = _CLOSES.finditer(text, position - 1)
            closes = next((end for end in ends if len(end[1]) <= len(header[1])), None)
            name = header[3] or ""
            if not closes:
                raise HloError(f"it is cut off inside the computation {name[:80]}")
            if not self.computations:
                self._preamble = text[:start]
            body = text[position - 1 : closes.start()]
            self.computations[name] = Computation(name, bool(header[2]), header[0].strip(), body)
            position = closes.end()
        #: What follows the last computation.
        self.rest = text[position:] if self.computations else text

    def called_by(self, text: str) -> list[Computation]:
        """Return the computations that some text calls, directly or not, callees first."""
        found: dict[str, Computation] = {}
        waiting = _CALLEE.findall(text)
        while waiting:
            name = waiting.pop()
            if name not in found and name in self.computations:
                found[name] = self.computations[name]
                waiting += _CALLEE.findall(found[name].body)
        if len(found) < 2:
            return list(found.values())
        return sorted(found.values(), key=lambda computation: self._ranks[computation.name])

    def origin(self, line: str) -> tuple[str | None, Source]:
        """Return the JAX operation and the Python lines that an instruction came from."""
        metadata = line[max(line.find("metadata={"), 0) :]
        op_name, stated = origin_of(metadata)
        frame = _FRAME.search(metadata)
        source = self._frames.source(int(frame[1])) if frame else Source()
        # Old releases state one line in place, and print no frames.
        return op_name, source if source.line else Source(stated)

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {name: rank for rank, name in enumerate(self.computations)}

    @cached_property
    def _frames(self) -> StackFrames:
        return StackFrames(f"{self._preamble}\n{self.rest}")
