from functools import partial

import pytest

from logwatch.replay import replayer
from tests.replay.support import FakeGpuWorker, SharedWorkers


@pytest.fixture(scope="session")
def _workers():
    """Each takes seconds to import jax, and xdist mixes these test files with others."""
    workers = SharedWorkers()
    yield workers
    workers.close()


@pytest.fixture
def fake_gpu(_workers, monkeypatch):
    """Replays in this process get the CPU workers that pose as a GPU."""
    _workers.reset()
    monkeypatch.setattr(replayer, "WorkerProcess", partial(FakeGpuWorker, _workers))
    return _workers
