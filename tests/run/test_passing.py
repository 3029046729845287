"""The job and its caller must not be able to tell that logwatch is between them."""

import os
import random
import select
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from tests.run.support import PATIENCE, python, until
from tests.support import EXAMPLE

linux = pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="needs /proc")
#: Names each signal that it gets. logwatch handles signals in order, so USR2 marks the end.
COUNTER = python("""
    import os, signal, sys
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH]
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    print("ready", os.getpid(), os.isatty(1), os.isatty(2), flush=True)
    while (number := signal.sigwait(numbers)) != signal.SIGUSR2:
        size = tuple(os.get_terminal_size(2)) if number == signal.SIGWINCH else ""
        print(f"<{number.name}{size}>", flush=True)
    print("end", flush=True)
    sys.exit(7)
""")


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def collector_of(process):
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            _, parent, _, session, *_ = state(entry.name)
        except OSError:
            continue
        if (int(parent), session) == (process.pid, entry.name):
            return int(entry.name)
    raise AssertionError("no collector")


def test_bytes_input_and_status_pass_unchanged(wrapper):
    data = random.Random(0).randbytes(3 << 20)
    done = wrapper.run(["sh", "-c", r"cat; printf 'a\r\0\377\n\rb' >&2; exit 42"], data=data)
    assert (done.returncode, done.stdout == data, done.stderr) == (42, True, b"a\r\0\xff\n\rb")
    assert wrapper.report["totals"]["comparisons"] == 0
    assert wrapper.left == []


def test_one_destination_keeps_the_order_and_other_descriptors_stay_open(wrapper):
    (wrapper.folder / "job").write_text(
        "for n in $(seq 200); do echo o$n; echo e$n >&2; done; echo third >/dev/fd/$1"
    )
    (wrapper.folder / "job").chmod(0o755)  # and it has no #! line
    with (wrapper.folder / "third").open("w") as third:
        number = third.fileno()
        done = wrapper.run(["./job", number], stderr=subprocess.STDOUT, pass_fds=[number])
    assert done.stdout.decode().split() == [f"{s}{n}" for n in range(1, 201) for s in "oe"]
    assert (wrapper.folder / "third").read_text() == "third\n"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_death_by_signal_is_seen_as_such_after_the_report(wrapper, number):
    done = wrapper.run(["sh", "-c", f'cat "$0" >&2; kill -{number:d} $$', EXAMPLE], "--quick")
    assert done.returncode == -number
    assert wrapper.report["totals"]["comparisons"] == 1


@pytest.mark.parametrize(("name", "status"), [("./absent", 127), (EXAMPLE, 126)])
def test_a_command_that_cannot_start(wrapper, name, status):
    done = wrapper.run([name])
    assert (done.returncode, done.stderr.count(b"\n"), wrapper.left) == (status, 1, [])
    assert str(name).encode() in done.stderr


@linux
def test_a_signal_arrives_once_whether_sent_to_logwatch_or_to_the_group(wrapper):
    process = wrapper.start(COUNTER)
    process.stdout.readline()
    for send, number in [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)]:
        send(process.pid, number)
        assert process.stdout.readline().decode() == f"<{number.name}>\n"
        os.kill(process.pid, signal.SIGUSR1)
        assert process.stdout.readline() == b"<SIGUSR1>\n"
    os.kill(process.pid, signal.SIGUSR2)
    assert (process.stdout.read(), process.wait(PATIENCE)) == (b"end\n", 7)


