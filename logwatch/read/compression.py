"""Decompress gzip, zstd, xz and bzip2. The first bytes give the format, so pipes work too.

This feeds the standard library's decompressors, because its file readers can lose mismatches.
``lzma.open`` and ``bz2.open`` end without an error at a later stream that is damaged or follows
padding. ``xopen`` uses those two, and for gzip and zstd drops the text decoded just before a cut.
"""

import re
import sys
import zlib
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, NamedTuple

from logwatch.model.errors import InputError
from logwatch.read.chunks import CHUNK, gathered, peek


class _GzipDecompressor:
    """zlib, with the interface that the other three decompressors have."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)  # 16 asks for gzip's header
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, data: bytes, limit: int) -> bytes:
        text = self._zlib.decompress(self._zlib.unconsumed_tail + data, limit)
        self.needs_input = len(text) < limit and not self._zlib.unconsumed_tail
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        return text


class _Codec(NamedTuple):
    name: str
    #: A pattern for the first bytes.
    signature: bytes
    new_decompressor: Callable[[], Any]


_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_CODECS = (
    _Codec("gzip", rb"\x1f\x8b(?:\x08|\Z)", _GzipDecompressor),
    _Codec(
        "zstd",
        rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a skippable frame
        lambda: import_module(_ZSTD).ZstdDecompressor(),
    ),
    _Codec("xz", rb"\xfd7zXZ\x00", lambda: import_module("lzma").LZMADecompressor()),
    _Codec(
        "bzip2", rb"BZh[1-9](?:1AY&SY|\x17rE8P)", lambda: import_module("bz2").BZ2Decompressor()
    ),
)
#: These are refused by name. A search of one would find nothing, like that of a healthy log.
_UNREADABLE = (
    (b"PK\x03\x04", "a zip archive"),
    (b"7z\xbc\xaf\x27\x1c", "a 7z archive"),
    (b"Rar!\x1a\x07", "a RAR archive"),
    (b"\x04\x22\x4d\x18", "an LZ4 file"),
    (b"%PDF-", "a PDF file"),
    (b"LPKSHHRH", "a binary journal (journalctl --file prints it)"),
)
_SIGNATURE_BYTES = 16
#: Log rotation sometimes compresses a file twice. A file can also decompress to itself.
_MAX_LAYERS = 4
#: The text asked of a decompressor at once. It bounds the memory, whatever the compression ratio.
_STEP = CHUNK // 4


def is_packed(head: bytes) -> bool:
    """Say whether a file holds its text in an archive or container, even an unreadable one."""
    unreadable = any(head.startswith(signature) for signature, _ in _UNREADABLE)
    return unreadable or _codec_of(head) is not None


def decompressed(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Return the stream with all compression undone.

    Raises:
        InputError: here for an unreadable kind of file, or from the stream at a cut or damage.
    """
    for _ in range(_MAX_LAYERS + 1):
        head, chunks = peek(chunks, _SIGNATURE_BYTES)
        for signature, what in _UNREADABLE:
            if head.startswith(signature):
                raise InputError(f"this is {what}, which logwatch cannot read: extract its text")
        if (codec := _codec_of(head)) is None:
            return chunks
        chunks = gathered(_decompress(chunks, codec))
    raise InputError(f"compressed more than {_MAX_LAYERS} times over")


def _codec_of(head: bytes) -> _Codec | None:
    return next((codec for codec in _CODECS if re.match(codec.signature, head)), None)


def _decompress(chunks: Iterator[bytes], codec: _Codec) -> Iterator[bytes]:
    """Yield the text of one stream after another. NULs between two streams are padding."""
    stream = None
    for data in chunks:
        while data or (stream and not stream.needs_input):
            if stream is None and not (data := data.lstrip(b"\0")):
                break
            try:
                stream = stream or codec.new_decompressor()
                text = stream.decompress(data, _STEP)
            except ImportError as error:  # Python can be built without lzma and bz2
                raise InputError(f"this Python cannot read {codec.name} files ({error})") from error
            except Exception as error:  # each library has error classes of its own
                raise InputError(f"damaged {codec.name} data ({error})") from error
            yield text
            data = b""
            if stream.eof:
                data, stream = stream.unused_data, None
    if stream:
        raise InputError(f"truncated: the {codec.name} data ends early")
