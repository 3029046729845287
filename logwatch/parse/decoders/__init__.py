"""The logic that some format files name. Each module has a ``DECODER``."""

from functools import cache
from importlib import import_module

from logwatch.parse.python.message import Decoder


@cache
def decoder_named(name: str) -> Decoder:
    decoder: Decoder = import_module(f"{__name__}.{name}").DECODER
    return decoder
