"""XLA's stored results read alike in every form, and are matched to the right instruction."""

import gzip
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logwatch.model.errors import InputError
from logwatch.xla.dumps import Dump
from logwatch.xla.results.applied import compiled_modules, outcomes
from logwatch.xla.results.configs import config_key
from logwatch.xla.results.operations import operation_of, same_operation
from logwatch.xla.results.reader import read_results
from logwatch.xla.results.store import ResultStore
from tests.synthetic import results as made
from tests.synthetic.autotune_logs import binary, text

FINGERPRINT, DEVICE = "ab" * 16, "0123456789abcdef"
OLD_TEXT = made.old_file(
    made.old_entry(made.CONV, made.engine(1, k2=4), version=3, mismatched=True)
)
_ENGINE = binary((1, 1), (4, binary((1, 2), (2, 4))), (5, 1))
_RESULT = binary((7, binary((1, 2))), (9, binary((2, 9100))), (16, _ENGINE))
OLD_BINARY = binary(
    (1, 3), (4, binary((1, made.A10.encode()), (2, made.CONV.encode()), (3, _RESULT), (4, 3)))
)
NEW_TEXT = made.new_entry(FINGERPRINT, ("gemm", [("algorithm", -1)]))
_KEY = binary((1, binary((1, DEVICE.encode()), (3, FINGERPRINT.encode()))), (2, binary((1, b"77"))))
_CONFIG = binary((1, 13), (2, binary((1, binary((1, 2**64 - 1))))))
NEW_ENTRY = binary((1, _KEY), (2, binary((1, _CONFIG))))


@pytest.fixture
def read(tmp_path):
    def run(data, name="results.txt"):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return read_results(str(tmp_path / name)).results

    return run


def test_the_old_format_in_every_form(read):
    (result,) = read(OLD_TEXT)
    assert (result.backend, result.hlo, result.device) == ("cuDNN", made.CONV, made.A10)
    assert (result.nanoseconds, result.mismatched, result.version) == (9100, True, 3)
    windows = OLD_TEXT.replace("\n", "\r\n")
    for data in (OLD_BINARY, windows.encode("utf-16"), windows.encode("utf-8-sig")):
        assert read(data) == (result,)
    assert read(gzip.compress(OLD_BINARY), "results.pb.gz") == (result,)


def test_the_new_format_in_every_form(read):
    (result,) = read(NEW_TEXT)
    assert (result.backend, result.settings) == ("cuBLAS", "gemm { algorithm: -1 }")
    assert (result.fingerprint, result.device) == (FINGERPRINT, DEVICE)
    assert read(binary((3, NEW_ENTRY))) == (result,)
    assert read(binary((1, DEVICE.encode()), (3, NEW_ENTRY))) == (result,)
    assert read(NEW_ENTRY, f"{FINGERPRINT}.pb") == (result,)


def test_a_comment_names_the_kernels_of_the_next_entry_only(read):
    found = read(f"# pins\n# kernel: k1 k2\n{NEW_TEXT}{NEW_TEXT}# kernel: k3\n# why\n{NEW_TEXT}")
    assert [one.kernel_ids for one in found] == [("k1", "k2"), (), ("k3",)]


@pytest.mark.parametrize("data", [OLD_TEXT[:-9], OLD_BINARY[:-9], OLD_TEXT + NEW_TEXT, "hello"])
def test_a_damaged_file_is_refused_whole(read, data):
    with pytest.raises(InputError, match="damaged"):
        read(data)


@given(st.sampled_from([OLD_TEXT.encode(), OLD_BINARY, binary((3, NEW_ENTRY))]), st.data())
def test_any_damage_gives_results_or_a_message(read, whole, data):
    at = data.draw(st.integers(0, len(whole)))
    with suppress(InputError):
        for result in read(whole[:at] + data.draw(st.binary(max_size=4)) + whole[at + 1 :]):
            config_key(result.settings)
            if operation := operation_of(result.hlo):
                same_operation(operation, operation_of(made.CONV))


