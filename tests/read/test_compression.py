"""A cut or damaged archive never reads as whole, and the text before the fault is still given."""

import random

import pytest

from logwatch.model.errors import InputError
from logwatch.read.compression import decompressed
from tests.read.test_reading import COMPRESSORS, zstd

TEXT = b"".join(b"step %d loss %f\n" % (n, random.Random(n).random()) for n in range(20))
#: The bytes that show a format. A first stream that is cut or damaged within them is no archive.
SIGNATURE = {"gzip": 3, "zstd": 4, "xz": 6, "bzip2": 10}

each_format = pytest.mark.parametrize("name", COMPRESSORS)
each_stream = pytest.mark.parametrize("earlier", [0, 1, 2])


def pack(name):
    if name == "zstd":  # the command adds this checksum by default, and the library does not
        return zstd.compress(TEXT, options={zstd.CompressionParameter.checksum_flag: 1})
    return COMPRESSORS[name](TEXT)


def read(data, chunk=1 << 20):
    text = b""
    try:
        for piece in decompressed(data[at : at + chunk] for at in range(0, len(data), chunk)):
            text += piece
    except InputError as error:
        return text, str(error)
    return text, None


@each_format
@each_stream
@pytest.mark.parametrize("chunk", [7, 1 << 20])
def test_a_cut_at_any_byte_is_reported_after_the_text_before_it(name, earlier, chunk):
    stream = pack(name)
    for cut in range(1 if earlier else SIGNATURE[name], len(stream)):
        text, error = read(stream * earlier + stream[:cut], chunk)
        assert error == f"truncated: the {name} data ends early"
        assert (TEXT * (earlier + 1)).startswith(text)
        assert len(text) >= len(TEXT) * (earlier + (cut == len(stream) - 1 and name != "zstd"))


@each_format
@each_stream
def test_damage_at_any_byte_is_reported_or_changes_no_text(name, earlier):
    stream = pack(name)
    for at in range(0 if earlier else SIGNATURE[name], len(stream)):
        damaged = stream[:at] + bytes([stream[at] ^ 0x55]) + stream[at + 1 :]
        text, error = read(stream * earlier + damaged + stream)
        assert text.startswith(TEXT * earlier)
        assert error or text == TEXT * (earlier + 2)


@each_format
def test_padding_is_passed_over_and_other_bytes_after_a_stream_are_not(name):
    stream = pack(name)
    assert read(stream + bytes(4) + stream + bytes(512), 7) == (TEXT * 2, None)
    text, error = read(stream + b"a line that a job appended\n")
    assert (text, error.partition(" (")[0]) == (TEXT, f"damaged {name} data")
