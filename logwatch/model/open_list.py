"""The JSON schema of a word from a fixed vocabulary."""

from typing import Any, get_args

from pydantic import WithJsonSchema


def open_list(known: Any) -> WithJsonSchema:
    """Describe a word list so that a later release's new words still validate."""
    return WithJsonSchema({"type": "string", "examples": list(get_args(known))})
