"""Real frameworks, each in a process of its own."""

import pytest

from tests.verification.support import need, python


@pytest.mark.parametrize("check", ["torch_and_jax", "mlx", "tvm"])
def test_with(check):
    need(*check.split("_and_"))
    assert python("-m", "tests.verification.frameworks", check) == "checked\n"
