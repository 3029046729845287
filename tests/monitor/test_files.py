"""Finding files, reading awkward ones, and naming their runs."""

import bz2
import gzip
import os
import random

import pytest

from logwatch.monitor.ingest.naming import Naming
from logwatch.monitor.settings import Settings
from logwatch.read.follow import content, follower, listings, mounts
from tests.monitor.support import age, append, block


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("", "a/b/stderr"),
        ("*/slurm-*.out", "x/slurm-1.out"),
        ("**/*.log", "a/b/c.log"),
        ("**/*.log", "c.log"),
        ("not/yet/job.log", "not/yet/job.log"),
        ("not/yet", "not/yet/a/job.log"),
    ],
)
def test_a_file_made_later_is_read_from_its_start(rig, pattern, path):
    rig.start(paths=[str(rig.logs / pattern)])
    (rig.logs / path).parent.mkdir(parents=True, exist_ok=True)
    append(rig.logs / path, block(0))
    metrics = rig.settle()
    assert (metrics.total(), metrics.total("watched_files")) == (1, 1)


def test_a_folder_may_hold_checkpoints_pipes_and_the_state(rig):
    rig.state = rig.logs / "state"
    (rig.logs / "weights.safetensors").write_bytes(random.Random(0).randbytes(100_000) + block(1))
    (rig.logs / ".hidden").write_bytes(block(2))
    os.mkfifo(rig.logs / "pipe")
    (rig.logs / "loop").symlink_to(rig.logs)
    text = block(0, summary=None)
    append(rig.log, text)
    rig.start(paths=[str(rig.logs)])
    metrics = rig.settle(after=5)
    assert (metrics.total(), metrics.total("read_bytes_total")) == (1, len(text))
    assert not rig.warnings


def test_a_link_that_is_pointed_elsewhere_is_followed(rig):
    link = rig.logs / "current.log"
    for number in range(2):
        append(rig.folder / f"job{number}", block(number))
        link.unlink(missing_ok=True)
        link.symlink_to(rig.folder / f"job{number}")
        assert (rig.settle() if number else rig.start()).total() == number + 1


def test_an_unreadable_file_is_named_once_and_read_when_it_can_be(rig, monkeypatch):
    append(rig.log, block(0))
    append(rig.logs / "good.log", block(1))
    real_open = os.open

    def refusing(path, *arguments):  # chmod would not stop root
        if os.path.basename(path) == "job.log":
            raise PermissionError(13, "Permission denied")
        return real_open(path, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refusing)
        metrics = rig.start()
    assert [metrics.total(n) for n in ("unreadable_files", "read_errors_total")] == [1, 1]
    assert metrics.total() == 1
    assert rig.warnings == [f"{rig.log}: permission denied"]
    metrics = rig.settle(after=3)
    assert (metrics.total(), metrics.total("unreadable_files")) == (2, 0)


def test_deleting_many_logs_lists_their_folder_only_a_few_times(rig, monkeypatch):
    for number in range(300):
        append(rig.logs / f"{number}.log", b"%d\n" % number)
    rig.start()
    for number in range(200):
        (rig.logs / f"{number}.log").unlink()
    monkeypatch.setattr(listings, "_TICK_NS", (0, 0))
    calls, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: calls.append(path) or scandir(path))
    assert rig.settle().total("watched_files") == 100
    assert len(calls) < 10


def test_one_ranks_file_does_not_bring_in_the_others(rig):
    append(own := rig.logs / "job.log.0", block(0))
    rig.start(paths=[str(own)])
    append(rig.logs / "job.log.1", block(1))
    append(own, block(2))
    (rig.logs / "job.log.0.1").write_bytes(own.read_bytes())
    own.write_bytes(block(3))
    assert rig.settle().total() == 3


def test_a_huge_file_does_not_hold_up_a_small_one(rig, monkeypatch):
    monkeypatch.setattr(follower, "TURN_SECONDS", 1e-9)
    rig.start()
    append(rig.logs / "a.log", b"step\n" * 2_000_000)
    append(rig.logs / "z.log", block(0))
    for _ in range(3):
        rig.watcher.step(thorough=True)
    metrics = rig.metrics()
    assert metrics.total() == 1
    assert metrics.total("behind_bytes") > 9_000_000


