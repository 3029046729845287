"""A log that is synced or copied again counts once, and logs that are only alike all count."""

import gzip
import os
import random
import re
import shutil

import pytest

from logwatch.read.follow import identity
from tests.monitor.support import age, append, block

up_or_down = pytest.mark.parametrize("down", [False, True], ids=["running", "down"])
BANNER = b"the same for every job\n"


def resume(rig, down=False):
    return rig.start() if down else rig.settle()


def undated(text):
    return re.sub(rb"(?m)^.*\.cc:\d+\] ", b"", text)


def in_place(log, text, cut):
    """As cp does it. Each yield is a moment at which the watcher may look."""
    with open(log, "wb", 0) as file:
        yield
        file.write(text[:cut])
        yield
        file.write(text[cut:])


def removed_first(log, text, cut):
    log.unlink()
    yield from in_place(log, text, cut)


def preallocated(log, text, cut):
    with open(log, "wb", 0) as file:
        file.truncate(len(text))
        file.write(text[:cut])
        yield
        file.write(text[cut:])


def renamed_from(pattern):
    def transfer(log, text, cut):
        yield from in_place(draft := log.with_name(pattern.format(log.name)), text, cut)
        yield
        draft.rename(log)

    transfer.__name__ = pattern
    return transfer


def with_a_backup(log, text, cut):
    log.rename(f"{log}~")
    yield from in_place(log, text, cut)


TRANSFERS = [
    in_place,
    removed_first,
    preallocated,
    with_a_backup,
    *map(renamed_from, [".{}.Xy12ab", "{}.tmp", "{}.0a1b2c3d.partial"]),
]


@pytest.mark.parametrize("transfer", TRANSFERS)
@pytest.mark.parametrize("seed", range(4))
def test_a_log_that_is_copied_again_and_again_counts_once(rig, transfer, seed):
    rng = random.Random(seed)
    text, blocks = BANNER * rng.choice([0, 5, 400]) + block(0), 1
    rig.log.write_bytes(text)
    rig.start(paths=[str(rig.logs if seed % 2 else rig.log)])
    for _ in range(5):
        for _ in range(rng.choice([0, 0, 1, 3])):
            text += block(blocks % 3) + b"step\n" * rng.choice([0, 9, 30_000])
            blocks += 1
        for _ in transfer(rig.log, text, rng.randrange(len(text))):
            if rng.random() < 0.7:
                rig.kill() if (down := rng.random() < 0.3) else None
                rig.start() if down else rig.watcher.step(thorough=True)
        metrics = resume(rig, rng.random() < 0.3)
        assert (metrics.total(), metrics.total("relative_error_count")) == (blocks, 10 * blocks)
    assert not rig.warnings


@pytest.mark.parametrize("clean", [bytes, undated])
def test_a_copy_that_stops_anywhere_adds_nothing(rig, clean):
    text = clean(b"".join(block(n) for n in range(6)))
    rig.log.write_bytes(text)
    rig.start()
    for cut in range(1, len(text), 173):
        rig.log.write_bytes(text[:cut])
        assert rig.settle(after=100).total() == 6, cut
    rig.log.write_bytes(text + clean(block(7)))
    assert rig.start().total() == 7


@up_or_down
@pytest.mark.parametrize("lines", [3, 400, 20_000])
def test_a_shorter_log_of_the_next_job_is_read_after_any_banner(rig, down, lines):
    rig.log.write_bytes(BANNER * lines + block(0) + block(1))
    rig.start()
    rig.log.write_bytes(BANNER * lines + block(2))
    assert resume(rig, down).total() == 3


@pytest.mark.parametrize("cut", [700, 7000])
def test_a_copy_is_known_in_a_state_of_the_first_release(rig, cut):
    rig.log.write_bytes(text := b"".join(block(n) for n in range(8)))
    rig.start()
    cursors = rig.watcher.intake._cursors
    for cursor in cursors.by_id.values():
        cursor.position.marks = ""
        cursors.touch(cursor)
    rig.settle()
    rig.log.write_bytes(text[:cut])
    assert rig.start().total() == 8
    rig.log.write_bytes(text + block(9))
    assert rig.start().total() == 9


def test_what_cannot_be_told_from_an_unfinished_copy_is_named(rig):
    rig.log.write_bytes(BANNER * 200_000 + undated(block(0) + block(1)))
    rig.start()
    rig.log.write_bytes(BANNER * 200_000 + undated(block(2)))
    rig.settle()
    assert rig.settle(after=100).total("unreadable_files") == 1
    assert "taken for an unfinished copy" in rig.warnings[0]


