"""Logs as people have them give the same result as the clean file; bad ones give a clear error."""

import bz2
import gzip
import io
import itertools
import json
import lzma
import random
import re
import sys
import textwrap
import zipfile

import pytest

import logwatch
from logwatch.parse import parser
from logwatch.read import documents
from logwatch.report.json import render_json
from tests.support import EXAMPLE, NOISE, Thread, encode, essence, failed, kernel, mixed_log
from tests.synthetic.wrappers import LABELS, OUTER, cloud_entry, wrap

pytestmark = pytest.mark.usefixtures("no_search")

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LINES = mixed_log()
CLEAN = encode(LINES)
TEXT = CLEAN.decode()
COMPRESSORS = {
    "gzip": gzip.compress,
    "zstd": zstd.compress,
    "xz": lzma.compress,
    "bzip2": bz2.compress,
}


@pytest.fixture
def clean(explain_log):
    return lambda **options: essence(explain_log(CLEAN, "clean.log"), **options)


def notebook(*cells):
    return json.dumps({"cells": list(cells), "nbformat": 4}, indent=1)


def cell(*outputs, source=""):
    return {"cell_type": "code", "source": source, "outputs": list(outputs)}


def stream(text, name="stderr"):
    return {"output_type": "stream", "name": name, "text": text.splitlines(keepends=True)}


@pytest.mark.parametrize(
    "data",
    [
        *(pytest.param(pack(CLEAN), id=name) for name, pack in COMPRESSORS.items()),
        *(
            pytest.param(pack(CLEAN[:999]) + pack(CLEAN[999:]), id=f"{name}-joined")
            for name, pack in COMPRESSORS.items()
        ),
        *(
            pytest.param(TEXT.encode(name), id=name)
            for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
        ),
        pytest.param(
            gzip.compress(lzma.compress(TEXT.replace("\n", "\r\n").encode("utf-16"))), id="nested"
        ),
        pytest.param(CLEAN.replace(b"\n", b"\r"), id="cr"),
        pytest.param(CLEAN + b"done", id="no-final-newline"),
        pytest.param(b"\xff\xfe" + CLEAN.replace(b"\n", b"\xc3\n\x80\xff"), id="invalid-bytes"),
        pytest.param(
            CLEAN.replace(b"Differ", b"Dif\xfffer").replace(b"Results", b"Res\xffults"),
            id="in-anchors",
        ),
        pytest.param(bytes(3 << 20) + CLEAN, id="hole"),
    ],
)
def test_containers_and_encodings(explain_log, clean, data):
    report = explain_log(data, "job.anything")
    assert essence(report, lines=True) == clean(lines=True)
    assert not report.failed_inputs
    assert not report.notices


@pytest.mark.parametrize(
    ("name", "joint"),
    [
        *itertools.product(["plain", "quoted", "slurm", "torchrun"], [" ", "", "\\n"]),
        *itertools.product(["github"], [" ", "\\n"]),
    ],
)
def test_lost_line_breaks(explain_log, joint, name):
    thread = Thread()
    lines = [
        *thread.block(failed(kernel(1))),
        *thread.block(failed(kernel(2, 4))),
        *thread.conv(failed(kernel(3))),
        *thread.unified(failed(kernel(4))),
    ]
    glued = joint.join(wrap(lines, (LABELS | OUTER)[name]))
    assert essence(explain_log(glued)) == essence(explain_log(lines))


@pytest.mark.parametrize("by_words", [False, True])
def test_a_paste_wrapped_at_any_width(explain_log, by_words):
    thread = Thread()
    lines = [*thread.block(failed(kernel(1))), NOISE[0], *thread.conv(failed(kernel(3)))]
    expected = essence(explain_log(lines))
    for width in range(72, 150):
        wrapped = [
            piece
            for line in lines
            for piece in (
                textwrap.wrap(line, width, break_on_hyphens=False, break_long_words=False)
                if by_words
                else re.findall(f".{{1,{width}}}", line)
            )
        ]
        assert essence(explain_log(wrapped)) == expected, width


def test_lines_of_digits_between_samples_are_not_joined_to_them(explain_log):
    samples = Thread().samples([(10 + n, 9.25, 7.5 + n / 1000 + 0.00011) for n in range(10)])
    noisy = [line for sample in samples for line in (sample, "2025 steps to go")]
    assert essence(explain_log(noisy)) == essence(explain_log(samples))