def test_an_archive_is_read_once_even_while_it_is_being_written(rig):
    packed = gzip.compress(b"".join(block(n) + b"%d\n" % n * 500 for n in range(40)))
    path = rig.logs / "old.log.gz"
    path.write_bytes(packed[: len(packed) // 2])
    (rig.logs / "older.bz2").write_bytes(bz2.compress(block(50)))
    assert 1 < rig.start(paths=[str(rig.logs)]).total() < 41
    append(path, packed[len(packed) // 2 :])
    assert rig.start().total() == rig.start().total() == 41
    assert not rig.warnings


def test_an_archive_that_stays_cut_is_named(rig):
    path = rig.logs / "old.gz"
    path.write_bytes(gzip.compress(block(0) + b"step\n" * 100)[:-9])
    age(path, 600)
    assert rig.start(paths=[str(path)]).total() == 1
    assert rig.warnings == [f"{path}: truncated: the gzip data ends early"]


def test_nuls_that_nfs_fills_in_later_are_waited_for(rig):
    first, second, third = block(0), block(1), block(2)
    rig.log.write_bytes(first + bytes(len(second)) + third)
    assert rig.start().total() == 1
    with open(rig.log, "r+b") as file:
        file.seek(len(first))
        file.write(second)
    assert rig.settle().total() == 3


def test_nuls_that_stay_are_waited_for_once(rig):
    rig.log.write_bytes(b"".join(block(n) + bytes(50_000) for n in range(5)))
    rig.start()
    assert rig.settle(after=content.HOLE_SECONDS + 1).total() == 5


def test_a_shared_file_system_is_polled_and_warned_of(rig, monkeypatch):
    table = rig.folder / "mounts"
    point = str(rig.folder.resolve()).replace(" ", "\\040")
    table.write_text(f"/dev/a / ext4 rw 0 0\nserver:/x {point} nfs4 rw 0 0\n")
    monkeypatch.setattr(mounts, "_TABLE", str(table))
    assert mounts.network_file_system("/") is None
    rig.start()
    assert "the state is on nfs4" in rig.warnings[0]
    for count in (1, 2):
        append(rig.log, block(count))
        assert rig.settle().total() == count


def test_any_file_name_is_a_valid_label(rig):
    append(rig.logs / os.fsdecode(b'a"b\\\n\x1b[31m\xff{x}.log'), block(0))
    (run,) = rig.start().by("run")
    assert run.endswith('a"b\\??[31m?{x}')
    assert rig.start().by("run") == {run: 1}


@pytest.mark.parametrize(
    ("path", "settings", "names"),
    [
        ("/s/slurm-123.out", {}, ("slurm-123", None)),
        ("/s/slurm-123_4.err.1.gz", {}, ("slurm-123_4", None)),
        ("/s/slurm-123/rank0.log", {}, ("slurm-123", None)),
        ("/s/slurm-123-node7.out", {}, ("slurm-123", None)),
        ("/s/llama-7b-4567.err", {}, ("llama-7b-4567", "llama-7b")),
        ("/s/x/rank-3.out", {}, ("x/rank-3", None)),
        ("/var/log/pods/ml_train-0_8f-1c/main/0.log.20250105-100000", {}, ("ml/train-0", None)),
        (f"/var/log/containers/train-0_ml_main-{'a' * 64}.log", {}, ("ml/train-0", None)),
        ("/runs/exp1/logs/train.log", {}, ("exp1/logs/train", None)),
        ("/runs/exp1/a/b/train.log", {"paths": ["/runs/*/a/b/*"]}, ("exp1/a/b/train", None)),
        ("/r/vit/7/x.log", {"run_pattern": r"/r/(\w+/\d+)"}, ("vit/7", None)),
        ("/r/vit/7/x.log", {"run_pattern": r"(?P<run>(?P<workload>\w+)/\d+)"}, ("vit/7", "vit")),
        ("/r/vit/7/x.log", {"workload_pattern": r"/r/(\w+)", "run": "a"}, ("a", "vit")),
        ("/r/x.log", {"run_pattern": "absent", "workload": "w"}, ("r/x", "w")),
        ("-", {}, ("stdin", None)),
    ],
)
def test_names_of_runs(path, settings, names):
    assert Naming(Settings.model_validate(settings)).of(path) == names