@linux
def test_a_terminal_with_a_shell_in_it(wrapper):
    master, slave = os.openpty()
    termios.tcsetwinsize(master, (30, 101))
    seen = bytearray()

    def expect(text):
        while text not in seen:
            assert select.select([master], [], [], PATIENCE)[0], seen
            seen.extend(os.read(master, 4096))

    script = 'set -m; "$@"; echo stopped; read answer; fg >/dev/null; echo "status $?"'
    job = ["sh", "-c", r'read word; printf "1\r2 $word\n"; stty size <&2; exec "$@"', "-", *COUNTER]
    # Not by preexec_fn: other tests load jax into this process, which then must not fork.
    take_terminal = (
        "import fcntl, os, sys, termios; "
        "fcntl.ioctl(0, termios.TIOCSCTTY, 0); os.execvp('bash', sys.argv[1:])"
    )
    with subprocess.Popen(
        [sys.executable, "-c", take_terminal, "bash", "-c", script, "-", *wrapper.command(job)],
        **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
        start_new_session=True,
    ):
        try:
            os.write(master, b"typed\n")
            expect(b"1\r2 typed\r\n30 101\r\nready")
            expect(b" True True\r\n")
            pid = int(seen.split(b"ready")[1].split()[0])
            logwatch = int(state(pid)[1])
            os.write(master, b"\x03")
            expect(b"<SIGINT>")
            termios.tcsetwinsize(master, (40, 77))
            expect(b"<SIGWINCH(77, 40)>")
            os.write(master, b"\x1a")
            expect(b"stopped")
            until(lambda: state(pid)[0] == state(logwatch)[0] == "T")
            os.write(master, b"\n")
            os.kill(logwatch, signal.SIGUSR2)
            expect(b"status 7")
        finally:
            os.close(master)
            os.close(slave)
    assert seen.count(b"<SIGINT>") == 1


def test_a_reader_that_leaves_ends_the_job_as_it_would_alone(wrapper):
    process = wrapper.start(["yes"])
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(PATIENCE) == -signal.SIGPIPE
    assert process.stderr.read() == b""


def test_a_daemon_does_not_hold_logwatch_and_keeps_its_output(wrapper):
    process = wrapper.start(["sh", "-c", "exec 3<&0; (read word <&3; echo $word) & echo job"])
    assert process.wait(PATIENCE) == 0
    assert wrapper.report_file.exists()
    assert process.communicate(b"late\n", timeout=PATIENCE) == (b"job\nlate\n", b"")


@linux
@pytest.mark.parametrize("victim", ["logwatch", "collector"])
def test_the_job_goes_on_when_logwatch_is_killed(wrapper, victim):
    job = ["sh", "-c", 'echo ready; read word; seq 300000; cat "$0" >&2; exit 5', EXAMPLE]
    process = wrapper.start(job, "--quick")
    process.stdout.readline()
    os.kill(process.pid if victim == "logwatch" else collector_of(process), signal.SIGKILL)
    out, err = process.communicate(b"\n", timeout=PATIENCE)
    assert out.split() == [b"%d" % n for n in range(1, 300001)]
    assert err.startswith(EXAMPLE.read_bytes())
    if victim == "logwatch":
        assert (wrapper.report["totals"]["comparisons"], wrapper.left) == (1, [])
    else:
        assert process.returncode == 5
        assert b"no report" in err


def test_the_job_runs_when_there_can_be_no_folder(wrapper):
    wrapper.runs.write_text("a file")
    done = wrapper.run(["sh", "-c", "echo $TF_CPP_MIN_LOG_LEVEL; exit 3"])
    assert (done.returncode, done.stdout) == (3, b"0\n")
    assert b"logging settings only" in done.stderr


def test_a_folder_that_is_deleted_under_the_job(wrapper):
    done = wrapper.run(["sh", "-c", 'mv "$0" "$0.gone"; exit 4', wrapper.runs])
    assert done.returncode == 4
    assert "was deleted" in wrapper.notices


@linux
def test_a_full_disk_under_the_output_and_the_report(wrapper):
    with open("/dev/full", "wb") as full:
        done = wrapper.run(["seq", "900000"], "--report", "/dev/full", stdout=full)
    assert done.returncode == 0
    assert b"stdout is lost: no space left" in done.stderr
    assert b"cannot write /dev/full" in done.stderr
    assert b"No mismatch was reported, but that shows nothing" in done.stderr


def test_a_report_to_the_jobs_own_output_erases_none_of_it(wrapper):
    with (wrapper.folder / "out").open("w") as out:
        wrapper.run(["echo", "job"], "--report", "/dev/stdout", stdout=out)
    assert (wrapper.folder / "out").read_text().startswith("job\nNo mismatch")


@linux
def test_a_gate_fails_if_the_collector_dies(wrapper):
    process = wrapper.start(["sh", "-c", "echo ready; read word"], "--fail-on", "bug")
    process.stdout.readline()
    os.kill(collector_of(process), signal.SIGKILL)
    _, err = process.communicate(b"\n", timeout=PATIENCE)
    assert process.returncode == 1
    assert b"--fail-on cannot pass: there is no report" in err
