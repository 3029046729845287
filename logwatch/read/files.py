"""Read a small file that the user named, such as settings, a format or a baseline, in one piece."""

import tomllib
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from logwatch.model.errors import LogwatchError
from logwatch.read.sources import describe


def read_file(path: str | Traversable) -> bytes:
    """Return a file's bytes, or raise LogwatchError with its name and the cause."""
    try:
        return (Path(path) if isinstance(path, str) else path).read_bytes()
    except OSError as error:
        raise LogwatchError(f"{path}: {describe(error)}") from error


def read_toml(path: str | Traversable) -> dict[str, Any]:
    """Return a TOML file's top table, or raise LogwatchError with its name and the cause."""
    try:
        return tomllib.loads(read_file(path).decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise LogwatchError(f"{path}: not valid TOML in UTF-8: {error}") from error
