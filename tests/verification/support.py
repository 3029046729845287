"""What the tests of ``verify`` share."""

import importlib.util
import os
import subprocess
import sys

import pytest

import logwatch
from tests.support import ROOT


def need(*frameworks):
    """Skip without a framework. CI installs them all, so there a skip would hide a lost check."""
    if missing := [name for name in frameworks if not importlib.util.find_spec(name)]:
        reason = f"needs {', '.join(missing)}: scripts/setup dev,frameworks"
        if os.environ.get("REQUIRE_FRAMEWORK_TESTS"):
            pytest.fail(f"REQUIRE_FRAMEWORK_TESTS is set, so no skip will do. It {reason}")
        pytest.skip(reason)


def python(*arguments):
    """Run Python apart, so that no framework's threads or settings stay in the test process."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {"OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def verify(*arguments, **options):
    return logwatch.verify(*arguments, **{"seeds": 8} | options)


def failed(result):
    return [gate.id for gate in result.failed_gates]


def verdict(result):
    return result.verdict.kind, result.verdict.wrong_side, result.verdict.fault
