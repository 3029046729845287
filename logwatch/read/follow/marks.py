"""Marks: checksums at fixed offsets of a log, which identify any prefix of it.

A log that is being copied over itself is shorter than what has been read of it, and so is a new
job's log that opens with the same banner. The marks tell the two apart. They cover all of the first
128 KiB, and from there on 4 KiB at steps of 3%.
"""

from bisect import bisect_right
from collections.abc import Callable
from zlib import crc32

#: The bytes before an offset that its checksum covers, at most.
SPAN = 4096
#: NFS shows pages that have not arrived as NULs, and some copiers fill a file with them first.
HOLE = b"\0" * 16
#: Offsets are less than a line apart at first, and then a 32nd of the offset so far. A gigabyte so
#: has about 450 marks.
_LEAST_STEP, _STEPS_A_LENGTH = 64, 32
#: Hexadecimal digits of one mark. Other text differs in many marks, so 16 bits each are enough.
_DIGITS = 4
#: The mark of a range that held NULs, which may have been filled in since. It matches anything.
_ANY = "-" * _DIGITS

#: Gives the bytes between two offsets.
Read = Callable[[int, int], bytes]


def _offsets() -> list[int]:
    offsets = [0]
    while offsets[-1] < 1 << 63:
        offsets.append(offsets[-1] + max(_LEAST_STEP, offsets[-1] // _STEPS_A_LENGTH))
    return offsets


_OFFSETS = _offsets()


def _count(length: int) -> int:
    return bisect_right(_OFFSETS, length) - 1


def _mark(number: int, read: Read) -> str:
    end = _OFFSETS[number + 1]
    window = read(max(_OFFSETS[number], end - SPAN), end)
    return _ANY if HOLE in window else f"{crc32(window) & 0xFFFF:04x}"


def reach(marks: str, length: int) -> int:
    """Return the offset up to which the marks can check a text of some length."""
    return _OFFSETS[min(len(marks) // _DIGITS, _count(length))]


def are_complete(marks: str, length: int) -> bool:
    """Say whether a text of some length has all its marks. Old states have none."""
    return len(marks) // _DIGITS >= _count(length)


def extended(marks: str, length: int, read: Read) -> str:
    """Return the marks with any added that a text of some length still lacks."""
    return marks + "".join(_mark(n, read) for n in range(len(marks) // _DIGITS, _count(length)))


def agree(marks: str, start: int, end: int, read: Read) -> bool:
    """Say whether a text matches the marks at the offsets after ``start`` and up to ``end``."""
    numbers = range(_count(start), min(len(marks) // _DIGITS, _count(end)))
    saved = ((n, marks[n * _DIGITS : (n + 1) * _DIGITS]) for n in numbers)
    return all(mark == _ANY or mark == _mark(n, read) for n, mark in saved)
