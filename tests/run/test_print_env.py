"""``--print-env``: the settings for a job that logwatch does not start."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from logwatch.run import known_flags, print_env
from logwatch.xla import flags
from logwatch.xla.autotuners import VERBOSE_ENVIRONMENT
from tests.run.support import LOGWATCH, OLD_NAMES


@pytest.mark.parametrize(
    ("extra", "text", "known"),
    [
        ("jax_cuda12_pjrt-0.10.2.dist-info", "", OLD_NAMES),
        ("jax_cuda12_pjrt-0.4.20.dist-info", "", []),
        ("tensorflow-2.15.0.dist-info", "", list(flags.ANCIENT)),
        ("jaxlib/xla_client.py", "def CompileOptions(): raise SystemExit", []),
        ("jaxlib/xla_client.py", "import os; os.abort()", []),
        ("jaxlib/version.py", "raise ImportError", []),
    ],
)
def test_the_probe_holds_back_when_in_doubt(jax, tmp_path, monkeypatch, extra, text, known):
    monkeypatch.setenv("PYTHONPATH", jax["PYTHONPATH"])
    (tmp_path / "site" / extra).write_text(text)
    answer = known_flags.ask(sys.executable)
    assert list(answer.known) == known
    assert bool(answer.doubt) == (known != OLD_NAMES)


def test_print_env(wrapper, jax):
    environment = wrapper.environment(jax | {"XLA_FLAGS": "--xla_own='$x y'"})
    command = [*LOGWATCH, "--print-env", "--dir", "/a b", "--", sys.executable, "train.py"]
    spec = subprocess.run(command, env=environment, capture_output=True, text=True).stdout
    script = f'SLURM_PROCID=5\n{spec}echo "$XLA_FLAGS"; echo $TF_CPP_VMODULE'
    said = subprocess.check_output(["sh", "-c", script], env={}, text=True).splitlines()
    seen = flags.parsed(said[0])
    assert list(seen) == ["xla_own", *OLD_NAMES]
    assert (seen["xla_own"], seen[flags.DUMP]) == ("$x y", "/a b/xla-dump-5")
    assert said[1] == VERBOSE_ENVIRONMENT["TF_CPP_VMODULE"]


def test_for_kubernetes_without_jax_and_with_a_file_of_flags():
    answer = known_flags.FlagSupport("0.10.2", OLD_NAMES)
    variables = print_env.settings(answer, {}, "/data")
    entries = yaml.safe_load(print_env.as_kubernetes(variables))["env"]
    spec = {entry["name"]: entry["value"] for entry in entries}
    assert spec == json.loads(print_env.as_json(variables))
    assert flags.parsed(spec["XLA_FLAGS"])[flags.DUMP] == "/data/xla-dump"
    assert print_env.settings(known_flags.ask("/absent/python"), {}, "/data") == VERBOSE_ENVIRONMENT
    assert print_env.settings(answer, {"XLA_FLAGS": "/etc/f"}, "/data")["XLA_FLAGS"] == "/etc/f"


def test_it_falls_back_on_logwatchs_own_python(wrapper, jax, tmp_path):
    (tmp_path / "python").write_text("#!/bin/sh\nexit 1")
    (tmp_path / "python").chmod(0o755)
    path = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    command = [*LOGWATCH, "--print-env", "--format", "json"]
    done = subprocess.run(command, env=wrapper.environment(jax | path), capture_output=True)
    assert list(flags.parsed(json.loads(done.stdout)["XLA_FLAGS"])) == OLD_NAMES
    assert sys.executable in done.stderr.decode()