@up_or_down
def test_a_log_with_the_same_ends_and_another_middle_is_new(rig, down):
    first, second = block(0).ljust(2000), block(1).ljust(2000)
    rig.log.write_bytes(BANNER * 400 + first + BANNER * 400)
    age(rig.log, 5)
    rig.start()
    rig.log.write_bytes(BANNER * 400 + second + BANNER * 400)
    assert resume(rig, down).total() == 2


@pytest.mark.parametrize(("clean", "count"), [(bytes, 1), (undated, 2)])
def test_the_same_text_long_after_is_another_run_unless_it_is_dated(rig, clean, count):
    rig.log.write_bytes(text := clean(block(0)))
    age(rig.log, 5)
    rig.start()
    rig.log.unlink()
    rig.settle()
    rig.settle(after=600)
    rig.log.write_bytes(text)
    assert rig.settle().total() == count


@up_or_down
@pytest.mark.parametrize("names", ["rank{}.log", "job.log.{}", "job{}/train.log"])
def test_ranks_that_are_alike_all_count_however_they_are_synced(rig, down, names):
    text = b""
    rig.start(paths=[str(rig.logs)])
    for blocks in (1, 1, 2, 3, 3):
        text += block(blocks) if text.count(b"\n") < 11 * blocks else b""
        if down:
            rig.kill()  # with no file open, each draft may get the inode that the last one freed
        for rank in range(4):
            (log := rig.logs / names.format(rank)).parent.mkdir(exist_ok=True)
            log.with_name(".draft").write_bytes(text)
            log.with_name(".draft").rename(log)
        assert resume(rig, down).total() == 4 * blocks


@up_or_down
@pytest.mark.parametrize("order", [1, -1])
def test_a_mirror_of_a_log_that_was_rotated_at_its_source(rig, down, order):
    rig.log.write_bytes(old := block(0) + block(1))
    rig.start(paths=[str(rig.logs)])
    for name, text in [("job.log", block(3)), ("job.log.1", old + block(2))][::order]:
        for _ in in_place(rig.logs / name, text, 700):
            resume(rig, down)
        resume(rig, down)
    assert rig.settle(after=30).total() == 4


@up_or_down
@pytest.mark.parametrize("limit", [1 << 24, 1])
def test_an_archive_that_goes_on_past_its_original_is_read_on(rig, down, limit, monkeypatch):
    monkeypatch.setattr(identity, "_QUICK_COMPARISON", limit)
    monkeypatch.setattr(identity, "_PACKING_SECONDS", 0)
    rig.log.write_bytes(text := block(0) + BANNER * 9000)
    age(rig.log, 5)
    rig.start(paths=[str(rig.logs)])
    (rig.logs / "job.log.gz").write_bytes(gzip.compress(text := text + block(1)))
    assert resume(rig, down).total() == 2
    rig.log.write_bytes(text + block(2))
    assert resume(rig, down).total() == rig.start().total() == 3


@up_or_down
def test_an_archive_that_is_copied_over_itself(rig, down):
    packed = gzip.compress(b"".join(block(n) for n in range(30)))
    (path := rig.logs / "job.log.gz").write_bytes(packed)
    rig.start(paths=[str(rig.logs)])
    for cut in (0, 5, 400, 3000, len(packed)):
        path.write_bytes(packed[:cut])
        assert resume(rig, down).total() == 30, cut
    assert not rig.warnings


def test_another_ranks_file_is_no_rotation_of_a_log_that_is_whole(rig):
    append(rig.log, block(0))
    rig.start()
    append(other := rig.logs / "job.log.1", block(1))
    rig.settle()
    append(other, block(2))
    assert rig.settle().total() == rig.start().total() == 1
    assert rig.start(paths=[str(rig.logs)]).total() == 3


def test_a_file_that_may_be_another_ranks_is_named_when_it_counts(rig):
    append(rig.log, block(0))
    append(other := rig.logs / "job.log.1", block(1))
    age(other, 5)
    rig.start()
    append(other, block(2))
    assert rig.settle().total() == 2
    assert rig.warnings[0].startswith(f"{other}: This file is read as a rotation")


def test_other_content_that_arrives_under_a_drafts_name_is_read(rig):
    append(rig.log, block(0))
    rig.start()
    append(draft := rig.logs / "job.log.tmp", block(1))
    rig.settle()
    os.rename(draft, rig.log)
    assert rig.settle().total() == 2


def test_a_log_asked_for_is_read_although_its_old_archive_is_not(rig):
    append(rig.log, block(0))
    (archive := rig.logs / "job.log.gz").write_bytes(gzip.compress(rig.log.read_bytes()))
    shutil.copy(rig.log, backup := rig.logs / "job.log.bak")
    age(archive, 100), age(backup, 100)
    assert rig.start().total() == rig.start().total() == 1
