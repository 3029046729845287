"""What only a real GPU can show. LOGWATCH_GPU_PYTHON names a Python with jax[cuda12]."""

import os
import shutil
import sys

import pytest

from logwatch.replay.options import ReplayOptions, UnavailableError
from logwatch.replay.replayer import Replayer
from tests.replay.support import fusion, matmul

pytestmark = pytest.mark.gpu
TILE = "block_m: 32 block_n: 64 block_k: 32 split_k: 1 num_stages: 2 num_warps: 4 num_ctas: 1"


@pytest.fixture(scope="module")
def replayed():
    if not shutil.which("nvidia-smi"):
        pytest.skip("there is no NVIDIA GPU")
    with Replayer(ReplayOptions(os.environ.get("LOGWATCH_GPU_PYTHON", sys.executable))) as replayer:

        def run(text, tile=None):
            try:
                return replayer.replay(fusion(text), tile)
            except UnavailableError as error:
                pytest.skip(str(error))

        yield run


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
def test_both_sides_of_a_plain_matmul_are_right(replayed, dtype):
    replay = replayed(matmul(256, 1024, 512, dtype))
    assert (replay.error, replay.platform, replay.mismatches) == (None, "gpu", 0)
    assert [side.backend for side in replay.sides] == ["triton", "cublas"]
    assert replay.conclusion.kind in (None, "rounding")
    assert replay.conclusion.fallback_slowdown > 0


def test_a_tile_is_forced(replayed):
    assert replayed(matmul(256, 1024, 512, "bf16"), TILE).candidate.tile == TILE


def test_the_highest_precision_avoids_tf32(replayed):
    replay = replayed(matmul(256, 1024, 512, more=", operand_precision={highest,highest}"))
    assert all(side.accuracy[1].effective_bits > 16 for side in replay.sides)
