"""``run`` keeps the job's winners, believes them, and confirms the pins that the job loads."""

import os
from types import SimpleNamespace

import pytest

from logwatch.run import layout
from logwatch.run.dump_cap import DumpCap
from logwatch.xla import flags
from tests.run.support import OLD_NAMES, VERBOSE, fake_jax, python
from tests.support import encode
from tests.synthetic import results as made

#: Prints a log while it compiles, and leaves a prepared dump where XLA was told to.
JOB = """
import jax, shutil, sys
def xla(settings):
    sys.stderr.write(open("job.log").read())
    shutil.copytree("prepared", settings["xla_dump_to"], copy_function=shutil.copy)
    print(sorted(settings))
jax.compile(xla)
"""


def test_the_runs_own_winner_needs_no_other_tie(wrapper, tmp_path):
    (tmp_path / "job.log").write_bytes(encode(made.conv_log()))
    made.conv_dump(tmp_path / "prepared", made.REFERENCE)
    wrapper.run(python(JOB), env=fake_jax(tmp_path / "site", "0.6.0"))
    (kernel,) = wrapper.report["kernels"]
    assert (kernel["at_risk"], kernel["kept"]["believed"]) == ("no", True)


@pytest.mark.parametrize(("rows", "state", "status"), [(32, "took_effect", 0), (16, "stale", 1)])
def test_the_jobs_pins_decide_the_gate(wrapper, tmp_path, rows, state, status):
    (tmp_path / "job.log").write_bytes(encode([VERBOSE]))
    entry = made.old_entry(made.fusion_key(), made.tile(), nanoseconds=0)
    (tmp_path / "pins.txt").write_text(pins := made.old_file(f"# kernel: k1\n{entry}"))
    made.write_dump(tmp_path / "prepared", pins, made.fusion_module(rows=rows))
    env = fake_jax(tmp_path / "site")
    env["XLA_FLAGS"] = "--xla_gpu_load_autotune_results_from=pins.txt"
    done = wrapper.run(python(JOB), "--fail-on", "risk", env=env)
    assert ([pin["state"] for pin in wrapper.report["pins"]], done.returncode) == ([state], status)


@pytest.mark.parametrize(("version", "asked"), [("0.10.2", False), ("0.12.1", True)])
def test_a_jax_whose_dump_lacks_the_winners_is_asked_for_them(wrapper, tmp_path, version, asked):
    env = fake_jax(tmp_path / "site", version, [*OLD_NAMES, *flags.WRITE_RESULTS])
    done = wrapper.run(python("import jax; print(jax.compile())"), env=env)
    assert (layout.RESULTS in done.stdout.decode()) == asked


def test_the_newest_results_are_the_last_of_a_dump_to_go(tmp_path):
    folder = made.conv_dump(tmp_path / layout.HLO, made.REFERENCE)
    (newest := folder / "module_0002.jit_g.autotune_results.pbtxt").write_text("version: 3")
    DumpCap(SimpleNamespace(path=tmp_path, processes=lambda: [tmp_path]), 4096).sweep()
    assert sorted(os.listdir(folder)) == [layout.INCOMPLETE, newest.name]
