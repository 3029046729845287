"""Old logs page nobody, and new mismatches do, whatever their own clocks say."""

import os
import time
from datetime import UTC, datetime

import pytest

from logwatch.monitor.settings import Settings
from logwatch.monitor.watcher import Watcher
from logwatch.parse.timestamps import timestamp_of
from logwatch.read.follow.pipe import Pipe
from tests.monitor.support import age, append, eventually
from tests.support import encode

STAMP = "kernel_last_mismatch_timestamp_seconds"
ACTIVITY = "run_last_activity_timestamp_seconds"
DAY = 86_400
STYLES = {
    "absl": lambda t: f"E{datetime.fromtimestamp(t):%m%d %H:%M:%S}.000001 7 a.cc:1] ",
    "unix": lambda t: f"E0000 00:00:{t:.6f} 7 a.cc:1] ",
    "tsl": lambda t: f"{datetime.fromtimestamp(t):%Y-%m-%d %H:%M:%S}.000001: E a.cc:1] ",
    "cri": lambda t: f"{datetime.fromtimestamp(t, UTC):%Y-%m-%dT%H:%M:%S}.1Z stderr F ",
    "none": lambda t: "",
}


def mismatch(seconds_ago, style="absl", value=30.1234, summary=True):
    prefix = STYLES[style](time.time() - seconds_ago)
    lines = [f"Difference at {n}: 0, expected {value + n}" for n in range(3)]
    return encode(
        prefix + line for line in lines + ["Results do not match the reference"] * summary
    )


def ages(metrics, name=STAMP):
    return sorted(time.time() - sample.value for sample in metrics.series(name))


def about(*seconds):
    return pytest.approx(list(seconds), abs=300)


@pytest.mark.parametrize("style", ["absl", "unix", "tsl", "cri"])
@pytest.mark.parametrize("summary", [True, False])
def test_an_old_mismatch_in_a_log_that_still_grows_keeps_its_time(rig, style, summary):
    append(rig.log, mismatch(90 * DAY, style, summary=summary))
    rig.start()
    append(rig.log, b"step\n")
    assert ages(rig.settle(after=5)) == about(90 * DAY)


def test_a_storm_keeps_its_times_too(rig):
    append(rig.log, mismatch(9 * DAY) * 200 + mismatch(5 * DAY, value=70.4321))
    assert ages(rig.start()) == about(5 * DAY, 9 * DAY)


@pytest.mark.parametrize("text", [mismatch(0, "none"), mismatch(DAY, "tsl")])
def test_no_mismatch_is_later_than_its_file(rig, text):
    append(rig.log, text)
    age(rig.log, 30 * DAY)
    assert ages(rig.start()) == about(30 * DAY)


@pytest.mark.parametrize("down", [False, True])
def test_what_is_appended_is_new_even_from_another_time_zone(rig, down):
    append(rig.log, b"step\n")
    rig.start()
    if down:
        rig.kill()
    append(rig.log, mismatch(8 * 3600))
    append(rig.logs / "new.log", mismatch(8 * 3600))
    assert ages(rig.start() if down else rig.settle()) == about(0, 0)


@pytest.mark.parametrize("down", [False, True])
@pytest.mark.parametrize("lag", [2400, -2400, 9 * DAY])
def test_what_is_appended_is_new_whatever_the_file_servers_clock_says(rig, lag, down):
    append(rig.log, b"step\n")
    age(rig.log, lag)
    rig.start()
    if down:
        rig.kill()
    append(rig.log, mismatch(lag, "unix"))
    age(rig.log, lag)
    metrics = rig.start() if down else rig.settle()
    assert (ages(metrics), ages(metrics, ACTIVITY)) == (about(0), about(0))


def test_a_slow_servers_lag_is_allowed_for_in_the_runs_next_file(rig):
    rig.start(run="job")
    for path, text in (rig.log, b"a\n"), (rig.log, b"b\n"), (rig.logs / "rank1.log", mismatch(0)):
        append(path, text)
        age(path, 2400)
        metrics = rig.settle()
    assert ages(metrics) == about(0)


def test_a_long_outage_does_not_make_a_finished_job_new(rig):
    append(rig.log, b"step\n")
    rig.start()
    rig.kill()
    append(rig.log, mismatch(0))
    rig.ahead += 3 * DAY
    metrics = rig.start()
    assert (ages(metrics), ages(metrics, ACTIVITY)) == (about(0), about(0))  # three days ago


@pytest.mark.parametrize(
    ("ago", "style", "after", "expected"),
    [
        (3 * DAY, "tsl", b"", 3 * DAY),  # a copy
        (5000, "tsl", b"", 5000),
        (8 * 3600, "unix", b"", 8 * 3600),
        (8 * 3600, "tsl", b"", 0),  # a running job in another zone
        (3 * DAY, "tsl", b"step=9\n", 0),
    ],
)
def test_a_new_files_last_line_tells_when_its_job_last_wrote(rig, ago, style, after, expected):
    append(rig.log, mismatch(ago, style) + after)
    assert ages(rig.start(), ACTIVITY) == about(expected)


