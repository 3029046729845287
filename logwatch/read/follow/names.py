"""The names that rotation, compression, backups and file transfers give to a log's content."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

_PACKED = re.compile(r"(?<=[^/])\.(?:gz|zst|xz|bz2)$")
#: Backups, and the files in which rclone, gsutil, WinSCP and scripts hold an unfinished transfer.
_COPIED = re.compile(
    r"(?<=[^/])(?:\.(?:old|bak|orig|new|te?mp|part|filepart|(?:[0-9a-f]{8}\.)?partial)"
    r"|_\.gstmp|\.~\d+~|~)$"
)
#: logrotate's numbers, seconds and dates, and the times of the kubelet and of Python's handlers.
_ROTATED = re.compile(
    r"(?<=[^/])(?:\.\d{1,3}|[.\-]1[5-9]\d{8,17}|[.\-_]20\d\d-?[01]\d-?[0-3]\d(?:[-_T.]?\d[\d\-_:]*)?)$"
)
_COPY_SUFFIXES = (_COPIED, _PACKED, _COPIED)


class RelatedPair(NamedTuple):
    """Two files whose names say that they may hold the same text."""

    derived: str
    original: str
    #: Whether the first is named as a rotation of the second, and not as its archive or backup.
    is_rotation: bool


def _stripped(name: str, suffixes: Iterable[re.Pattern[str]]) -> list[str]:
    """Return a name, followed by what is left of it as each matching suffix is removed."""
    names = [name]
    for suffix in suffixes:
        if (shorter := suffix.sub("", names[-1])) != names[-1]:
            names.append(shorter)
    return names


def earlier_names(name: str) -> list[str]:
    """Return the names that a file may have had before, the latest first."""
    # Rotated twice for a rank's file: train.log.0.1
    return _stripped(name, (*_COPY_SUFFIXES, _ROTATED, _ROTATED))[1:]


def stem_of(name: str) -> str:
    """Return the name that a file had before any rotation and compression."""
    return [name, *earlier_names(name)][-1]


@lru_cache(maxsize=1 << 13)
def plain_name(name: str) -> str:
    """Return a name without the suffixes of an archive, a backup or an unfinished transfer."""
    return _stripped(name, _COPY_SUFFIXES)[-1]


def related_pairs(paths: Iterable[str]) -> Iterator[RelatedPair]:
    """Yield the pairs of which one file may be a copy of the other.

    job.log.0 and job.log.1 are no such pair, nor are a.log and b.log: the logs of two ranks or of
    two jobs can be the same to the last byte.
    """
    versions: defaultdict[str, list[str]] = defaultdict(list)
    for path in sorted(paths, key=lambda path: (len(path), path)):
        versions[plain_name(path)].append(path)
    for plain, group in versions.items():
        for at, derived in enumerate(group):
            yield from (RelatedPair(derived, original, False) for original in group[:at])
        if (before := _ROTATED.sub("", plain)) != plain:
            for other in versions.get(before, ()):
                for rotated in group:
                    # A backup of job.log stays where it is when job.log becomes job.log.1.
                    is_log = other == before
                    yield (
                        RelatedPair(rotated, other, True)
                        if is_log
                        else RelatedPair(other, rotated, False)
                    )
