"""``run --fix``, with a synthetic jax that leaves the example's files where XLA would."""

import pytest

from logwatch.xla.results.reader import read_results
from tests.fix.support import EXAMPLE_DUMP
from tests.run.support import fake_jax, python

JOB = """
import jax, pathlib, shutil, sys
def xla(settings):
    shutil.copytree({dump!r}, settings["xla_dump_to"], dirs_exist_ok=True,
                    ignore=shutil.ignore_patterns("autotune.txt", {lost!r}))
    log = pathlib.Path(settings["xla_gpu_dump_autotune_logs_to"])
    log.write_text(pathlib.Path({dump!r}, "autotune.txt").read_text())
    sys.stderr.write(pathlib.Path({dump!r}, "../train.log").read_text())
jax.compile(xla)
sys.exit({status})
"""


def run(wrapper, status=0, lost="nothing"):
    job = python(JOB.format(dump=str(EXAMPLE_DUMP), lost=lost, status=status))
    return wrapper.run(job, "--fix", "pins.txt", env=fake_jax(wrapper.folder / "jax", "0.5.1"))


@pytest.mark.parametrize("status", [0, 7])
def test_the_pin_outlives_the_runs_folder(wrapper, status):
    done, pins = run(wrapper, status), wrapper.folder / "pins.txt"
    assert done.returncode == status, done.stderr.decode()
    assert [one.backend for one in read_results(str(pins)).results] == ["Triton"]
    assert f'--xla_gpu_load_autotune_results_from={pins}"'.encode() in done.stderr
    assert wrapper.report["kernels"][0]["next_steps"][0].startswith("Load the pin")


def test_a_kernel_that_stays_at_risk_fails_the_run(wrapper):
    done = run(wrapper, lost="*.pbtxt")
    assert (done.returncode, b"Not fixed: 1 kernel at risk" in done.stderr) == (1, True)
    assert not (wrapper.folder / "pins.txt").exists()


@pytest.mark.parametrize("options", [["--fix", "pins.pb"], ["--fix", "pins.txt", "--quick"]])
def test_a_wrong_call_does_not_start_the_job(wrapper, options):
    assert wrapper.run(["touch", "started"], *options).returncode == 2
    assert not (wrapper.folder / "started").exists()
