"""Undo compression. The format is told by its first bytes, so names and pipes do not matter."""

import importlib
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from logwatch.model.errors import InputError
from logwatch.read.chunks import CHUNK, gathered, peek


class _Gzip:
    """zlib, with the interface that the other three decompressors have."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(wbits=31)
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, data: bytes, limit: int) -> bytes:
        text = self._zlib.decompress(self._zlib.unconsumed_tail + data, limit)
        self.needs_input = len(text) < limit and not self._zlib.unconsumed_tail
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        return text


_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
#: Signature, name, and a maker of decompressors.
_CODECS: tuple[tuple[bytes, str, Callable[[], Any]], ...] = (
    (rb"\x1f\x8b(?:\x08|\Z)", "gzip", _Gzip),
    (
        rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
        "zstd",
        lambda: importlib.import_module(_ZSTD).ZstdDecompressor(),
    ),
    (rb"\xfd7zXZ\x00", "xz", lambda: importlib.import_module("lzma").LZMADecompressor()),
    (
        rb"BZh[1-9](?:1AY&SY|\x17rE8P)",
        "bzip2",
        lambda: importlib.import_module("bz2").BZ2Decompressor(),
    ),
)
#: Scanning these would find nothing, which would look like a healthy log.
_UNREADABLE = (
    (b"PK\x03\x04", "a zip archive"),
    (b"7z\xbc\xaf\x27\x1c", "a 7z archive"),
    (b"Rar!\x1a\x07", "a RAR archive"),
    (b"\x04\x22\x4d\x18", "an LZ4 file"),
    (b"%PDF-", "a PDF file"),
    (b"LPKSHHRH", "a binary journal (journalctl --file prints it)"),
)
#: Log rotation sometimes compresses a file twice. More than this is a loop.
_MAX_LAYERS = 4


class TruncatedError(InputError):
    """An archive ends early, as one does while it is being written."""


def is_packed(head: bytes) -> bool:
    """Say whether a file holds its text in an archive or container, even an unreadable one."""
    unreadable = any(head.startswith(signature) for signature, _ in _UNREADABLE)
    return unreadable or any(re.match(signature, head) for signature, _, _ in _CODECS)


def decompressed(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Return the stream with all compression undone."""
    for _ in range(_MAX_LAYERS + 1):
        head, chunks = peek(chunks, 16)
        for signature, what in _UNREADABLE:
            if head.startswith(signature):
                raise InputError(f"this is {what}, which logwatch cannot read: extract its text")
        codec = next((codec for codec in _CODECS if re.match(codec[0], head)), None)
        if codec is None:
            return chunks
        chunks = gathered(_inflate(chunks, *codec[1:]))
    raise InputError(f"compressed more than {_MAX_LAYERS} times over")


def _inflate(chunks: Iterator[bytes], name: str, make: Callable[[], Any]) -> Iterator[bytes]:
    """Read one stream after another. lzma.open and bz2.open would pass over a damaged later one."""
    stream = None
    for data in chunks:
        while data or (stream and not stream.needs_input):
            if stream is None and not (data := data.lstrip(b"\0")):  # padding
                break
            try:
                stream = stream or make()
                text = stream.decompress(data, CHUNK // 4)
            except ImportError as error:
                raise InputError(f"this Python cannot read {name} files ({error})") from error
            except Exception as error:  # each library has error classes of its own
                raise InputError(f"damaged {name} data ({error})") from error
            yield text
            data = b""
            if stream.eof:
                data, stream = stream.unused_data, None
    if stream:
        raise TruncatedError(f"truncated: the {name} data ends early")
