import pickle
import signal
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import logwatch
from logwatch.judge.recover.stage import RecoveryStage
from logwatch.judge.stages import StageResult
from logwatch.monitor.judging.worker import JudgeProcess
from tests.support import SHARED

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def shared() -> Path:
    """The folder of public logs and known cases, which is not part of the project."""
    if not SHARED.is_dir():
        pytest.skip("the public logs in ../shared are not here")
    return SHARED


@pytest.fixture
def no_search(monkeypatch):
    """The search for matmuls has tests of its own, and takes seconds where it finds nothing."""
    monkeypatch.setattr(RecoveryStage, "run", lambda self, kernels: StageResult(kernels, []))


@pytest.fixture
def explain_log(tmp_path):
    """Write text, bytes or a list of lines to a file, and explain it."""

    def run(content, name="job.log", **options):
        if isinstance(content, list):
            content = "".join(f"{line}\n" for line in content)
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return logwatch.explain(path, **options)

    return run


@pytest.fixture
def judge_in_process(monkeypatch):
    """Slow judging in a thread, without the start and the low priority of its own process."""

    def run(worker, request):
        worker._result = pickle.loads(request).run()

    monkeypatch.setattr(JudgeProcess, "_run", run)


def pytest_collection_modifyitems(config, items):
    """Start the long files first, so that no worker is left alone with one at the end."""
    if hasattr(config, "workerinput"):  # only under xdist
        sizes = Counter(item.path for item in items)
        long_files = {item.path for item in items if item.get_closest_marker("long_file")}
        items.sort(key=lambda item: (item.path not in long_files, -sizes[item.path], item.path))


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="Rewrite tests/golden/expected.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Where the public logs are present, a test of them that skips has lost sight of them."""
    report = yield
    if report.skipped and SHARED.is_dir() and not item.get_closest_marker("gpu"):
        reason = str(report.longrepr)
        if "shared" in item.fixturenames or "empty parameter set" in reason:
            report.outcome = "failed"
            report.longrepr = f"{SHARED} is here, so this may not skip: {reason}"
    return report
