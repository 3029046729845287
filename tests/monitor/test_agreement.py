"""``explain`` and the watcher give the same counts, kernel ids and verdicts for the same files."""

import bz2
import gzip
import json
import lzma
import os
import random
import shutil
import subprocess
import sys
import textwrap

import pytest

import logwatch
from logwatch.monitor.serve.snapshot_report import report_of
from tests.monitor.support import age, append, block
from tests.support import CONV_HLO, EXAMPLE, FUSION, GEMM, Thread, encode, failed, kernel
from tests.synthetic.autotune_logs import FORMS, USUAL, Try, entry, value_report
from tests.synthetic.matmuls import failures, log_of, product, unwritten

PACKERS = {"gz": gzip.compress, "xz": lzma.compress, "bz2": bz2.compress}
BANNER = b"the same for every job\n" * 300


def explained(rig, *dump, quick=True):
    return logwatch.explain(rig.logs, dump=dump, quick=quick).totals.comparisons


def watched(rig, *dump, **settings):
    metrics = rig.start(paths=[str(rig.logs)], dump=list(map(str, dump)), **settings)
    assert metrics.total() == metrics.total("comparisons_total")
    return metrics.total()


def page(rig):
    return report_of(rig.watcher.snapshot, "", 2, None, None)


def a_log(rng):
    """Return a log, with binary bytes before, between or after its lines, and its count."""
    parts = [block(rng.randrange(5)) for _ in range(rng.randrange(1, 4))]
    count = len(parts)
    for _ in range(rng.randrange(3)):
        start = rng.choice([b"", b"\xff\xfe", b"\x1f\x8b\1", b"\0\0\xfe\xff", b"a\0" * 3000])
        noise = start + rng.randbytes(rng.choice([3, 2000, 70_000])) + b"\n"
        parts.insert(rng.choice([0, rng.randrange(len(parts) + 1)]), noise)
    return BANNER * rng.randrange(2) + b"".join(parts), count


def write_logs(rng, folder):
    """Write one job's log with some of what lies beside logs. Return the count."""
    text, count = a_log(rng)
    (log := folder / "job.log").write_bytes(text)
    for suffix, pack in rng.sample(sorted(PACKERS.items()), rng.randrange(3)):
        part = text[: rng.choice([None, None, rng.randrange(1, len(text))])]
        (folder / f"job.log.{suffix}").write_bytes(pack(part))
    extra = rng.choice(["none", "backup", "link", "longer", "another", "twin", "rotated", "wide"])
    if extra == "backup":
        shutil.copy(log, folder / rng.choice(["job.log.bak", "job.log~", "job.log.tmp"]))
    elif extra == "link":
        rng.choice([os.link, os.symlink])(log, folder / "latest.log")
    elif extra == "longer":
        (folder / "job.log.bak.gz").write_bytes(gzip.compress(text + block(7)))
        count += 1
    elif extra == "another":
        (folder / "job.log.old.gz").write_bytes(gzip.compress(BANNER + block(8)))
        count += 1
    elif extra == "twin":
        (folder / "rank1.log").write_bytes(text)
        count *= 2
    elif extra == "rotated":
        (folder / "job.log.1").write_bytes(old := BANNER + block(9))
        (folder / "job.log.1.gz").write_bytes(gzip.compress(old))
        count += 1
    elif extra == "wide":
        (folder / "wide.log").write_bytes(
            block(6).decode().encode(rng.choice(["utf-16", "utf-32"]))
        )
        count += 1
    return count


@pytest.mark.parametrize("seed", range(20))
def test_archives_copies_and_binary_bytes(rig, seed):
    rng, count = random.Random(seed), 0
    for name in "abc":
        (rig.logs / name).mkdir()
        count += write_logs(rng, rig.logs / name)
    for path in rig.logs.glob("*/*"):
        age(path, 100)
    assert (explained(rig), watched(rig), watched(rig)) == (count, count, count)


def values(seed):
    return failed(kernel(seed, 5, start=130), lambda _: 0)


