"""Real releases of jax on the CPU: this one, or those whose Pythons are in JAX_PYTHONS."""

import json
import os
import sys

import pytest

from logwatch.xla import flags

pytestmark = pytest.mark.parametrize(
    "python", [*map(os.path.abspath, os.environ.get("JAX_PYTHONS", "").split())] or [sys.executable]
)
CPU = {"JAX_PLATFORMS": "cpu"}
JOB = """
import os, sys, jax, jaxlib.version
os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=4")
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
result = float(jax.jit(lambda: (jax.numpy.ones((8, 8)) @ jax.numpy.ones((8, 8))).sum())())
keys = sorted(name for name in os.listdir(sys.argv[1]) if name.startswith("jit"))
seen = [os.environ["XLA_FLAGS"], keys, sorted(sys.modules)]
import json; print(json.dumps([result, jax.device_count(), jaxlib.version.__version__, *seen]))
"""
#: Has logwatch take the CPU for a GPU, so that XLA is given the autotuner's options too.
AS_GPU = """
import os, resource, shutil, sys, jax, numpy
from jax._src import compiler
recorder = compiler.compile_or_get_cached.__closure__
recorder = next(cell.cell_contents for cell in recorder if hasattr(cell.cell_contents, "__self__"))
recorder.__func__.__globals__["_GPUS"] += ("cpu",)
def step(size):
    print(float(jax.jit(lambda x: (x @ x).sum())(numpy.ones((size, size)))), flush=True)
"""


def test_the_job_is_unchanged_has_a_dump_and_a_cache_hit_is_told(wrapper, python):
    job = ["sh", "-c", '"$@"', "-", python, "-c", JOB, "cache"]
    alone = json.loads(wrapper.alone(job, CPU).stdout)
    (wrapper.folder / "cache").rename(wrapper.folder / "made alone")
    done = wrapper.run(job, "--keep", "--dir", wrapper.folder / "a b", env=CPU)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == alone
    assert alone[:2] == [512, 4]
    assert list(wrapper.folder.glob("a b/*/ranks/*/hlo/*before_optimizations.txt"))
    assert wrapper.report["inputs"][0]["environment"]["jaxlib"] == alone[2]
    assert wrapper.checked == "unknown"
    assert "ran on cpu only" in wrapper.notices
    assert "was hit" not in wrapper.notices

    assert wrapper.run(job, env=CPU).returncode == 0
    assert "cache was hit" in wrapper.notices
    assert wrapper.left == []


def test_xla_knows_every_option(wrapper, python):
    done = wrapper.run([python, "-c", AS_GPU + "step(2)"], env=CPU)
    assert (done.returncode, done.stdout) == (0, b"8.0\n"), done.stderr
    assert "cpu only" not in wrapper.notices
    assert not any(name in wrapper.notices for name in flags.WANTED)
    assert wrapper.gaps == ""


@pytest.mark.parametrize(
    ("mishap", "gap"),
    [
        ("shutil.rmtree(os.environ['LOGWATCH_RUN_FOLDER'])", "was deleted"),
        # Every write to a file fails from here on, as on a full disk.
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))", "could not write"),
    ],
)
def test_a_compilation_survives_the_folder_and_the_disk(wrapper, python, mishap, gap):
    done = wrapper.run([python, "-c", f"{AS_GPU}step(2)\n{mishap}\nstep(3)"], env=CPU)
    assert (done.returncode, done.stdout) == (0, b"8.0\n27.0\n"), done.stderr
    assert b"Could not" not in done.stderr.replace(b"Could not find cuda", b"")
    assert gap in wrapper.gaps
    assert wrapper.left == []
