"""HLO text and dump folders: what is found in them, and what is said of bad files."""

import gzip
import os
import random

import pytest

from logwatch.xla import dumps
from logwatch.xla.dumps import Dump
from logwatch.xla.hlo import HloError, UnsupportedError, operations_in
from logwatch.xla.hlo.evaluator import Evaluator
from tests.synthetic.hlo_modules import RandomProgram

# Both are synthetic, in the print styles of jax 0.5 and of jax 0.10.
OLD = """HloModule jit_f, entry_computation_layout={(f32[4,8]{1,0}, f32[8,6]{1,0})->f32[4,6]{1,0}}

%gemm_fusion_dot.1_computation (a: f32[4,8], b: f32[8,6]) -> f32[4,6] {
  %a = f32[4,8]{1,0} parameter(0)
  %b = f32[8,6]{1,0} parameter(1)
  ROOT %dot.2 = f32[4,6]{1,0} dot(f32[4,8]{1,0} %a, f32[8,6]{1,0} %b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}

ENTRY %main.4 (x: f32[4,8], w: f32[8,6]) -> f32[4,6] {
  %x = f32[4,8]{1,0} parameter(0)
  %w = f32[8,6]{1,0} parameter(1)
  ROOT %gemm_fusion_dot.1 = f32[4,6]{1,0} fusion(f32[4,8]{1,0} %x, f32[8,6]{1,0} %w), kind=kCustom, calls=%gemm_fusion_dot.1_computation, metadata={op_name="jit(f)/dot_general[a=({1}, 2)]" source_file="net.py" source_line=12}, backend_config={"kind":"__triton_gemm"}
}
"""  # noqa: E501
NEW = """HloModule jit_f, is_scheduled=true, frontend_attributes={meshes={m = #sdy.mesh<[]>}}

FileNames
1 "main.py"
2 "net.py"

FunctionNames
1 "f"

FileLocations
1 {file_name_id=1 function_name_id=1 line=3 end_line=3 column=0 end_column=0}
2 {file_name_id=2 function_name_id=1 line=12 end_line=12 column=4 end_column=9}

StackFrames
1 {file_location_id=1 parent_frame_id=1}
2 {file_location_id=2 parent_frame_id=2}


%inner (q: f32[4,8]) -> f32[4,8] {
  ROOT %q = f32[4,8]{1,0} parameter(0)
}

%body (p1: f32[4,8], p2: f32[8,6]) -> f32[4,6] {
  %p2 = f32[8,6]{1,0} parameter(1), metadata={scheduling_name="p2"}
  %p1 = f32[4,8]{1,0} parameter(0)
  %lhs = f32[4,8]{1,0} fusion(%p1), kind=kCustom, calls=%inner
  ROOT %d = f32[4,6]{1,0} dot(%lhs, %p2), lhs_contracting_dims={1}, rhs_contracting_dims={0}, backend_config={"sizes":["16"]}
}

ENTRY %main (x: f32[4,8], w: f32[8,6]) -> f32[4,6] {
  %x = f32[4,8]{1,0} parameter(0)
  %w = f32[8,6]{1,0:S(1)} parameter(1)
  %kernel = f32[4,6]{1,0} fusion(%x, /*index=1*/%w), kind=kCustom, calls=%body, metadata={op_name="jit(f)/dot" stack_frame_id=2}
  %other = (f32[], s8[0]{0}) custom-call(%x), custom_call_target="Sharding"
  ROOT %call = (f32[4,6]{1,0}, s8[4]{0}) custom-call(%x, /*index=1*/%w), custom_call_target="__cublas$gemm", backend_config={"gemm_backend_config":{"alpha_real":1,"dot_dimension_numbers":{"lhs_contracting_dimensions":["1"],"rhs_contracting_dimensions":["0"]}}}
}
"""  # noqa: E501
BODY = OLD[OLD.index("%gemm") : OLD.index("\n\nENTRY")]


def test_both_print_styles_give_one_computation_and_its_source():
    (old,), (new, call) = operations_in(OLD), operations_in(NEW)
    assert (old.name, old.op_name) == ("gemm_fusion_dot.1", "jit(f)/dot_general[a=({1}, 2)]")
    assert (new.name, new.role, call.name, call.role) == ("kernel", "fusion", "call", "gemm")
    assert old.source_line == new.source_line == "net.py:12"
    assert old.program().key == new.program().key == call.program().key


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        OLD.replace("%", ""),
        OLD.replace("\n", "\r\n"),
        OLD.replace("\n", "\n    "),
        OLD.replace("), lhs_", "),\n      lhs_").replace(", calls=", ",\n      calls="),
        OLD.replace("dot(f32[4,8]{1,0} %a", "dot(a"),
        OLD.replace('{"kind":"__triton_gemm"}', '{\n    "kind":"__triton_gemm"\n  }'),
        operations_in(OLD)[0].text,
    ],
    ids=[
        "body",
        "no signs",
        "CRLF",
        "indented",
        "wrapped",
        "mixed signs",
        "long config",
        "own text",
    ],
)
def test_other_ways_to_write_it(text):
    (found,) = operations_in(text)
    assert found.name == "gemm_fusion_dot.1"
    assert found.program().key == operations_in(OLD)[0].program().key


def test_another_layout_is_another_computation():
    other = operations_in(OLD.replace("f32[8,6]{1,0}", "f32[8,6]{0,1}"))[0]
    assert other.program().key != operations_in(OLD)[0].program().key


