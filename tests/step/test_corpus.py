"""A slice of ``table.py``, so that library code is checked on every change."""

import pytest

import logwatch
from tests.step import table

check = logwatch.StepChecker(locate=False, cure=False).check


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("equinox_dropout/bf16/0", "clear"),
        ("equinox_dropout/bf16/0/tile_doubled/backward", "found"),
    ],
)
def test_library_code_is_cleared_and_a_fault_in_it_is_found(name, outcome):
    for library in ("optax", "equinox"):
        pytest.importorskip(library)
    run = table.Run.parse(name)
    assert table.judge(run, table.check(run, check))[0] == outcome