def test_partial_lines_of_many_pods(explain_log):
    lines = wrap(Thread().block(failed(kernel(1))), OUTER["cri"])
    pieces = "\n".join(lines).split("\n")
    report = explain_log([f"[pod/w-{pod}/main] {piece}" for piece in pieces for pod in range(40)])
    assert (report.totals.comparisons, report.totals.samples, report.totals.kernels) == (40, 400, 1)


@pytest.mark.parametrize(
    "document",
    [
        {"body": TEXT, "comments": [{"body": "same here"}, {"body": "and here"}]},
        {"stdout": [{"line": line} for line in NOISE * 50], "stderr": [{"line": s} for s in LINES]},
        {"result": [{"stream": {"app": "x"}, "values": [["17", line] for line in LINES[::-1]]}]},
        {"results": [[{"field": "@message", "value": line}] for line in LINES[::-1]]},
        [{"TimeGenerated": "t", "message": line} for line in LINES[::-1]],
    ],
    ids=["issue", "two-lists", "loki", "insights", "unknown-time"],
)
def test_all_the_text_of_a_json_document_is_read(explain_log, clean, document):
    assert essence(explain_log(json.dumps(document, indent=1))) == clean()


@pytest.mark.parametrize("name", COMPRESSORS)
def test_a_later_stream_is_read_after_padding_and_reported_if_damaged(explain_log, name):
    packed = COMPRESSORS[name](CLEAN)
    assert explain_log(packed + bytes(4) + packed).totals == explain_log(CLEAN * 2).totals
    report = explain_log(packed + packed[:4] + bytes(range(255, 0, -1)) + packed[40:])
    assert (report.totals.comparisons, bool(report.failed_inputs)) == (9, True)


def test_lost_line_breaks_and_no_prefixes(explain_log):
    thread = Thread()
    lines = [*thread.block(failed(kernel(1))), *thread.conv(failed(kernel(2))) * 2]
    lines = [re.sub(r".*\.cc:\d+\] ", "", line) for line in lines]
    assert essence(explain_log(" ".join(lines))) == essence(explain_log(lines))


def test_a_notebooks_outputs_are_read_and_its_sources_are_not(explain_log, clean):
    cut = TEXT.index("Difference") + 4
    quoting = {"cell_type": "markdown", "source": LINES[1]}
    outputs = stream(TEXT[:cut]), stream("epoch 1", "stdout"), stream(TEXT[cut:])
    report = explain_log(
        notebook(quoting, cell(stream("a\nb")), cell(*outputs, source=LINES[1])), "n.ipynb"
    )
    assert essence(report, lines=True) == clean(lines=True)
    assert {found.first_seen.part for found in report.kernels} == {"cell 3"}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("shape", [lambda e: e, lambda e: {"next": "x", "events": e}])
def test_json_exports_in_either_order(explain_log, clean, indent, order, shape):
    entries = [cloud_entry(line, number, 0) for number, line in enumerate(LINES)]
    report = explain_log(json.dumps(shape(entries[::order]), indent=indent), "export.json")
    assert essence(report) == clean()
    first = 2 if order == 1 else len(LINES) - 1
    assert f"entry {first}" in {found.first_seen.part for found in report.kernels}


def test_an_export_past_the_limit_is_still_searched(explain_log, clean, monkeypatch):
    monkeypatch.setattr(documents, "MAX_EXPORT", 1000)
    report = explain_log(json.dumps([cloud_entry(line, 0, 0) for line in LINES], indent=2))
    assert essence(report) == clean()
    assert "read as plain text" in report.notices[0].message


def test_a_log_that_opens_with_json_is_text(explain_log, clean):
    assert essence(explain_log('{\n "lr": 0.1\n}\n' + TEXT)) == clean()


def test_docker_entries_whose_newlines_were_stripped(explain_log, clean):
    lines = [json.dumps({"log": line, "stream": "stderr", "time": "t"}) for line in LINES]
    assert essence(explain_log(lines), lines=True) == clean(lines=True)


