"""Errors whose message is meant for the user."""

from pydantic import ValidationError

_MAX_PROBLEMS = 5


class LogwatchError(Exception):
    """Something the user can put right. The message names the cause."""


class FormatError(LogwatchError):
    """A format file cannot be used. The message names the file."""


class InputError(LogwatchError):
    """A log cannot be read to its end. Whoever catches this knows, and adds, the file's name."""


def problems_of(error: ValidationError) -> str:
    """Return one line that says which fields are wrong, and how."""
    found = [
        (".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, "))
        for problem in error.errors()
    ]
    lines = [f"{where}: {what}" if where else what for where, what in found[:_MAX_PROBLEMS]]
    return "; ".join(lines) + ("; and more" if found[_MAX_PROBLEMS:] else "")
