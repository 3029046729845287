"""Decoders turn the lines of one Python message into failures, where patterns alone cannot.

A format file names its decoder, which is the ``DECODER`` of the module with that name. Decoders
work on the text that the patterns captured, under those patterns' group names. Their result is
converted afterwards, by ``logwatch.model.fields``.
"""

from functools import cache
from importlib import import_module

from logwatch.parse.python.message import Decoder


@cache
def decoder_named(name: str) -> Decoder:
    decoder: Decoder = import_module(f"{__name__}.{name}").DECODER
    return decoder
