"""The three-argument call works with whatever form the functions naturally have."""

import json
import random
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import logwatch
from tests.verification.support import failed, python, verdict, verify
from tests.verification.zoo import F32, matrices, relu, row_sum, rows


def annotated(source: np.random.Generator):
    return source.standard_normal((4, 6)), source.standard_normal((6, 3))


def seeded(seed):
    return annotated(np.random.default_rng(seed))


MAKERS = {
    "seed": seeded,
    "rng": lambda rng: annotated(rng),
    "annotation": annotated,
    "a generator under any name": lambda r: annotated(r),
    "random state": lambda rs: (rs.randn(4, 6), rs.randn(6, 3)),
    "nothing": lambda: [np.random.randn(4, 6), np.random.randn(6, 3)],
    "keyword only": lambda *, seed: seeded(seed),
    "dict by name": lambda seed: dict(zip("ba", seeded(seed)[::-1], strict=True)),
    "dict of other names": lambda seed: dict(zip("xy", seeded(seed), strict=True)),
    "size and type": lambda rng, n, dtype: [rng.random(s).astype(dtype) for s in ((4, n), (n, 3))],
    "bf16": lambda seed: [one.astype(ml_dtypes.bfloat16) for one in seeded(seed)],
}


@pytest.mark.parametrize("maker", MAKERS.values(), ids=MAKERS)
def test_forms_of_make_inputs(maker):
    right = verify(lambda a, b: (b.T @ a.T).T, lambda a, b: a @ b, maker)
    assert right.passed, right
    assert (right.search.seeds, right.notes) == (8, [])
    wrong = verify(lambda a, b: a[:, :-1] @ b[:-1], lambda a, b: a @ b, maker)
    assert verdict(wrong) == ("bug", "candidate", "k_tail_dropped")


def test_all_twelve_gates_are_reported_with_a_reason():
    result = verify(relu, relu, rows)
    assert " ".join(result.gates) == (
        "CMP-01 CMP-02 CMP-03 ORD-01 ORD-02 ORD-03 PRC-01 PRC-02 EXC-01 EXC-02 RES-01 RES-02"
    )
    assert all(gate.reason.endswith(".") for gate in result.gates.values())
    assert result.gates["ORD-01"].status == "not_applicable"
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["schema"] == 1


def test_several_outputs_are_each_held_to_their_own_scale():
    def moments(x, slip=1.0):
        return {"large": 1e6 * x.sum(-1), "small": (slip * 1e-6 * x.max(-1), float(x.min()))}

    assert verify(moments, moments, rows).passed
    result = verify(lambda x: moments(x, 1.01), moments, rows)
    assert result.gates["CMP-01"].worst.output == 1


def test_integers_masks_and_plain_arguments_are_never_changed():
    def make(rng):
        mask = (rng.random((6, 8)) < 0.5).astype(F32)
        return rng.standard_normal((20, 8)).astype(F32), rng.integers(0, 20, 6), mask, 3, "sum"

    seen = []

    def candidate(table, at, mask, times, mode):
        seen.append((at.dtype, set(at) <= set(range(20)), set(mask.flat), times, mode))
        return np.where(mask > 0, table[at] * times, 0)

    result = verify(candidate, lambda table, at, mask, times, _: table[at] * mask * times, make)
    assert result.passed, result
    assert all(one == (np.int64, True, {0, 1}, 3, "sum") for one in seen)


def test_whole_numbers_must_be_equal():
    def make(rng):
        return rng.integers(0, 100_000, (4, 50))

    assert verify(lambda x: x[:, ::-1].sum(1), lambda x: x.sum(1), make).passed
    assert verdict(verify(lambda x: x.sum(1) | 1, lambda x: x.sum(1), make))[0] == "bug"


def positive(rng):
    return rng.uniform(0.1, 2, 64).astype(F32)


def definite(rng):
    root = rng.standard_normal((6, 12))
    return (root @ root.T).astype(F32)


