"""The table of docs/accuracy.md, as far as NumPy alone goes. The rest is in frameworks.py."""

import pytest

from logwatch.model.verification import GATES
from tests.support import ROOT
from tests.verification import table, zoo

PAGE = (ROOT / "docs" / "accuracy.md").read_text()
#: These take PyTorch or JAX.
ELSEWHERE = {"CMP-02", "RES-01"}


@pytest.mark.parametrize("kernel", zoo.numpy_kernels(), ids=lambda kernel: kernel.what)
def test_a_kernel_is_judged_as_the_page_says(kernel):
    table.check(kernel, PAGE)


def test_the_table_is_large_enough_and_reaches_every_gate():
    gates = [kernel.gate for kernel in zoo.numpy_kernels()]
    assert set(gates) - {None} == set(GATES) - ELSEWHERE
    assert len(gates) - gates.count(None) >= 24
    assert gates.count(None) >= 12