def tuned_job(rng, number):
    """Return a job's log and its autotune log. Each failure is in one of them, or in both."""
    thread, lines, entries = Thread(), [], ""
    for seed in range(10 * number, 10 * number + rng.randrange(1, 4)):
        name, form = f"gemm_fusion_dot.{seed}", rng.choice(FORMS)
        way = rng.choice(["values", "other values", "name", "no name", "silent"])
        tries = USUAL
        if "values" in way and form != "legacy":
            tries = [USUAL[0], Try(32, 500, "wrong", value_report(values(seed)))]
            lines += thread.unified(values(seed if way == "values" else seed + 5))
        elif way != "silent":
            lines += [thread.absl(f"Profiling {name} with 5 candidate configs.", "I")] * (
                way == "name"
            )
            lines += thread.block(failed(kernel(seed)))
        entries += entry(form, name, tries, fingerprint=f"f{seed}")
    return encode([*lines, "done"]), entries


@pytest.mark.parametrize("seed", range(9))
def test_autotune_logs(rig, seed):
    rng = random.Random(seed)
    folder = rig.logs if seed % 3 else rig.folder / "dump"
    folder.mkdir(exist_ok=True)
    logs = {}
    for number in range(rng.randrange(1, 3)):
        text, entries = tuned_job(rng, number)
        for rank in range(rng.randrange(1, 3)):
            logs[rig.logs / f"job{number}-rank{rank}.log"] = text
            (path := folder / f"autotune{number}-{rank}.txt").write_text(entries)
        if rng.random() < 0.4:
            path.with_suffix(".txt.gz").write_bytes(gzip.compress(entries.encode()))
    dump = [] if seed % 3 else [folder]
    if seed % 2:  # the jobs' logs arrive last
        watched(rig, *dump)
    for path, text in logs.items():
        path.write_bytes(text)
    assert watched(rig, *dump) == explained(rig, *dump) > 0


def test_a_dump_ties_a_log_to_its_autotune_log(rig):
    rig.log.write_bytes(EXAMPLE.read_bytes())
    (path := rig.folder / "autotune.txt").write_text(entry("legacy", "gemm_fusion_dot"))
    dump = path, EXAMPLE.with_suffix(".hlo")
    assert (explained(rig, *dump, quick=False), watched(rig, *dump, quick=False)) == (1, 1)


def test_nothing_is_published_while_a_count_may_be_taken_back(rig, monkeypatch):
    monkeypatch.setattr("logwatch.monitor.ingest.autotune_logs._HOLD_SECONDS", 600)
    tries = [USUAL[0], Try(32, 500, "wrong", value_report(values(1)))]
    (rig.logs / "autotune.txt").write_text(entry("profiles", tries=tries))
    rig.log.write_text("start\n")
    assert watched(rig) == 1
    append(rig.log, encode([*Thread().unified(values(1)), "done"]) + block(0))
    seen = set()
    while 2 not in seen:
        rig.watcher.step()
        seen.add(rig.metrics().total("comparisons_total"))
    assert (max(seen), rig.settle().total()) == (2, 2)


@pytest.mark.parametrize("way", ["same", "timed again", "appended"])
def test_a_failure_that_the_next_job_repeats_in_a_shared_file_counts(rig, way):
    (path := rig.folder / "autotune.txt").write_text(text := entry("legacy"))
    append(rig.logs / "slurm-1.log", b"start\n")
    age(path, 50), age(rig.logs / "slurm-1.log", 50)
    watched(rig, path)
    path.write_text(text)  # only copied again
    age(path, 40)
    assert rig.settle().by("run") == {"slurm-1": 2}
    append(rig.logs / "slurm-2.log", b"start\n")
    rig.settle()
    again = entry("legacy", tries=[one._replace(nanoseconds=one.nanoseconds * 11) for one in USUAL])
    path.write_text({"same": text, "timed again": again, "appended": text + again}[way])
    assert rig.settle().by("run") == rig.start().by("run") == {"slurm-1": 2, "slurm-2": 2}


def test_an_autotune_log_that_is_compressed_or_renamed_counts_once(rig):
    (path := rig.logs / "autotune.txt").write_text(entry("legacy"))
    assert watched(rig) == 2
    (packed := rig.logs / "autotune.txt.xz").write_bytes(lzma.compress(path.read_bytes()))
    path.unlink()
    assert rig.settle().total() == 2
    packed.rename(rig.logs / "done.xz")
    assert rig.settle().total() == 2