def test_files_folders_and_globs_count_each_file_once(tmp_path):
    for name in ("a.log", "run[1].log", "deep/er/b.out", "deep/.hidden/c.log", "deep/w.npy"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(CLEAN)
    (tmp_path / "deep" / "link.log").symlink_to(tmp_path / "a.log")
    names = [
        tmp_path / "run[1].log",
        tmp_path / "*.log",
        tmp_path / "deep",
        tmp_path / "**" / "*.out",
    ]
    report = logwatch.explain(names)
    assert [entry.file[len(str(tmp_path)) :] for entry in report.inputs] == [
        "/run[1].log",
        "/a.log",
        "/deep/er/b.out",
    ]
    assert (report.totals.comparisons, report.totals.kernels) == (27, 6)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent.log", "no such file"), ("*.out", "no file matches"), ("empty", "holds no logs")],
)
def test_a_name_that_leads_nowhere_spares_the_others(tmp_path, name, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "good.log").write_bytes(CLEAN)
    report = logwatch.explain([tmp_path / name, tmp_path / "good.log"])
    (failure,) = report.failed_inputs
    assert failure.file.endswith(name)
    assert cause in failure.error
    assert report.totals.comparisons == 9


@pytest.mark.parametrize("name", COMPRESSORS)
@pytest.mark.parametrize("filler", [1, 12])
def test_a_truncated_archive_gives_what_it_holds(explain_log, name, filler):
    tail = b"step\n" * (filler * 100_000) + random.Random(0).randbytes(600_000).hex().encode()
    report = explain_log(COMPRESSORS[name](CLEAN + tail)[:-2000])
    assert report.inputs[0].error == f"truncated: the {name} data ends early"
    assert report.totals.comparisons == 9


def test_a_number_cut_by_truncation_is_not_believed(explain_log):
    line = b"Difference at 6: 8.18504, expected 716615\n"
    report = explain_log(gzip.compress(line, compresslevel=0)[: 15 + len(line) - 4])
    assert (report.totals.samples, report.totals.unparsed) == (0, 1)


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("job.log", CLEAN)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "name", "cause"),
    [
        (gzip.compress(CLEAN)[:-8] + bytes(8), "job.gz", "damaged gzip data"),
        (b"\x1f\x8b", "job.gz", "truncated"),
        (notebook(cell(stream(TEXT)))[:-40], "n.ipynb", "truncated or damaged notebook"),
        ("", "n.ipynb", "truncated or damaged notebook"),
        ('{"cells": [3]}', "n.ipynb", "not a notebook"),
        ('{"cells": [' + "[" * 100_000, "n.ipynb", "damaged notebook"),
        (json.dumps([cloud_entry(line, 0, 0) for line in LINES])[:-9], "e.json", "truncated"),
        (zipped(), "logs.zip", "zip archive"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_bad_input_is_named_with_its_cause(explain_log, data, name, cause):
    assert cause in explain_log(data, name).failed_inputs[0].error


def test_a_notebook_past_the_limit(explain_log, monkeypatch):
    monkeypatch.setattr(documents, "MAX_NOTEBOOK", 1 << 20)
    report = explain_log(notebook(cell(stream("x" * (2 << 20)))), "n.ipynb")
    assert "larger than 1 MiB" in report.inputs[0].error


@pytest.mark.parametrize(("filler", "notices"), [("\r 41%|██  | 4/9", 0), ("x", 1)])
def test_a_line_past_the_limit_loses_nothing_around_it(explain_log, clean, filler, notices):
    report = explain_log(filler * (parser.MAX_LINE // len(filler) + 999) + TEXT)
    assert essence(report, lines=True) == clean(lines=True)
    assert len(report.notices) == notices


def test_progress_counts_up_to_the_size(explain_log):
    calls = []
    explain_log(CLEAN * 200, progress=lambda done, total: calls.append((done, total)))
    assert len(calls) > 1
    assert calls[-1] == (200 * len(CLEAN), 200 * len(CLEAN))


def test_hlo_or_a_report_given_as_a_log_gets_a_hint(explain_log):
    hlo = explain_log(EXAMPLE.with_suffix(".hlo").read_bytes())
    assert ["--dump" in notice.message for notice in hlo.notices] == [True]
    saved = explain_log("".join(render_json(hlo)), "report.json")
    assert "--baseline" in saved.notices[-1].message