def test_spellings_of_one_configuration():
    def key(config):
        return config_key(" ".join(text([config]).split()))

    assert config_key("eng1{k2=4,k3=0}") == key(made.REFERENCE) != config_key("eng1{k2=4}")
    assert config_key("eng0{}") == key(made.engine(0)) != config_key("eng28{}")
    assert config_key("1+TC") == config_key("algorithm { algo_id: 1 math_type: TENSOR_OP_MATH }")
    assert config_key("1+TC") != config_key("1")
    plain = "triton { num_warps: 4 block_m: 32 block_n: 64 block_k: 32 }"
    assert config_key(plain) == key(made.tile()) != key(made.tile(16))


def test_a_fusion_is_known_by_what_it_computes():
    def same(one, other):
        return same_operation(operation_of(one), operation_of(other))

    key, module = made.fusion_key(), made.fusion_module()
    assert same(key, module)
    assert not same(made.fusion_key(96), module)
    assert not same(
        key.replace("dims={1}", "dims={1}, operand_precision={highest,highest}"), module
    )
    negated = "  %n = f32[16,48]{1,0} negate(%a)\n  ROOT %dot = f32[16,24]{1,0} dot(%n,"
    assert not same(key, module.replace("  ROOT %dot = f32[16,24]{1,0} dot(%a,", negated))


def test_an_old_cache_file_is_found_by_the_digest_of_a_known_key(tmp_path):
    """The key and the name are those that jax 0.5.3's CUDA plugin wrote."""
    hlo = (
        "{\n  tmp_0 = s8[128,256]{1,0} parameter(1)\n"
        "  tmp_1 = bf16[128,256]{1,0} convert(s8[128,256]{1,0} tmp_0)\n"
        "  tmp_2 = bf16[256]{0} parameter(2)\n"
        "  tmp_3 = bf16[128,256]{1,0} broadcast(bf16[256]{0} tmp_2), dimensions={1}\n"
        "  tmp_4 = bf16[128,256]{1,0} multiply(bf16[128,256]{1,0} tmp_1, "
        "bf16[128,256]{1,0} tmp_3)\n"
        "  tmp_5 = bf16[32,128]{1,0} parameter(0)\n"
        "  tmp_6 = bf16[256,32]{0,1} dot(bf16[128,256]{1,0} tmp_4, bf16[32,128]{1,0} tmp_5), "
        "lhs_contracting_dims={0}, rhs_contracting_dims={1}\n"
        "  ROOT tmp_7 = bf16[32,256]{1,0} bitcast(bf16[256,32]{0,1} tmp_6)\n}"
    )
    name = "PL6n2P2PbNAbU-lPc3F8MOIR6aJ4x195xKExbtnon1I.textproto"
    (tmp_path / name).write_text(text(made.result(made.tile())))
    (tmp_path / "results.pb").write_bytes(OLD_BINARY)
    (tmp_path / "r.txt").write_text(made.old_file(made.old_entry(hlo, made.CUBLAS, made.H100)))
    store, dump = ResultStore([str(tmp_path)]), Dump([str(tmp_path)])
    store.refresh()
    assert {one.backend for one in store.keyed() if one.hlo == hlo} == {"cuBLAS", "Triton"}
    dump.refresh()
    assert not dump.skipped


def test_every_key_in_the_compilers_own_dumps_is_found_with_its_tile(shared):
    found = []
    for folder in (shared / "cases" / "dumps").glob("*-0.5.1"):
        store, dump = ResultStore([str(folder)]), Dump([str(folder)])
        store.refresh()
        dump.refresh()
        modules = compiled_modules(dump.operations_by_file())
        for result in store.keyed():
            found.append(
                [o.is_applied for o in outcomes(operation_of(result.hlo), result, modules)]
            )
    assert found == [[True]] * 9