def test_a_program_without_fusions_gives_itself_and_its_dots():
    text = "HloModule m\nENTRY " + BODY.replace("ROOT ", "").replace(
        "\n}", "\n  ROOT %t = f32[4,6]{1,0} tanh(%dot.2)\n}"
    )
    whole, dot = operations_in(text)
    assert (whole.role, dot.role, dot.name) == ("bare", "bare", "dot.2")
    assert [one.program().buffers[0].root.opcode for one in (whole, dot)] == ["tanh", "dot"]


@pytest.mark.parametrize("text", [OLD, NEW], ids=["old", "new"])
def test_a_module_cut_anywhere_is_refused(text):
    # A cut just after a computation is seen only by the header, which NEW lacks.
    whole = [n for n in range(len(text)) if text is NEW and text[:n].rstrip().endswith("\n}")]
    for length in set(range(len(text) - 1)) - set(whole):
        with pytest.raises(HloError):
            operations_in(text[:length])


def test_damaged_text_raises_only_its_own_errors():
    rng = random.Random(3)
    evaluated = 0
    for seed in range(400):
        text = RandomProgram(seed % 40).fusion_text() if seed % 4 else NEW
        at = rng.randrange(len(text))
        damage = rng.choice(["", "0", "9" * 30, "-1", "(", "}", '"', ",", "%", "\n"])
        try:
            for operation in operations_in(text[:at] + damage + text[at + rng.randrange(3) :]):
                Evaluator(operation.program().buffers[0].root).output([0])
                evaluated += 1
        except (HloError, UnsupportedError):
            continue
    assert 40 < evaluated < 400


def test_bad_files_are_named_and_the_rest_of_a_dump_is_not(tmp_path):
    files = {
        "module_0001.jit_f.sm_8.0_gpu_after_optimizations.txt": OLD,
        "module_0002.jit_f.before_optimizations.txt": OLD[:300],
        "module_0003.jit_f.before_optimizations.txt": "",
        "module_0001.jit_f.sm_8.0_gpu_after_optimizations-buffer-assignment.txt": "Buffer\n",
        "module_0001.jit_f.thunk_sequence.txt": "kCommandBuffer\n",
        "module_0001.jit_f.ir-with-opt.ll": "%struct = type {\n",
        "module_0001.jit_f.autotune_results.pbtxt": "version: 3\n",
        "autotune.txt": "logs {\n  results {\n  }\n}\n",
        "notes.txt": "Remember the milk.\n",
        "module_0004.jit_f.txt": "<html>",
        "photo.bin": "\0\1\2",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "rank1").mkdir()
    (tmp_path / "rank1" / "new.hlo.gz").write_bytes(gzip.compress(NEW.encode()))
    (tmp_path / "rank1" / "cut.hlo.gz").write_bytes(gzip.compress(NEW.encode())[:-20])
    os.mkfifo(tmp_path / "pipe")
    dump = Dump([str(tmp_path), str(tmp_path / "absent")])
    dump.refresh()
    assert [one.name for one in dump.operations] == ["gemm_fusion_dot.1", "kernel", "call"]
    causes = {os.path.basename(file)[:11]: cause.split(" (")[0] for file, cause in dump.skipped}
    assert causes == {
        "module_0002": "it is cut off inside the computation gemm_fusion_dot.1_computation",
        "module_0003": "it is empty",
        "module_0004": "it is not HLO",
        "notes.txt": "it is not HLO",
        "photo.bin": "it is not HLO",
        "cut.hlo.gz": "it cannot be read",
        "pipe": "it is not a regular file",
        "absent": "it cannot be read",
    }


def test_only_files_that_changed_are_read_again(tmp_path, monkeypatch):
    read = []
    monkeypatch.setattr(
        dumps, "operations_in", lambda text, path: read.append(path) or operations_in(text, path)
    )
    first, second = tmp_path / "a.hlo", tmp_path / "b.hlo"
    first.write_text(OLD)
    second.write_text(NEW[:900])
    dump = Dump([str(tmp_path)])
    assert dump.refresh()
    assert not dump.refresh()
    assert (len(read), len(dump.skipped)) == (2, 1)
    second.write_text(NEW)
    first.unlink()
    assert dump.refresh()
    assert (read[2:], dump.skipped) == ([str(second)], [])
    assert [one.name for one in dump.operations] == ["kernel", "call"]


def test_a_dump_past_the_limit_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(dumps, "MAX_TEXT", 2000)
    for number in range(5):
        (tmp_path / f"{number}.hlo").write_text(OLD.replace("[4,", f"[{number + 1},"))
    dump = Dump([str(tmp_path)])
    dump.refresh()
    assert len(dump.operations) + len(dump.skipped) == 5
    assert "logwatch holds" in dump.skipped[0].cause


def test_everything_in_the_real_dumps_is_read_and_evaluated(shared):
    dump = Dump([str(shared / "cases/dumps")])
    dump.refresh()
    assert dump.skipped == []
    assert {one.role for one in dump.operations} == {"fusion", "conv", "bare"}
    # XLA's files of one computation leave out the reducers that it calls.
    for operation in (o for o in dump.operations if o.contracts or o.file.endswith(".txt")):
        assert operation.source_line or not operation.contracts or operation.role == "bare"
        for reading in operation.program().buffers:
            assert Evaluator(reading.root).output([0, reading.root.shape.size - 1]).shape == (2,)