@pytest.mark.parametrize("dump", ["{run}", "../logs", "autotune.txt"])
def test_an_autotune_log_that_is_watched_and_under_a_dump_path_counts_once(rig, dump):
    rig.log.write_text("start\n")
    (path := rig.logs / "autotune.txt").write_text(entry("legacy", "a"))
    assert watched(rig, rig.logs / dump) == 2
    append(path, entry("legacy", "b").encode())
    assert rig.settle().total() == 4


@pytest.mark.parametrize(
    "data", [gzip.compress(block(0)), entry("legacy").encode()], ids=["gz", "at"]
)
def test_the_watcher_says_what_it_cannot_read_from_a_pipe(data):
    command = [sys.executable, "-m", "logwatch", "watch", "-", "--once", "--quick"]
    done = subprocess.run(command, input=data, capture_output=True, check=False)
    assert b"cannot count from a pipe" in done.stderr


def test_a_cut_autotune_log_is_a_gap_until_it_is_whole(rig):
    (path := rig.logs / "autotune.txt").write_text((text := entry("legacy") * 2)[:-50])
    watched(rig)
    assert any(notice.gap and "cut off" in notice.message for notice in page(rig).notices)
    path.write_text(text)
    assert rig.settle().total() == 4
    assert not any("cut off" in notice.message for notice in page(rig).notices)


@pytest.mark.parametrize(
    "data",
    [b"PK\3\4" + bytes(99), b"\x1f\x8b\x08" + b"\xff" * 99, gzip.compress(BANNER * 9)[:-9]],
    ids=["zip", "damaged", "cut"],
)
@pytest.mark.parametrize("once", [False, True])
def test_both_name_a_file_that_they_cannot_read(rig, data, once):
    rig.log.write_bytes(data)
    (failure,) = logwatch.explain(rig.logs, quick=True).failed_inputs
    for _ in range(2):
        rig.start(once=once)
        assert rig.settle(after=0 if once else 100).total("unreadable_files") == 1
    assert rig.settle(after=5).total("unreadable_files") == 1
    assert rig.warnings == [f"{rig.log}: {failure.error}"] * 2


def test_both_say_when_two_logs_may_be_copies(rig):
    for name, text in [
        ("a", twin := block(0)),
        ("b", twin),
        ("c", block(0)),
        ("d", BANNER),
        ("e", BANNER),
    ]:
        (rig.logs / name).write_bytes(text)
    assert (explained(rig), watched(rig)) == (3, 3)
    for report in (logwatch.explain(rig.logs, quick=True), page(rig)):
        (notice,) = (notice for notice in report.notices if "If it is a copy" in notice.message)
        assert (notice.count, notice.gap) == (1, False)


