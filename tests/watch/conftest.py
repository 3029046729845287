import os
import pickle

import pytest

from logwatch.monitor.worker import Worker
from tests.watch.support import Rig


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    rig.kill()


@pytest.fixture
def judge_in_process(monkeypatch):
    """Slow judging in a thread, without the start and the low priority of its own process."""

    def run(worker, request):
        worker._result = pickle.loads(request).run()

    monkeypatch.setattr(Worker, "_run", run)


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("LOGWATCH_", "SLURM_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
