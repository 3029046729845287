"""Dumps as people save them read like XLA's own files."""

import pytest

import logwatch
from logwatch.xla.dumps import Dump
from tests.support import EXAMPLE, ROOT

HLO = EXAMPLE.with_suffix(".hlo").read_text()
TUNED = ROOT / "tests" / "golden" / "inputs" / "autotune-unified"

each_form = pytest.mark.parametrize(
    "save",
    [
        *(
            pytest.param(lambda text, codec=codec: text.encode(codec), id=codec)
            for codec in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")
        ),
        pytest.param(lambda text: text.replace("\n", "\r").encode(), id="cr"),
        pytest.param(lambda text: text.replace("\n", "\r\n").encode("utf-16"), id="powershell"),
        pytest.param(lambda text: f"\x1b[32m{text}\x1b[0m".encode(), id="colour"),
    ],
)


def dump_of(path, data):
    path.write_bytes(data)
    dump = Dump([str(path)])
    dump.refresh()
    return dump


@each_form
def test_hlo_gives_the_same_operations(tmp_path, save):
    expected = dump_of(tmp_path / "a.hlo", HLO.encode()).operations
    assert dump_of(tmp_path / "a.hlo", save(HLO)).operations == expected != []


@each_form
def test_an_autotune_log_gives_the_same_mismatches(tmp_path, no_search, save):
    (path := tmp_path / "dump.txt").write_bytes(save((TUNED / "dump.txt").read_text()))
    expected = logwatch.explain(TUNED / "job.log", dump=TUNED / "dump.txt").totals
    assert logwatch.explain(TUNED / "job.log", dump=path).totals == expected
    assert expected.comparisons


def test_hlo_with_a_hole_is_skipped_and_named(tmp_path):
    dump = dump_of(tmp_path / "a.hlo", HLO.encode() + b"\n" * 5000 + bytes(4096))
    assert (dump.operations, "NUL" in dump.skipped[0].cause) == ([], True)
