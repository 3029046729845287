"""``logwatch fix``, from the files of a job to its exit status."""

import os
import re
import shutil
import subprocess

import pytest

from logwatch.xla import flags
from logwatch.xla.hlo.evaluator import Evaluator
from logwatch.xla.results.configs import config_key
from logwatch.xla.results.operations import operation_of
from logwatch.xla.results.reader import read_results
from tests.fix.support import (
    BOTH_WRONG,
    CUBLAS,
    EXAMPLE_DUMP,
    FAST,
    KEY,
    NAME,
    RESULTS,
    SLOW,
    SWAPPED,
    UNSWAPPED,
    NewKey,
    Tried,
    autotune_entry,
    fix,
    fixed,
    furnish,
    job_log,
)
from tests.support import CONV_HLO, EXAMPLE, ROOT, SHARED, Thread, encode
from tests.synthetic import matmuls

FAST_RIGHT, SLOW_RIGHT = (tile._replace(samples=SWAPPED) for tile in (FAST, SLOW))


@pytest.fixture(autouse=True)
def _no_flags(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)


def pinned(folder):
    """Return the M of each pinned tile."""
    results = read_results(str(folder / "pins.txt")).results
    return [int(dict(config_key(one.settings)[1])["block_m"]) for one in results]


def refusal(folder, arguments):
    """Check that nothing was pinned, and return the reasons and the steps as one text."""
    status, report = fixed(*arguments)
    assert (status, report["outcome"], report["file"]) == (1, "unfixed", None)
    assert not (folder / "pins.txt").exists()
    return " ".join(" ".join([k["why_not"], *k["next_steps"]]) for k in report["kernels"])


