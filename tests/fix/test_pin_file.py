"""Merging pins into a file that the user has."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from logwatch.fix.entries import old_entry
from logwatch.fix.pin_file import Pin, read_own_pins, write_pins
from logwatch.model.errors import InputError
from logwatch.xla.autotune_log.records import Config
from logwatch.xla.results.reader import read_results
from tests.fix.support import KEY

OWN = """\
# Ask Kim before changing this.
version: 3
results { device: "d" hlo: "a { # }" result { triton { block_m: 8 future_field: 1 } } }  # fast
results: {
  device: 'd'  # an A10 }
  hlo: "b"
  result { gemm { algorithm: 4 } }
  version: 45
}
# The end.
"""


def pin(hlo, block_m=32, version=0):
    key = replace(KEY, device="d", hlo=hlo, version=version)
    return Pin(old_entry(key, Config("Triton", f"triton {{ block_m: {block_m} }}", 1)), ["k1"])


def held(path):
    return [(one.hlo, one.settings) for one in read_results(str(path)).results]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "pins.txt").write_text(OWN)
    return tmp_path / "pins.txt"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_entries_comments_and_unknown_fields_are_kept(path, encoding):
    before = held(path)
    path.write_bytes(OWN.replace("\n", "\r\n").encode(encoding))
    assert write_pins(str(path), [pin("c")], []) == (2, 0)
    assert held(path) == [("c", "triton { block_m: 32 }"), *before]
    text = path.read_bytes().decode("ascii")
    assert all(words in text for words in ("Ask Kim", "# fast", "# an A10 }", "# The end."))
    assert text.count("version: 3") == 1


@pytest.mark.parametrize(("version", "is_same_key"), [(45, True), (0, True), (60, False)])
def test_an_entry_with_the_pins_key_becomes_a_comment(path, version, is_same_key):
    merged = write_pins(str(path), [pin("b", version=version)], [])
    assert (merged.superseded, len(held(path))) == ((1, 2) if is_same_key else (0, 3))
    assert "gemm { algorithm: 4 }" in path.read_text()


def test_merging_again_changes_nothing(path):
    output = path.with_name("out.txt")
    texts = []
    for _ in range(3):
        write_pins(str(output), [pin("b")], [read_own_pins(str(path))])
        texts.append(output.read_text())
    assert len(set(texts)) == 1
    assert path.read_text() == OWN


def test_any_key_survives_quoting(tmp_path):
    rng = random.Random(0)
    keys = [f"{n}" + "".join(rng.choices("\"'\\\n\r#{} é\x01a7", k=30)) for n in range(50)]
    for half in (keys[25:], keys[:25]):
        write_pins(str(tmp_path / "pins.txt"), list(map(pin, half)), [])
    assert [hlo for hlo, _ in held(tmp_path / "pins.txt")] == keys


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (OWN[:-30].encode(), "damaged"),
        (b"Shopping list\n", "damaged"),
        (OWN.replace("version: 3", "version: 2").encode(), "version is 2"),
        (b"\x08\x03\x22\x03\x12\x01h", "binary"),
        (
            b'entries { key { target { hlo_fingerprint: "1f" } } '
            b"value { optimal_config { backend: TRITON } } }",
            "new format",
        ),
    ],
)
def test_a_file_that_cannot_be_merged_is_left_alone(path, content, said):
    path.write_bytes(content)
    with pytest.raises(InputError, match=said):
        write_pins(str(path), [pin("c")], [])
    assert (path.read_bytes(), os.listdir(path.parent)) == (content, ["pins.txt"])


def test_a_full_disk_loses_nothing(path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError, match="cannot write"):
        write_pins(str(path), [pin("c")], [])
    assert (path.read_text(), os.listdir(path.parent)) == (OWN, ["pins.txt"])


def test_a_link_and_the_files_mode_are_kept(path):
    link = path.with_name("link.txt")
    link.symlink_to(path)
    path.chmod(0o640)
    write_pins(str(link), [pin("c")], [])
    assert (link.is_symlink(), path.stat().st_mode & 0o777, len(held(path))) == (True, 0o640, 3)


def test_writers_at_once_keep_each_others_pins(path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: write_pins(str(path), [pin(f"rank {n}")], []), range(16)))
    assert (len(held(path)), os.listdir(path.parent)) == (18, ["pins.txt"])