def strict_log(x):
    if not (x > 0).all():
        raise ValueError("outside the domain")
    return np.log(x)


@pytest.mark.parametrize(
    ("candidate", "reference", "make"),
    [
        (lambda x: np.log2(x) * F32(np.log(2)), np.log, positive),
        (lambda x: x**0.5, np.sqrt, positive),
        (strict_log, np.log, positive),
        (np.log, strict_log, positive),
        (lambda a: 2 * np.log(np.linalg.cholesky(a).diagonal()).sum(),
         lambda a: np.linalg.slogdet(a)[1], definite),
        (lambda x: np.fft.fft(x)[:, :65], np.fft.rfft, lambda rng: rows(rng)),
        (lambda x: np.sqrt((x * x).sum(-1)), lambda x: np.linalg.norm(x.astype(float), axis=-1),
         rows),
        (lambda x: x.shape[1] - 1 - x[:, ::-1].argmax(1), lambda x: x.argmax(1), rows),
    ],
    ids=["log", "sqrt", "strict", "strict reference", "cholesky", "fft", "norm", "argmax"],
)  # fmt: skip
def test_domains_and_ties_raise_no_alarm(candidate, reference, make):
    result = verify(candidate, reference, make)
    assert result.passed, result


def test_a_kernel_for_one_shape_and_type_is_not_failed_for_others():
    def fixed(x):
        assert (x.shape, x.dtype) == ((8, 128), F32)
        return x.sum(-1)

    result = verify(fixed, row_sum, lambda rng, n=128, dtype=F32: rows(rng, (8, n)).astype(dtype))
    assert result.passed
    for gate in ("CMP-03", "PRC-01", "PRC-02"):
        assert result.gates[gate].status == "not_applicable"
        assert "AssertionError" in result.gates[gate].reason


def test_a_failure_on_shapes_that_nobody_claimed_is_a_warning():
    result = verify(lambda x: x[:, :128].sum(-1), row_sum, lambda rng: rows(rng))
    assert result.passed
    assert "give make_inputs a size parameter" in result.gates["CMP-03"].warning
    assert "with 1 warning" in str(result)
    assert "see CMP-03" in result.verdict.reason


def test_gates_to_skip_may_be_none_or_in_lower_case():
    assert verify(row_sum, row_sum, rows, skip=None).passed
    assert "left it out" in verify(row_sum, row_sum, rows, skip="exc-01").gates["EXC-01"].reason


def test_the_inputs_of_a_failed_gate_reproduce_it(tmp_path):
    def candidate(x):
        return np.where(x > 0, x, 0)

    result = verify(candidate, relu, lambda rng: {"x": rows(rng)})
    assert not result
    inputs = result.inputs("EXC-01")
    assert np.isnan(relu(**inputs)).any()
    assert not np.isnan(candidate(**inputs)).any()
    result.save_inputs("EXC-01", tmp_path / "nan.npz")
    with np.load(tmp_path / "nan.npz") as saved:
        np.testing.assert_array_equal(saved["x"], inputs["x"], strict=True)
    np.testing.assert_array_equal(result.inputs(77)["x"], rows(np.random.default_rng(77)))
    with pytest.raises(logwatch.LogwatchError, match="EXC-01 did"):
        result.inputs("CMP-01")


@pytest.mark.parametrize(
    ("candidate", "told"),
    [
        (lambda x: 1 / 0, "raised ZeroDivisionError: division by zero (test_calling.py:"),
        (lambda x: x.T, "returned f32[128,8], and the reference f32[8,128]"),
        (lambda x: (x, x), "returned f32[8,128], f32[8,128], and"),
        (lambda x: None, "returned None, and no array"),
        (lambda x: "x", "str is not an array of numbers"),
    ],
)
def test_a_candidate_that_gives_nothing_to_compare_fails(candidate, told):
    result = verify(candidate, relu, rows)
    assert failed(result) == ["CMP-01"]
    assert told in result.verdict.reason


