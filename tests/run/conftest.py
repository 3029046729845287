import pytest

from tests.run.support import Wrapper, fake_jax


@pytest.fixture
def wrapper(tmp_path):
    made = Wrapper(tmp_path)
    yield made
    made.close()


@pytest.fixture
def jax(tmp_path):
    return fake_jax(tmp_path / "site")