@pytest.mark.parametrize("codec", ["utf-16", "utf-32"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_wide_text_keeps_its_characters(rig, codec, pack):
    name = "上层 größe"  # in UTF-16, the first character holds a line feed's byte
    data = pack(f"start\r\n{name} max abs error = 0.5 FAIL\r\n".encode(codec))
    rig.start()
    for piece in [data[:27], data[27:]] if pack is bytes else [data]:
        append(rig.log, piece)
        rig.settle()
    assert [kernel.name for kernel in logwatch.explain(rig.log, quick=True).kernels] == [name]
    assert rig.settle(after=30).by("name", "kernel_info") == {name: 1}


def test_utf8_that_is_appended_to_wide_text_is_still_read(rig):
    rig.start()
    wide = [block(n).decode().encode(codec) for n, codec in enumerate(["utf-16", "utf-16-le"])]
    narrow = block(2)
    for piece in (wide[0], narrow + b"\n" * (1 - len(narrow) % 2), wide[1]):
        append(rig.log, piece)
        rig.settle()
    assert (explained(rig), rig.settle(after=30).total()) == (3, 3)


def test_checkpoints_in_a_folder_are_not_read(rig):
    for name in ("checkpoint_900", "best.pth.tar", "a.keras", "ckpt-1.data-00000-of-00001"):
        (rig.logs / name).write_bytes(b"PK\x03\x04" + bytes(99))
    (rig.logs / "checkpoint_900.log").write_bytes(block(0))
    assert (explained(rig), watched(rig)) == (1, 1)
    assert (rig.metrics().total("watched_files"), rig.warnings) == (1, [])


def test_a_wrapped_paste(rig):
    lines = (block(0) + block(1)).decode().splitlines()
    rig.log.write_text("".join(f"{textwrap.fill(line, 80)}\n" for line in lines))
    assert (explained(rig), watched(rig)) == (2, 2)
    assert rig.metrics().total("relative_error_count") == 20


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("kind", ["notebook", "export"])
def test_the_watcher_says_that_it_may_miscount_a_document(rig, kind, indent):
    lines = block(0).decode().splitlines(keepends=True)
    document = [{"message": line} for line in lines]
    if kind == "notebook":
        document = {"cells": [{"outputs": [{"name": "stderr", "text": lines}]}]}
    rig.log.write_text(json.dumps(document, indent=indent))
    (rig.logs / "config.json").write_text(json.dumps({"lr": 0.1}, indent=1))
    (rig.logs / "text.log").write_bytes(b'{\n "lr": 0.1\n}\n' + block(1))
    watched(rig)
    (notice,) = (notice for notice in page(rig).notices if "JSON document" in notice.message)
    assert (notice.gap, rig.warnings) == (True, [notice.message])
    assert notice.message.startswith(str(rig.log))


def conclusions(report):
    """Return what a report says of each kernel, without what depends on when it was first seen."""
    return {
        kernel.id: (
            kernel.name,
            kernel.comparisons,
            kernel.verdict,
            (kernel.kept_side, kernel.at_risk),
            (kernel.error.max_rel, kernel.error.non_finite),
            kernel.next_steps,
        )
        for kernel in report.kernels
    }


def varied_job(rng):
    """Return a log of some kernels, each with its own fault, summary and way of being named."""
    thread, comparisons = Thread(), []
    for seed in range(rng.randrange(2, 8)):
        fault = rng.choice([None, lambda _: 0, lambda _: float("nan"), lambda value: value / 2])
        way = rng.choice(["fusion", "gemm", "conv", "named", "swapped"])
        samples = failed(kernel(seed), fault)
        comparisons += [(seed, way, samples)] * rng.randrange(1, 4)
        if way == "conv":  # another convolution, with the same values
            comparisons.append((seed + 100, way, samples))
    rng.shuffle(comparisons)
    lines = []
    for seed, way, samples in comparisons:
        if way == "conv":
            lines += thread.conv(samples, CONV_HLO.format(n=seed + 1))
        elif way == "named":
            name = f"gemm_fusion_dot.{seed}"
            lines.append(thread.absl(f"Profiling {name} with 9 candidate configs.", "I"))
            lines += [*thread.block(samples), thread.absl(f"Done profiling {name}.", "I")]
        elif way == "swapped":
            lines += thread.block([(index, right, wrong) for index, wrong, right in samples])
        else:
            lines += thread.block(samples, GEMM if way == "gemm" else FUSION)
    return encode([*lines, "done"])


@pytest.mark.parametrize("seed", range(12))
def test_kernel_ids_and_verdicts(rig, seed):
    rig.log.write_bytes(varied_job(random.Random(seed)))
    report = logwatch.explain(rig.log, quick=True)
    for _ in range(2):  # the second watcher starts from the first one's state
        rig.start()
        assert set(rig.settle(after=30).by("kernel")) == conclusions(report).keys()
        assert conclusions(page(rig)) == conclusions(report)
        assert page(rig).at_risk == report.at_risk


@pytest.mark.parametrize("dump", [[], [EXAMPLE.with_suffix(".hlo")]], ids=["recovered", "hlo"])
def test_verdicts_on_better_evidence(rig, dump):
    right = product(64, 96, 32)
    half_written = encode(log_of(failures(unwritten(right, 1024), right)))
    rig.log.write_bytes(EXAMPLE.read_bytes() if dump else half_written)
    watched(rig, *dump, quick=False)
    report = logwatch.explain(rig.log, dump=dump)
    assert report.kernels[0].verdict.evidence != "log"
    assert conclusions(page(rig)) == conclusions(report)
