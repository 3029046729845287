from functools import partial

import pytest

from logwatch.replay import replayer
from tests.replay.support import Posing, Stage


@pytest.fixture(scope="package")
def _workers():
    stage = Stage()
    yield stage
    stage.close()


@pytest.fixture
def stage(_workers, monkeypatch):
    """Sessions in this process get the CPU workers that pose as a GPU."""
    _workers.reset()
    monkeypatch.setattr(replayer, "WorkerProcess", partial(Posing, _workers))
    return _workers