def test_the_manual_shows_the_real_output(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    done = fix("examples/fix/train.log", "--dump", "examples/fix/dump", "-o", tmp_path / "pins.txt")
    shown = re.search(r"```text\n(.*?)```", (ROOT / "docs/fix.md").read_text(), re.DOTALL)[1]
    assert done.stdout.replace(str(tmp_path), "/home/me").split() == shown.split()


def test_the_fastest_right_tile_is_pinned_under_the_dumps_own_key(tmp_path):
    status, report = fixed(*furnish(tmp_path))
    [entry] = read_results(str(tmp_path / "pins.txt")).results
    assert (status, report["outcome"], pinned(tmp_path)) == (0, "fixed", [32])
    assert (entry.device, entry.hlo) == (KEY.device, KEY.hlo)
    assert report["kernels"][0]["id"] in entry.kernel_ids
    [pin] = report["kernels"][0]["pins"]
    assert (pin["time_ns"], pin["replaces"], pin["time_gained_ns"]) == (3100, "cuBLAS", 6100)


def test_a_slower_pin_says_what_it_loses(tmp_path):
    autotune = autotune_entry("legacy", [CUBLAS._replace(nanoseconds=2000), FAST])
    assert "1.1 us lost a call" in fix(*furnish(tmp_path, job_log(SWAPPED), autotune)).stdout


def test_the_real_log_needs_no_pin(tmp_path):
    done = fix(*furnish(tmp_path, EXAMPLE.read_bytes(), autotune_entry("legacy", [CUBLAS, FAST])))
    assert (done.exit_code, done.stdout[:14]) == (0, "Nothing to fix")
    assert sorted(os.listdir(tmp_path)) == ["dump", "job.log"]


@pytest.mark.skipif(not SHARED.exists(), reason="the corpus of dumps is absent")
def test_a_real_dump(tmp_path):
    autotune = autotune_entry("legacy", [CUBLAS, FAST], "gemm_fusion_dot.0")
    log, _, _, *output = furnish(tmp_path, job_log(SWAPPED), autotune)
    dump = SHARED / "cases/dumps/positional-jax-0.5.1"
    assert fix(log, tmp_path / "dump/autotune.txt", "--dump", dump, *output).exit_code == 0
    assert pinned(tmp_path) == [32]


@pytest.mark.parametrize("way", ["as a log", "by option", "all in one folder", "results file"])
def test_however_the_files_are_given(tmp_path, way):
    log, _, dump, *output = furnish(tmp_path)
    if way == "all in one folder":
        arguments = [shutil.move(log, dump), "--dump", dump]
    elif way == "results file":
        results = (dump / RESULTS.name).rename(tmp_path / "results.textproto")
        arguments = [log, "--dump", dump, "--dump", results]
    else:
        autotune = (dump / "autotune.txt").rename(tmp_path / "tuning")
        arguments = [log, *["--dump"] * (way == "by option"), autotune, "--dump", dump]
    assert fix(*arguments, *output).exit_code == 0
    assert pinned(tmp_path) == [32]


@pytest.mark.parametrize(
    ("lost", "said"),
    [
        ("autotune.txt", "none was given.*--xla_gpu_dump_autotune_logs_to"),
        ("*.pbtxt", r"no module_\*.autotune_results.pbtxt"),
        ("*rewriter.txt", "--xla_dump_hlo_pass_re=triton-gemm-rewriter"),
    ],
)
def test_a_missing_file_is_named(tmp_path, lost, said):
    # Two samples are too few to search for, which saves seconds.
    arguments = furnish(tmp_path, job_log(SWAPPED[:2]) if "rewriter" in lost else None)
    next((tmp_path / "dump").glob(lost)).unlink()
    assert re.search(said, refusal(tmp_path, arguments))


@pytest.mark.parametrize(
    ("blocks", "autotune", "said"),
    [
        ([SWAPPED], ("legacy", [CUBLAS, FAST, SLOW]), "rejected 2 .* values of only 1"),
        ([SWAPPED, BOTH_WRONG], ("legacy", [CUBLAS, FAST, SLOW]), "which values are whose"),
        ([SWAPPED], ("legacy", [CUBLAS, FAST], "fusion.7"), r"no mismatch for gemm_fusion_dot \("),
        ([SWAPPED], ("unified", [CUBLAS, FAST]), "different versions of jax"),
        ([], ("profiles", [CUBLAS, FAST]), "would be a guess.*0.9.0 to 0.11.1.*--replay"),
        (
            [SWAPPED],
            ("legacy", [CUBLAS, Tried(("triton", []), 1, "wrong")], NAME, None, 64, False),
            "does not give the settings",
        ),
    ],
)
def test_no_pin_on_a_guess(tmp_path, blocks, autotune, said):
    arguments = furnish(tmp_path, job_log(*blocks), autotune_entry(*autotune))
    assert re.search(said, refusal(tmp_path, arguments))


def test_two_ranks_with_one_comparison_each_do_not_vouch_for_two_tiles(tmp_path):
    arguments = furnish(tmp_path, job_log(SWAPPED, head=["rank 0"]))
    (tmp_path / "other.log").write_bytes(job_log(SWAPPED, head=["rank 1"]))
    assert "values of only 1" in refusal(tmp_path, [tmp_path / "other.log", *arguments])


def test_a_restart_does_not_let_one_right_tile_vouch_for_a_wrong_one(tmp_path):
    elsewhere = [(index, float("nan"), 7 + index / 7) for index in (0, 1)]
    arguments = furnish(tmp_path, job_log(SWAPPED, elsewhere, SWAPPED, elsewhere))
    assert "several runs" in refusal(tmp_path, arguments)


def test_tiles_that_agree_with_cublas_or_write_out_of_bounds_are_passed_over(tmp_path):
    tries = [CUBLAS, Tried((64, 16, 16, 4), 900), Tried((128, 16, 16, 4), 800, "bounds"), SLOW]
    log = job_log(
        SWAPPED, head=[Thread().absl("Red zone modified", file="gemm_fusion_autotuner.cc")]
    )
    fix(*furnish(tmp_path, log, autotune_entry("legacy", tries)))
    assert pinned(tmp_path) == [16]


@pytest.mark.parametrize("form", ["unified", "profiles"])
def test_a_tile_with_values_of_its_own_is_judged_by_them(tmp_path, form):
    tries = [CUBLAS, FAST._replace(samples=BOTH_WRONG), SLOW_RIGHT]
    assert fix(*furnish(tmp_path, b"step 1\n", autotune_entry(form, tries))).exit_code == 0
    assert pinned(tmp_path) == [16]


def test_a_tile_that_fails_in_far_more_elements_than_the_others_is_passed_over(tmp_path):
    entry = autotune_entry("profiles", [CUBLAS, FAST_RIGHT, SLOW_RIGHT])
    fix(*furnish(tmp_path, b"", entry.replace("10 / 64", "60 / 64", 1)))
    assert pinned(tmp_path) == [16]


@pytest.mark.parametrize("samples", [BOTH_WRONG, None])
def test_a_tile_that_is_not_shown_right_on_one_rank_is_passed_over(tmp_path, samples):
    ranks = [
        [CUBLAS, FAST_RIGHT, SLOW_RIGHT],
        [CUBLAS, FAST._replace(samples=samples), SLOW_RIGHT],
    ]
    fix(*furnish(tmp_path, b"", "".join(autotune_entry("profiles", one) for one in ranks)))
    assert pinned(tmp_path) == [16]


def test_the_new_format_has_a_pin_for_each_gpu_with_the_logs_versions(tmp_path):
    keys = [NewKey(), NewKey(device="0" * 16, codegen_version="1" * 16)]
    autotune = "".join(autotune_entry("profiles", [CUBLAS, FAST_RIGHT], key=key) for key in keys)
    arguments = furnish(tmp_path, b"", autotune)
    (tmp_path / "dump" / RESULTS.name).write_text("version: 3\n")
    status, report = fixed(*arguments)
    results = read_results(str(tmp_path / "pins.txt")).results
    stated = [(r.device, r.fingerprint, r.codegen_version, r.backend_version) for r in results]
    assert stated == [(*key[:3], "a77e7c79") for key in keys]
    assert (status, report["file"]["format"], len(report["file"]["xla_flags"])) == (0, "new", 1)
    assert report["kernels"][0]["pins"][0]["time_gained_ns"] is None


def test_a_pin_that_xla_would_ignore_is_not_written(tmp_path):
    key = NewKey(codegen_version="", backend_versions=())
    autotune = autotune_entry("profiles", [CUBLAS, FAST_RIGHT], key=key)
    assert "lacks the versions" in refusal(tmp_path, furnish(tmp_path, b"", autotune))


@pytest.mark.parametrize(("version", "has_flag"), [(45, False), (60, True)])
def test_only_a_jax_with_both_formats_is_told_to_use_the_old(tmp_path, version, has_flag):
    arguments = furnish(tmp_path, b"", autotune_entry("unified", [CUBLAS, FAST_RIGHT]))
    versioned = RESULTS.read_text().replace("  result {", f"  version: {version}\n  result {{")
    (tmp_path / "dump" / RESULTS.name).write_text(versioned)
    added = fixed(*arguments)[1]["file"]["xla_flags"]
    assert ("--xla_gpu_use_new_autotune_cache_format=false" in added) == has_flag
    assert read_results(str(tmp_path / "pins.txt")).results[0].version == version


def test_keys_of_two_gpus_are_not_guessed_between(tmp_path):
    arguments = furnish(tmp_path)
    other = RESULTS.read_text().replace("CUDA: 8.0", "CUDA: 9.0")
    (tmp_path / "dump/module_0002.jit_step.autotune_results.pbtxt").write_text(other)
    assert "several GPUs" in refusal(tmp_path, arguments)


def on(gpu):
    head = [f"StreamExecutor device (0): NVIDIA {gpu}, Compute Capability"]
    return job_log(SWAPPED, SWAPPED, head=head)


def test_a_dump_of_another_gpu_gives_no_key(tmp_path):
    assert "is for another GPU" in refusal(tmp_path, furnish(tmp_path, on("H100")))


def test_one_key_does_not_fix_the_jobs_of_two_gpus(tmp_path):
    (tmp_path / "other.log").write_bytes(on("H100"))
    arguments = [tmp_path / "other.log", *furnish(tmp_path, on("A100"))]
    assert "several GPUs or versions" in refusal(tmp_path, arguments)


def test_a_key_of_another_precision_is_not_taken(tmp_path):
    arguments = furnish(tmp_path)
    old = "rhs_contracting_dims={0}"
    other = RESULTS.read_text().replace(old, f"{old}, operand_precision={{highest,highest}}")
    (tmp_path / "dump" / RESULTS.name).write_text(other)
    assert "none of those given is for this operation" in refusal(tmp_path, arguments)


def test_a_cublas_call_is_pinned_to_its_sound_algorithm(tmp_path):
    call = (
        "(f32[32,48]{1,0}, s8[4096]{0}) custom-call(f32[32,96]{1,0} %a, f32[96,48]{1,0} %b), "
        'custom_call_target="__cublas$lt$matmul", backend_config={"gemm_backend_config":'
        '{"alpha_real":1,"beta":0,"dot_dimension_numbers":{"lhs_contracting_dimensions":["1"],'
        '"rhs_contracting_dimensions":["0"]},"epilogue":"DEFAULT"}}'
    )
    right = matmuls.product(32, 96, 48)
    samples = matmuls.failures(right, matmuls.unwritten(right, 0))
    sound = Tried(
        ("gemm", [("algorithm", 2), ("autotune_workspace_size", 4096)]), 9900, "wrong", samples
    )
    (tmp_path / "autotune.txt").write_text(
        autotune_entry("unified", [CUBLAS, sound], "c", size=1536)
    )
    (tmp_path / "call.hlo").write_text(f"%c = {call}")
    key = call.replace(" %a", "").replace(" %b", "")
    quoted = key.replace('"', '\\"')
    entry = f'version: 3 results {{ device: "CUDA: 9.0" hlo: "{quoted}" result {{ gemm {{ }} }} }}'
    (tmp_path / "results.txt").write_text(entry)
    dumps = ["--dump", tmp_path / "call.hlo", "--dump", tmp_path / "results.txt"]
    done = fix(tmp_path / "autotune.txt", *dumps, "-o", tmp_path / "pins.txt")
    assert done.exit_code == 0, done.stdout
    [pin] = read_results(str(tmp_path / "pins.txt")).results
    assert (pin.hlo, pin.settings) == (key, "gemm { algorithm: 2 autotune_workspace_size: 4096 }")


def test_a_convolution_is_pinned_to_its_sound_engine_with_its_workspace(tmp_path):
    call = (
        "%conv = (f32[2,8,8,16]{3,2,1,0}, u8[0]{0}) custom-call(f32[2,8,8,8]{3,2,1,0} %x, "
        "f32[16,3,3,8]{3,2,1,0} %w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_o01i->b01f, "
        'custom_call_target="__cudnn$convForward", backend_config={"cudnn_conv_backend_config":'
        '{"activation_mode":"kNone","conv_result_scale":1,"side_input_scale":0}}'
    )
    truth = Evaluator(operation_of(call).program().buffers[0].root).output(range(5))
    samples = [(index, value, 1e20 * value) for index, value in enumerate(truth.tolist())]
    engine = [("algo_id", 28), ("workspace_size", [("value", 4096)])]
    tries = [
        Tried(("algorithm", [("algo_id", 11)]), 9200),
        Tried(("algorithm", engine), 0, "wrong", samples),
    ]
    (log := tmp_path / "autotune.txt").write_text(
        autotune_entry("profiles", tries, "conv", size=2048, call=call)
    )
    assert fix(log, "-o", tmp_path / "pins.txt").exit_code == 0
    [pin] = read_results(str(tmp_path / "pins.txt")).results
    assert (pin.backend, pin.fingerprint) == ("cuDNN", NewKey().fingerprint)
    assert pin.settings == "algorithm { algo_id: 28 workspace_size { value: 4096 } }"


def test_a_link_to_the_dumps_own_results_is_not_written_through(tmp_path):
    arguments = furnish(tmp_path)
    (tmp_path / "pins.txt").symlink_to(tmp_path / "dump" / RESULTS.name)
    assert fix(*arguments).exit_code == 2
    assert (tmp_path / "pins.txt").read_bytes() == RESULTS.read_bytes()


def test_a_convolution_of_the_old_picker_gets_the_denylist(tmp_path):
    samples = [(index, float("nan"), 6.5 + index) for index in range(10)]
    log = encode(["jaxlib: 0.5.1", *Thread().conv(samples, CONV_HLO.format(n=8))])
    assert re.search("workspace.*denylist", refusal(tmp_path, furnish(tmp_path, log, "")))


def test_an_unknown_side_is_not_nothing_to_fix(tmp_path):
    (tmp_path / "job.log").write_bytes(job_log(UNSWAPPED[:2]))
    done = fix(tmp_path / "job.log", "-o", tmp_path / "pins.txt")
    assert (done.exit_code, done.stdout[:35]) == (1, "Not fixed: 1 kernel of unknown risk")


@pytest.mark.parametrize(
    ("log", "status", "said"),
    [("step 1", 0, "does not clear the job"), ("jaxlib: 0.10.2", 1, "the risk is unknown")],
)
def test_a_silent_log(tmp_path, log, status, said):
    (tmp_path / "job.log").write_text(f"{log}\n")
    done = fix(tmp_path / "job.log", "-o", tmp_path / "pins.txt")
    assert (done.exit_code, said in " ".join(done.stdout.split())) == (status, True)


@pytest.mark.parametrize(
    "reason",
    [
        "WRONG RESULTS: Output disagrees with winning cluster",
        "EXECUTION FAILED: RESOURCE_EXHAUSTED",
    ],
)
def test_a_job_that_died_is_told_how_to_start_again(tmp_path, reason):
    if reason.startswith("WRONG"):
        reason += " (member of cluster -1 of 1; winning cluster has 1 member(s), trusted=1)."
    (tmp_path / "job.log").write_text(
        "jaxlib: 0.10.2\njax.errors.JaxRuntimeError: NOT_FOUND: Autotuning failed for HLO: "
        "%gemm_fusion_dot.3 = bf16[64,128]{1,0} fusion(%a, %b), kind=kCustom, calls=%c. Failed to "
        f"pick best config: All configs failed during profiling.\nFailures (1):\n{reason}\n"
    )
    done = fix(tmp_path / "job.log", "-o", tmp_path / "pins.txt")
    assert done.exit_code == 1
    assert re.search(r"start the job again.*--xla_gpu_enable_triton_gemm=false", done.stdout, re.S)


def test_a_pin_is_written_though_another_kernel_stays_open(tmp_path):
    other = [(index, 0.0, 900.25 + index) for index in range(2)]
    status, report = fixed(*furnish(tmp_path, job_log(SWAPPED, SWAPPED, other)))
    assert (status, report["outcome"], pinned(tmp_path)) == (1, "unfixed", [32])


@pytest.mark.parametrize("name", ["pins.txt", """it's "$HOME" `id` \\ !.txt"""])
def test_the_shell_lines_give_xla_the_path_and_keep_the_users_flags(tmp_path, name):
    commands = fixed(*furnish(tmp_path)[:-1], tmp_path / name)[1]["file"]["commands"]
    script = "\n".join(["XLA_FLAGS=--own=1", *commands, 'printf %s "$XLA_FLAGS"'])
    given = flags.parsed(subprocess.check_output(["sh", "-c", script], text=True))
    assert given == {"own": "1", "xla_gpu_load_autotune_results_from": str(tmp_path / name)}


@pytest.mark.parametrize("way", ["XLA_FLAGS", "dump", "--merge"])
def test_the_pins_that_the_job_loads_are_carried_over(tmp_path, monkeypatch, way):
    arguments, own = furnish(tmp_path), tmp_path / "own.txt"
    own.write_text('version: 3 results { device: "d" hlo: "h" result { triton { block_m: 8 } } }')
    if way == "XLA_FLAGS":
        monkeypatch.setenv("XLA_FLAGS", f"--xla_gpu_load_autotune_results_from={own}")
    elif way == "dump":
        options = tmp_path / "dump/module_0001.jit_step.debug_options"
        options.write_text(f'xla_gpu_load_autotune_results_from: "{own}"\n')
    fix(*arguments, *["--merge", own] * (way == "--merge"))
    assert pinned(tmp_path) == [32, 8]


def test_loaded_pins_that_cannot_be_read_get_a_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", f"--xla_gpu_load_autotune_results_from={tmp_path}/gone.txt")
    assert "NOT carried over" in " ".join(fix(*furnish(tmp_path)).stdout.split())


@pytest.mark.parametrize(
    ("output", "more", "said"),
    [
        ("pins.pb", [], "end the name with .txt"),
        ("dump/autotune.txt", [], "cannot merge"),
        (f"dump/{RESULTS.name}", [], "belongs to a dump"),
        ("job.log/pins.txt", [], "cannot write"),
        ("pins.txt", ["--merge", "gone.txt"], "gone.txt"),
        ("pins.txt", ["gone.log"], "gone.log"),
        ("pins.txt", ["--python", "python"], "needs --replay"),
    ],
)
def test_a_wrong_call_changes_nothing(tmp_path, output, more, said):
    done = fix(*furnish(tmp_path)[:-1], tmp_path / output, *more)
    assert (done.exit_code, said in done.stderr) == (2, True), done.stderr
    assert sorted(os.listdir(tmp_path)) == ["dump", "job.log"]
    for file in EXAMPLE_DUMP.iterdir():
        assert (tmp_path / "dump" / file.name).read_bytes() == file.read_bytes()
