"""Whatever happens to the files, and whenever the watcher dies, each comparison counts once."""

import gzip
import itertools
import os
import random
import shutil
import time

import pytest

from tests.monitor.support import age, append, block


def shift(log):
    """Make room for log.1, as logrotate does."""
    numbered = log.parent.glob(f"{log.name}.*")
    for path in sorted(numbered, key=lambda p: -int(p.name.split(".")[2])):
        parts = path.name.split(".")
        path.rename(path.with_name(".".join([*parts[:2], str(int(parts[2]) + 1), *parts[3:]])))
    return log.with_name(f"{log.name}.1")


def rename(log):
    log.rename(shift(log))
    log.touch()


def copy_truncate(log):
    shutil.copyfile(log, shift(log))
    os.truncate(log, 0)


def compressed(rotate):
    def rotation(log):
        rotate(log)
        plain = log.with_name(f"{log.name}.1")
        plain.with_name(f"{plain.name}.gz").write_bytes(gzip.compress(plain.read_bytes()))
        plain.unlink()

    rotation.__name__ = f"compressed_{rotate.__name__}"
    return rotation


ROTATIONS = [rename, copy_truncate, compressed(rename), compressed(copy_truncate)]
each_rotation = pytest.mark.parametrize("rotate", ROTATIONS)
up_or_down = pytest.mark.parametrize("down", [False, True], ids=["running", "down"])


def resume(rig, down):
    return rig.start() if down else rig.settle()


@each_rotation
@up_or_down
@pytest.mark.parametrize("pattern", ["job.log", "*", ""], ids=["name", "glob", "folder"])
def test_rotations_between_two_looks(rig, rotate, down, pattern):
    append(rig.log, block(0))
    rig.start(paths=[str(rig.logs / pattern)])
    if down:
        rig.kill()
    for seed in (1, 2, 3):
        append(rig.log, block(seed))
        rotate(rig.log)
    append(rig.log, block(4) + block(5) + block(6))
    metrics = resume(rig, down)
    assert sorted(metrics.by("kernel").values()) == [1] * 7
    assert len(metrics.by("run")) == 1
    assert rig.start().total() == 7
    assert not rig.warnings


@each_rotation
@up_or_down
@pytest.mark.parametrize("cut", [300, 1, -30])
def test_a_block_cut_by_a_rotation_is_one(rig, rotate, down, cut):
    whole = block(1)
    append(rig.log, block(0) + whole[:cut])
    rig.start()
    if down:
        rig.kill()
    rotate(rig.log)
    append(rig.log, whole[cut:])
    resume(rig, down)
    metrics = rig.settle(after=30)
    assert (metrics.total(), metrics.total("relative_error_count")) == (2, 20)


def test_a_dead_jobs_half_line_is_not_glued_to_the_next_jobs_log(rig):
    rig.log.write_bytes(block(0).split(b"\n")[0][:-3])
    rig.start()
    rig.log.write_bytes(block(1, style="tsl"))
    metrics = rig.settle(after=30)
    assert (metrics.total("relative_error_count"), metrics.total("unparsed_lines_total")) == (10, 1)


@up_or_down
@pytest.mark.parametrize("blocks", [1, 2, 5], ids=["shorter", "as long", "longer"])
@pytest.mark.parametrize("remove", [False, True], ids=["truncated", "deleted"])
def test_other_content_under_the_same_name(rig, down, blocks, remove):
    banner = b"the same for every job\n" * 400
    append(rig.log, banner + block(0) + block(1))
    rig.start()
    if down:
        rig.kill()
    if remove:
        rig.log.unlink()
    rig.log.write_bytes(banner + b"".join(block(10 + n) for n in range(blocks)))
    assert resume(rig, down).total() == 2 + blocks


@each_rotation
def test_the_same_text_is_new_once_the_old_was_rotated_away(rig, rotate):
    text = block(0)
    rig.log.write_bytes(text)
    rig.start()
    rotate(rig.log)
    rig.settle()
    rig.log.write_bytes(text)
    assert rig.settle().total() == 2


@pytest.mark.parametrize("leave", [os.unlink, lambda path: path.rename(path.parent.parent / "x")])
def test_a_writer_that_keeps_its_file_is_still_read(rig, leave):
    with open(rig.log, "ab", 0) as writer:
        writer.write(block(0))
        rig.start()
        leave(rig.log)
        rig.log.write_bytes(block(1))
        rig.settle()
        writer.write(block(2))
        assert rig.settle().total() == 3


