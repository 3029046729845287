"""Checksums at fixed offsets of a log, by which any start of it is known again.

A log that is being copied over itself is shorter than what has been read of it, and so is a new
job's log that opens with the same banner. These checksums tell the two apart.
"""

from bisect import bisect_right
from collections.abc import Callable
from zlib import crc32

#: The bytes before an offset that its checksum covers, at most.
SPAN = 4096
#: NFS shows pages that have not arrived as NULs, and some copiers fill a file with them first.
HOLE = b"\0" * 16
#: Offsets lie less than a line apart at first, and then a 32nd of the way so far. So the marks
#: cover every one of the first 128 KiB, and a gigabyte has about 450 of them.
_LEAST_STEP, _STEPS_A_LENGTH = 64, 32
#: Hexadecimal digits of one mark. Other text differs in many marks, so 16 bits each are enough.
_DIGITS = 4
#: Stands for bytes that may have been filled in since they were read.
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
    """Say whether there are all the marks of a text. The first release saved none."""
    return len(marks) // _DIGITS >= _count(length)


def extended(marks: str, length: int, read: Read) -> str:
    """Return the marks with those added that are missing for a text of some length."""
    return marks + "".join(_mark(n, read) for n in range(len(marks) // _DIGITS, _count(length)))


def agree(marks: str, start: int, end: int, read: Read) -> bool:
    """Say whether a text has the marks whose offsets lie after ``start`` and up to ``end``."""
    numbers = range(_count(start), min(len(marks) // _DIGITS, _count(end)))
    saved = ((n, marks[n * _DIGITS : (n + 1) * _DIGITS]) for n in numbers)
    return all(mark == _ANY or mark == _mark(n, read) for n, mark in saved)