def test_a_pipe_is_new_once_its_writer_has_gone_on(rig):
    os.mkfifo(path := rig.folder / "pipe")
    pipe = Pipe(str(path), tee=False, wake=lambda: None, lasting=True)
    settings = Settings(paths=[str(path)], quick=True)
    rig.watcher = Watcher(settings, str(rig.state), print, [pipe])
    append(path, mismatch(3 * DAY, "unix") + b"done\n")
    metrics = eventually(lambda: rig.settle().total() and rig.metrics())
    assert (ages(metrics), ages(metrics, ACTIVITY)) == (about(3 * DAY), about(3 * DAY))
    eventually(lambda: append(path, b"step\n") or ages(rig.settle(), ACTIVITY) == about(0))
    append(path, mismatch(2 * DAY, "unix", value=70.4321))
    assert ages(eventually(lambda: rig.settle().total() == 2 and rig.metrics())) == about(
        0, 3 * DAY
    )
    pipe.stop()


def test_an_old_log_that_is_moved_in_stays_old(rig):
    rig.start()
    append(rig.folder / "old", mismatch(0, "none"))
    age(rig.folder / "old", 30 * DAY)
    (rig.folder / "old").rename(rig.log)
    assert ages(rig.settle()) == about(30 * DAY)


@pytest.mark.parametrize("end", [b"", b"done\n"])
@pytest.mark.parametrize("style", ["absl", "unix", "tsl", "cri"])
def test_a_fresh_copy_of_an_old_log_is_old_until_it_grows(rig, style, end):
    rig.start()
    append(rig.log, mismatch(3 * DAY, style) + end)
    metrics = rig.settle()
    assert (ages(metrics), ages(metrics, ACTIVITY)) == (about(3 * DAY), about(3 * DAY))
    append(rig.log, b"step\n")
    assert ages(rig.settle(), ACTIVITY) == about(0)


@pytest.mark.parametrize("style", ["absl", "unix", "none"])
@pytest.mark.parametrize("behind", [5000, 20 * 3600, -8 * 3600])
def test_a_new_file_is_new_if_a_zone_can_explain_its_times(rig, style, behind):
    rig.start()
    append(rig.log, mismatch(behind, style))
    metrics = rig.settle()
    assert (ages(metrics), ages(metrics, ACTIVITY)) == (about(0), about(0))


def test_a_restart_does_not_renew_a_time(rig):
    rig.start()
    append(rig.log, mismatch(0))
    before = rig.settle().series(STAMP)
    rig.ahead += DAY
    assert rig.start().series(STAMP) == before


def test_since_leaves_out_old_mismatches_and_old_files(rig):
    text = mismatch(3 * DAY) + mismatch(60, value=70.4321)
    append(rig.log, text)
    append(old := rig.logs / "old.log", mismatch(3 * DAY))
    age(old, 3 * DAY)
    metrics = rig.start(since="1d")
    assert (metrics.total(), metrics.total("read_bytes_total")) == (1, len(text))
    append(old, mismatch(2 * DAY, value=90.4321))  # written now, whatever its clock says
    assert rig.settle().total() == 2


def test_unparsed_lines_have_their_time(rig):
    append(rig.log, f"{STYLES['tsl'](time.time() - 9 * DAY)}Difference at 3 is large\n".encode())
    metrics = rig.start()
    assert metrics.total("unparsed_lines_total") == 1
    assert [time.time() - metrics.total("run_last_unparsed_timestamp_seconds")] == about(9 * DAY)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (b"E1231 23:00:00.1 7 a.cc:1] ", datetime(2025, 12, 31, 23)),
        (b"E0229 10:00:00.1 7 a.cc:1] ", datetime(2024, 2, 29, 10)),
        (b'{"log":"E0101 01:00:00.1 ","time":"2025-06-01T10:00:00+02:00"}', "2025-06-01T08:00Z"),
        (b"E1399 99:00:00.1 7 a.cc:1] ", None),
        (b"0000-00-00 00:00:00.1: E a.cc:1] ", None),
    ],
)
def test_a_lines_own_time(line, expected):
    expected = datetime.fromisoformat(expected) if isinstance(expected, str) else expected
    moment = timestamp_of(line, datetime(2026, 1, 2).timestamp())
    assert (moment and moment.seconds) == (expected and expected.timestamp())


@pytest.mark.parametrize(
    ("log", "flag", "reporting"),
    [
        ("step", None, "unknown"),
        ("step", "0.10.2", "no"),
        ("jaxlib: 0.5.1", "0.10.2", "yes"),
        ("jaxlib: 0.5.1\nTF_CPP_MIN_LOG_LEVEL=3", None, "no"),
        ("jaxlib: 0.12.1\nRed zone modified", None, "no"),
        ("jaxlib: 0.12.1\nTF_CPP_VMODULE=bfc_allocator=3", None, "no"),
        ("jaxlib: 0.12.1\nTF_CPP_VMODULE=*tuner=3,config*=3", None, "unknown"),
        ("jaxlib: 0.12.1\nTF_CPP_VMODULE=*tuner=3,config*=3 TF_CPP_MIN_LOG_LEVEL=1", None, "no"),
        ("jaxlib: 0.12.1\nTF_CPP_VMODULE=*tuner=3,config*=3 TF_CPP_MIN_LOG_LEVEL=0", None, "yes"),
        ("{TRITON : triton { block_m: 32 } duration: 8us, scratch_bytes: 0}", "0.10.2", "yes"),
    ],
)
def test_whether_a_run_would_report(rig, log, flag, reporting):
    append(rig.log, f"{log}\n".encode())
    rig.start(jax_version=flag)
    assert rig.settle(after=5).by("reporting", "run_info") == {reporting: 1}