def test_a_copy_waits_for_its_original_to_be_truncated(rig):
    append(rig.log, block(0))
    rig.start(paths=[str(rig.logs)])
    append(rig.log, block(1))
    shutil.copyfile(rig.log, shift(rig.log))
    append(rig.log, block(2))  # read in time, though it is in no copy
    assert rig.settle().total() == 3
    rig.log.write_bytes(block(3))
    assert rig.settle().total() == 4
    shift(rig.log)
    assert rig.start().total() == 4


def test_a_writer_without_append_mode_leaves_a_hole(rig):
    with open(rig.log, "wb", 0) as writer:
        writer.write(block(0))
        rig.start()
        copy_truncate(rig.log)
        writer.write(block(1))
        rig.settle()
        assert rig.settle(after=5).total() == 2


@up_or_down
def test_a_log_renamed_to_another_watched_name_is_not_read_again(rig, down):
    append(rig.log, block(0))
    rig.start()
    if down:
        rig.kill()
    rig.log.rename(rig.logs / "done.log")
    assert resume(rig, down).total() == 1
    append(rig.logs / "done.log", block(1))
    assert rig.settle().total() == 2


def test_a_longer_copy_put_in_its_place_goes_on_from_the_offset(rig):
    """That is what rsync does."""
    first = block(0)
    append(rig.log, first)
    rig.start()
    (rig.logs / ".new").write_bytes(first + block(1))
    (rig.logs / ".new").rename(rig.log)
    assert rig.settle().total() == 2


def test_what_comes_back_is_not_read_again(rig):
    append(rig.log, text := block(0))
    rig.start(paths=[str(rig.logs)])
    archive, away = rig.logs / "job.log.gz", rig.folder / "away"
    changes = (
        lambda: (archive.write_bytes(gzip.compress(text)), rig.log.unlink()),
        lambda: (rig.log.write_bytes(text), archive.unlink()),
        lambda: (append(rig.log, b"step\n"), rig.settle(), rig.log.rename(away)),
        lambda: (append(away, b"step\n"), away.rename(rig.log)),
        lambda: [shutil.copy(rig.log, f"{rig.log}.{suffix}") for suffix in ("bak", "old")],
        lambda: rig.log.unlink(),
    )
    for number, change in enumerate(changes):
        change()
        assert rig.settle().total() == 1, number


def test_links_are_one_file_but_equal_logs_are_two(rig):
    text = block(0)
    append(rig.log, text)
    (rig.logs / "latest.log").symlink_to(rig.log)
    os.link(rig.log, rig.logs / "hard.log")
    assert rig.start().total() == 1
    append(rig.logs / "other.log", text)
    assert rig.settle().total() == 2
    assert rig.start().total() == 2


def test_what_was_rotated_before_the_first_start_is_read_only_if_asked_for(rig):
    append(rig.log, block(0))
    compressed(rename)(rig.log)
    age(rig.logs / "job.log.1.gz", 100)
    append(rig.log, block(1))
    assert rig.start().total() == 1
    rename(rig.log)
    assert rig.settle().total() == 1
    rig.kill()
    shutil.rmtree(rig.state)
    assert rig.start(paths=[str(rig.logs)]).total() == 2


@pytest.mark.parametrize("seed", [*range(12), 106])
def test_any_mix_of_writes_rotations_and_deaths(rig, seed, monkeypatch):
    """The writer also acts in the midst of the watcher's steps, between any two system calls."""
    rng = random.Random(seed)
    text = b"".join(block(n % 7) + b"step\n" * rng.randrange(3) for n in range(120))
    written, busy, moments = 0, False, itertools.count(time.time_ns() + 10**9, 10**6)

    def act():
        nonlocal written, busy
        busy = True
        if rng.random() < 0.25:
            rng.choice(ROTATIONS)(rig.log)
            changed = next(rig.logs.glob("job.log.1.gz"), rig.logs / "job.log.1")
        else:
            append(changed := rig.log, text[written : (written := written + rng.randrange(3000))])
        moment = next(moments)  # or files would share a tick of the file system's clock
        os.utime(changed, ns=(moment, moment))
        busy = False

    def meddling(call):
        def wrapped(*arguments, **options):
            if not busy and written < len(text) and rng.random() < 0.02:
                act()
            return call(*arguments, **options)

        return wrapped

    rig.log.touch()
    rig.start(paths=[str(rig.log if seed % 2 else rig.logs)])
    with monkeypatch.context() as patch:
        for name in ("pread", "open", "listdir", "scandir", "fstat"):
            patch.setattr(os, name, meddling(getattr(os, name)))
        while written < len(text):
            act()
            if rng.random() < 0.5:
                rig.watcher.step(thorough=rng.random() < 0.5)
            if rng.random() < 0.1:
                rig.start()
    metrics = rig.settle(after=30)
    assert (metrics.total(), metrics.total("relative_error_count")) == (120, 1200)
