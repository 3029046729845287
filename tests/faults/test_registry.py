"""One entry in the registry serves explain, replay and verify alike."""

import pkgutil
import subprocess
import sys

import numpy as np
import pytest

import logwatch
from logwatch.faults import registry
from logwatch.model.replay import ReplayReport
from logwatch.report.text import lay_out_text
from logwatch.report.view.replay import replay_view
from tests.faults.first_tile_twice import FIRST_TILE_TWICE
from tests.replay.conftest import _workers, fake_gpu  # noqa: F401
from tests.replay.support import matmul
from tests.replay.test_faults import replayed
from tests.synthetic.matmuls import failures, log_of, operands

NAME, ADVICE = FIRST_TILE_TWICE.name, FIRST_TILE_TWICE.advice


@pytest.fixture(params=[True, False], ids=["registered", "unknown"])
def is_registered(request, monkeypatch):
    """Without the entry, each command finds the same bug, but neither its name nor its advice."""
    if request.param:
        monkeypatch.setitem(registry.FAULTS, NAME, FIRST_TILE_TWICE)
    return request.param


def faulty(a, b):
    return a @ b + a[..., :32] @ b[..., :32, :]


def flowed(text):
    return " ".join(text.split())


@pytest.mark.usefixtures("no_search")
@pytest.mark.parametrize("side", ["candidate", "reference"])
def test_explain_names_a_new_fault(is_registered, side, explain_log, tmp_path):
    a, b = operands(32, 72, 48)
    outputs = (faulty(a, b), a @ b) if side == "candidate" else (a @ b, faulty(a, b))
    (tmp_path / "fusion.hlo").write_text(matmul(k=72))
    (kernel,) = explain_log(log_of(failures(*outputs)), dump=tmp_path / "fusion.hlo").kernels
    verdict = kernel.verdict
    assert (verdict.kind, verdict.evidence) == ("bug", "hlo")
    if is_registered:
        assert (verdict.wrong_side, verdict.fault, kernel.next_steps[0]) == (side, NAME, ADVICE)
        assert f"The {side} counted the first tile of K twice" in verdict.reason
    else:
        assert (verdict.fault, ADVICE in kernel.next_steps) == (None, False)


def test_replay_names_a_new_fault(is_registered, fake_gpu):  # noqa: F811
    fake_gpu.faults["triton"] = "first_tile_twice"
    replay = replayed(matmul(k=128))
    found = replay.conclusion
    assert (found.kind, found.wrong_side) == ("bug", "candidate")
    assert found.fault == (NAME if is_registered else None)
    report = ReplayReport(schema=1, logwatch="0", replays=[replay], notices=[])
    assert (ADVICE in flowed(lay_out_text(replay_view(report)))) == is_registered


def test_verify_names_a_new_fault(is_registered):
    def make_inputs(seed):
        random = np.random.default_rng(seed)
        return tuple(random.standard_normal(s).astype(np.float32) for s in ((16, 96), (96, 24)))

    result = logwatch.verify(faulty, np.matmul, make_inputs, seeds=3)
    assert (result.verdict.kind, result.verdict.wrong_side) == ("bug", "candidate")
    assert result.verdict.fault == (NAME if is_registered else None)
    assert (ADVICE in flowed(str(result))) == is_registered


def test_every_simulation_exists():
    for simulation in registry.simulations():
        for name in filter(None, (simulation.function, simulation.precheck)):
            assert callable(pkgutil.resolve_name(name))


def test_a_name_is_registered_once():
    with pytest.raises(ValueError, match="registered twice"):
        registry.register(registry.Fault("bias_missing", "bug", "did something else"))


def test_names_and_advice_need_no_numpy():
    code = "import sys, logwatch.faults.registry; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
