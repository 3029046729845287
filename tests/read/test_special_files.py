"""Pipes, sockets and devices never make ``explain`` wait, unless they are asked for."""

import os
import socket
import threading

import pytest

import logwatch
from logwatch.read import sources
from tests.support import EXAMPLE


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path has to be short
    (tmp_path / "a.log").write_bytes(EXAMPLE.read_bytes())
    os.mkfifo("pipe.log")
    os.symlink("pipe.log", "link.log")
    os.symlink("/dev/zero", "device.log")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket.log")
        yield tmp_path


@pytest.mark.parametrize("pattern", ["*.log", "**", "."])
def test_a_glob_or_folder_passes_over_them(folder, pattern):
    report = logwatch.explain(pattern, quick=True)
    assert [os.path.basename(entry.file) for entry in report.inputs] == ["a.log"]
    assert (report.totals.comparisons, report.failed_inputs) == (1, [])


@pytest.mark.parametrize("dump", ["*", ".", "pipe.log"])
def test_a_dump_does_not_wait_for_them(folder, no_search, dump):
    assert logwatch.explain("a.log", dump=dump).totals.comparisons == 1


@pytest.mark.parametrize(("names", "count"), [(["pipe.log"], 1), (["a.log", "pipe.log"], 2)])
def test_a_pipe_that_is_named_is_read(folder, monkeypatch, names, count):
    monkeypatch.setattr(sources, "WRITER_SECONDS", 600)
    writer = threading.Thread(target=(folder / "pipe.log").write_bytes, args=[EXAMPLE.read_bytes()])
    writer.start()
    assert logwatch.explain(names, quick=True).totals.comparisons == count
    writer.join()


def test_a_pipe_that_the_shell_named_is_reported_if_nothing_writes_to_it(folder, monkeypatch):
    monkeypatch.setattr(sources, "WRITER_SECONDS", 0)
    report = logwatch.explain(["a.log", "pipe.log", "socket.log"], quick=True)
    assert report.totals.comparisons == 1
    assert [entry.file for entry in report.failed_inputs] == ["pipe.log", "socket.log"]
    assert "nothing writes" in report.failed_inputs[0].error


def test_a_writer_that_is_there_may_take_its_time(folder, monkeypatch):
    monkeypatch.setattr(sources, "WRITER_SECONDS", 0)
    writer = os.open("pipe.log", os.O_RDWR)
    set_blocking = os.set_blocking

    def write_once_the_wait_is_over(descriptor, blocking):
        set_blocking(descriptor, blocking)
        os.write(writer, EXAMPLE.read_bytes())
        os.close(writer)

    monkeypatch.setattr(os, "set_blocking", write_once_the_wait_is_over)
    assert logwatch.explain(["a.log", "pipe.log"], quick=True).totals.comparisons == 2
