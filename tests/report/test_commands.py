"""Writing a report to a file, from `explain` and from `run`."""

import json
import subprocess
import sys

import pytest

from tests.report.support import EXAMPLE_HLO, many_kernels, written
from tests.support import EXAMPLE, cli

LAST_SAMPLE = "Difference at 38: 8.77498, expected 7.75621"


def test_the_suffix_chooses_the_form_unless_it_is_given(tmp_path):
    page = tmp_path / "new" / "r.HTML"
    result = cli("explain", EXAMPLE, "--quick", "-o", page, "--fail-on", "bug")
    assert (result.returncode, result.stdout) == (1, "")
    why = "1 kernel with the verdict bug (k6431bb5fe5)"
    assert result.stderr == f"logwatch: --fail-on bug is met: {why}\n"
    assert page.read_text().startswith("<!DOCTYPE html>")
    cli("explain", EXAMPLE, "--quick", "-o", page, "--format", "json")
    assert json.loads(page.read_text())["totals"]["samples"] == 10


@pytest.mark.parametrize(
    ("target", "cause"),
    [("job.log", "among the inputs"), (".", "cannot write"), ("job.log/r.html", "cannot write")],
)
def test_a_wrong_output_is_refused_and_no_log_is_lost(tmp_path, target, cause):
    (tmp_path / "job.log").write_bytes(EXAMPLE.read_bytes())
    result = cli("explain", ".", "--quick", "-o", target, cwd=tmp_path)
    assert (result.returncode, cause in result.stderr) == (2, True)
    assert (tmp_path / "job.log").read_bytes() == EXAMPLE.read_bytes()


def test_run_quotes_the_jobs_output_with_its_own_line_numbers(tmp_path):
    job = f"seq 70000 >&2; cat '{EXAMPLE}' >&2; exit 3"
    result = cli("run", "--quick", "--report", "r.html", "--", "sh", "-c", job, cwd=tmp_path)
    page = (tmp_path / "r.html").read_text()
    assert (result.returncode, "stderr:70001" in page) == (3, True)
    assert LAST_SAMPLE in page.partition('<span data-line="70010">')[2].partition("\n")[0]


def test_run_takes_the_options_that_its_report_and_explain_name(tmp_path):
    log = written(tmp_path / "job.log", many_kernels(8))
    result = cli("run", "--quick", "--all", "-o", "r.txt", "--", "cat", log, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert (tmp_path / "r.txt").read_text().count("   Verdict ") == 8


def test_replay_writes_to_a_file_as_explain_does(tmp_path):
    pytest.importorskip("jax")
    result = cli("replay", EXAMPLE_HLO, "--device", "cpu", "-o", "new/r.json", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "")
    assert len(json.loads((tmp_path / "new" / "r.json").read_text())["replays"]) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["replay", "a.hlo", "-o", "r.html"], "explain --replay"),
        (["replay", "a.hlo", "-o", "a.hlo"], "among the inputs"),
        (["run", "-o", "-", "--", "touch", "ran"], "/dev/stdout"),
    ],
)
def test_other_commands_refuse_a_wrong_output_before_they_start(tmp_path, arguments, cause):
    (tmp_path / "a.hlo").write_bytes(EXAMPLE_HLO.read_bytes())
    result = cli(*arguments, cwd=tmp_path)
    assert (result.returncode, cause in result.stderr) == (2, True)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [EXAMPLE_HLO.read_bytes()]


def test_a_silent_run_is_not_told_to_use_run():
    result = cli("run", "--format", "markdown", "--redact", "--", "true")
    assert result.stderr.startswith("## No mismatch was reported, but that shows nothing")
    assert "No process was seen to import jax" in result.stderr
    assert "TF_CPP" not in result.stderr


def test_text_needs_none_of_this():
    command = [sys.executable, "-X", "importtime", "-m", "logwatch", "explain", "--quick", EXAMPLE]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "logwatch.report.text" in imported
    heavy = ("jinja2", "numpy", "logwatch.report.markdown", "logwatch.report.redact")
    assert not any(name in imported for name in heavy)
