"""Bring the rows of a state that an earlier release wrote up to the present format.

A field that merely has a default needs no step here.
"""

from collections.abc import Callable

from logwatch.monitor.codec import Row


def _from_version_1(table: str, row: Row) -> Row | None:
    """Version 1 dated everything by the files' times, and its rules could name the wrong side.

    So every kernel is judged again. A verdict that pages stands until then, and the others go.
    """
    if table == "kernels":
        return row | {"judged": None, "examined": None, "inherited": True}
    if table == "reports":
        return row if row["at_risk"] == "yes" else None
    if table == "runs":
        return row | {"active": row["written"]}
    if table == "files":
        return row | {"arrived": row["written"]}
    return row


#: The step from each version to the next, starting at version 1. None deletes the row.
_STEPS: list[Callable[[str, Row], Row | None]] = [_from_version_1]
#: The format's version, kept in SQLite's user_version.
VERSION = len(_STEPS) + 1


def migrated(table: str, row: Row, version: int) -> Row | None:
    """Return a row of some version as the present one has it, or None if it has no such row."""
    result: Row | None = row
    for step in _STEPS[version - 1 :]:
        result = None if result is None else step(table, result)
    return result
