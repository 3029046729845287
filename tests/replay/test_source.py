"""The generated code and the true values agree with the evaluator, and with each other."""

import numpy as np
import pytest

from logwatch.checks.errors import beyond
from logwatch.checks.generated import INPUT_SETS
from logwatch.replay import oracle
from logwatch.replay.fusion import PreparedFusion
from logwatch.replay.fusion_index import find_fusions
from logwatch.replay.options import ReplayError
from logwatch.replay.reproducer import script_of
from logwatch.replay.sides import tile_of
from logwatch.xla.hlo.evaluator import Evaluator
from tests.replay.support import NAME, fusion, matmul
from tests.synthetic.autotune_logs import FORMS, entry
from tests.synthetic.hlo_modules import RandomProgram

NONE = np.zeros(0, np.int64)


class AroundADot(RandomProgram):
    STEPS = tuple(step for step in RandomProgram.STEPS if step != "convolution")

    def __init__(self, seed):
        super().__init__(seed, steps=3)
        self.root = self._dot(self.root)
        self.root = getattr(self, f"_{self.STEPS[seed % len(self.STEPS)]}")(self.root)


def check(prepared, worker, input_sets):
    worker.compile(prepared.source, {})
    for inputs in [prepared.autotuner_inputs(), *map(prepared.spec.generate, input_sets)]:
        expected = prepared.oracle(inputs, NONE)
        output = worker.run(prepared.buffers(inputs))[expected.positions]
        assert not beyond(output, expected.values, expected.bound).any()


@pytest.mark.parametrize("seed", range(2 * len(AroundADot.STEPS)))
def test_a_generated_fusion_stays_within_its_bounds(fake_gpu, seed, monkeypatch):
    operation = fusion(AroundADot(seed).fusion_text())
    prepared = PreparedFusion(operation)
    check(prepared, fake_gpu.worker("triton"), INPUT_SETS)
    whole = prepared.oracle(prepared.autotuner_inputs(), NONE)
    known = Evaluator(prepared.root).output(whole.positions)
    assert not beyond(known, whole.values, whole.bound).any()
    assert np.isfinite(whole.bound).any()
    monkeypatch.setattr(oracle, "MAX_WHOLE", 0)
    by_terms = PreparedFusion(operation).oracle(prepared.autotuner_inputs(), NONE)
    np.testing.assert_allclose(by_terms.values, whole.values, rtol=1e-9, atol=1e-12)


def test_every_fusion_in_the_real_dumps_runs(fake_gpu, shared):
    counts = {}
    for folder in sorted((shared / "cases" / "dumps").glob("[!c]*")):
        found, notices = find_fusions([str(folder)], None)
        counts[folder.name] = len(found)
        assert not notices
        for one in found:
            check(PreparedFusion(*one), fake_gpu.worker("triton"), ())
    assert (counts["autoencoder-jax-0.10.2"], counts["attention-jax-0.5.1"]) == (5, 2)


def test_no_text_of_the_hlo_reaches_the_code():
    metadata = ', metadata={op_name="x\\"); import secret #" source_file="/secret" source_line=1}'
    text = matmul(more=metadata, name="secret.1").replace("%p0", "%secret")
    tile = tile_of('triton { block_m: 16 block_n: 32 block_k: 64 note: "secret" }')
    assert tile == "block_m: 16 block_n: 32 block_k: 64"
    assert "secret" not in script_of(PreparedFusion(fusion(text), tile))
    for attribute in (", algorithm=secret()", ", operand_precision={secret,default}"):
        with pytest.raises(ReplayError, match="a dot whose attributes are not known"):
            PreparedFusion(fusion(matmul(more=attribute)))


@pytest.mark.parametrize(
    ("attribute", "code"),
    [
        (", operand_precision={highest,default}", "Precision.HIGHEST, lax.Precision.DEFAULT"),
        (", algorithm=dot_bf16_bf16_f32_x3", "DotAlgorithmPreset.BF16_BF16_F32_X3"),
    ],
)
def test_the_precision_is_kept(attribute, code):
    assert code in PreparedFusion(fusion(matmul(more=attribute))).source


@pytest.mark.parametrize("form", FORMS)
def test_the_fastest_failing_tile_comes_from_an_autotune_log(tmp_path, form):
    (tmp_path / "a.hlo").write_text(matmul(64, 32, 128, "bf16"))
    (tmp_path / "b.hlo").write_text(matmul(64, 48, 128, "bf16", name="other"))
    (tmp_path / "autotune.txt").write_text(entry(form))
    found, notices = find_fusions([str(tmp_path)], None)
    # The newest form gives no time for a configuration that failed.
    rows = 32 if form == "profiles" else 64
    tile = f"block_m: {rows} block_n: 64 block_k: 32 split_k: 1 num_warps: 4"
    assert {one.operation.name: one.tile for one in found} == {NAME: tile, "other": None}
    assert not notices