def test_resources_are_read_from_a_cache_of_compiled_kernels():
    """The cache is a stand-in, laid out as Triton's."""
    loaded = SimpleNamespace(n_regs=40, metadata=SimpleNamespace(shared=1024, tmem_size=None))
    discarded = SimpleNamespace(metadata=SimpleNamespace(shared=1 << 20))
    function = SimpleNamespace(device_caches={0: ({"a": loaded, "b": discarded}, None)})
    tuner = SimpleNamespace(fn=function)
    reason = verify(relu, relu, rows, compiled=tuner).gates["RES-02"].reason
    assert reason == "It takes 40 registers a thread and 1,024 bytes of shared memory."
    assert "RES-02" in failed(verify(lambda x: 1 / 0, relu, rows, compiled=tuner))
    assert failed(verify(relu, relu, rows, compiled={"registers": 256})) == ["RES-02"]


def test_an_output_buffer_may_be_written():
    def make(rng):
        return *matrices(rng), np.zeros((16, 16), F32)

    result = verify(lambda a, b, out: np.matmul(a, b, out=out), lambda a, b, _: a @ b, make)
    assert result.passed, result


def test_a_narrower_output_fails_unless_it_is_meant():
    def candidate(x):
        return relu(x).astype(np.float16)

    assert "PRC-01" in failed(verify(candidate, relu, rows))
    assert verify(candidate, relu, rows, precision="f16").passed
    assert verify(candidate, relu, rows, rtol=1e-3).passed


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"reference": lambda x: x[99]}, "on seed 0, the reference raised IndexError"),
        ({"candidate": lambda x, y: x}, "the candidate takes (x, y), which does not fit"),
        ({"candidate": 3}, "the candidate is not a function, but of type int"),
        ({"make_inputs": np.ones(3)}, "make_inputs is of type ndarray"),
        ({"make_inputs": lambda seed, flavour: 0}, "needs 'flavour'"),
        ({"make_inputs": lambda seed: None}, "returned None"),
        ({"make_inputs": lambda seed: 1 / 0}, "make_inputs raised ZeroDivisionError"),
        ({"rtol": -1}, "rtol must be"),
        ({"seeds": 0}, "seeds is how many"),
        ({"skip": "CMP-09"}, "no gate 'CMP-09'"),
        ({"precision": "half"}, "precision is"),
    ],
)
def test_a_wrong_call_names_its_cause(change, told):
    with pytest.raises(logwatch.LogwatchError) as raised:
        logwatch.verify(**{"candidate": relu, "reference": relu, "make_inputs": rows} | change)
    assert told in str(raised.value)


def test_jax_does_not_get_to_hide_an_index_out_of_range():
    import jax.numpy  # noqa: F401

    result = logwatch.verify(lambda x: x[len(x)], lambda x: x[-1], rows)
    assert not result.passed
    assert "IndexError" in result.gates["CMP-01"].reason


def test_inputs_that_ignore_the_seed_are_pointed_out():
    fixed = verify(relu, relu, lambda: rows(np.random.default_rng(1)))
    assert (fixed.search.seeds, "same inputs" in fixed.notes[0]) == (1, True)
    running = np.random.default_rng(1)
    assert "does not follow its seed" in verify(relu, relu, lambda: rows(running)).notes[0]


def test_the_global_generators_are_left_as_they_were():
    before = random.getstate(), np.random.get_state()[1].tolist()
    verify(relu, relu, lambda: np.random.randn(9))
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_no_framework_is_imported_unasked():
    script = (
        "import sys, logwatch; assert 'numpy' not in sys.modules; import numpy as np;"
        "assert logwatch.verify(np.abs, np.fabs, lambda rng: rng.random(9), seeds=1);"
        "print(sorted({'torch', 'jax', 'mlx', 'tvm'} & set(sys.modules)))"
    )
    assert python("-c", script) == "[]\n"
