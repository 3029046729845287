"""Prove, with no GPU, that XLA's compiler obeys the pins that ``logwatch fix`` writes.

    .venv/bin/python -m benchmarks.pins --python CUDA_VENV/bin/python... TARGET...

Each Python needs jax[cuda12], and each TARGET describes a GPU, as the text of a
GpuTargetConfigProto. The new format's fingerprints are read with strace, from the paths that XLA
tries in its cache folder.

The dump and the keys are XLA's own. Nothing can be tuned without a GPU, so the logs are synthetic:
in two of a model's four matmuls, cuBLAS is wrong and was kept. The user has pinned a third already.
The job is then compiled with the shell lines that ``fix`` prints. A second model has a call of
cuDNN and one of cuBLAS. jax 0.5 gets the A100 example instead. The status is 1 unless every check
holds.
"""

import argparse
import importlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from logwatch.xla.flags import release
from logwatch.xla.hlo import Operation, operations_in
from logwatch.xla.hlo.evaluator import Evaluator
from logwatch.xla.results.operations import backend_config, operation_of, same_operation
from logwatch.xla.results.reader import read_results

#: The tests' builders of synthetic logs, which have no types.
synthetic: Any = importlib.import_module("tests.fix.support")
ROOT = Path(__file__).resolve().parents[1]
JOB = Path(__file__).with_name("pins_job.py")
#: Tiles as M, N, K and warps. XLA would choose none of them by itself.
FAST, SLOW, USERS = (32, 64, 32, 4), (64, 32, 32, 4), (64, 16, 16, 2)
#: A name that the printed settings must quote for the shell and for XLA.
PINS = """it's "$HOME" pins.txt"""
OLD_FORMAT = "--xla_gpu_use_new_autotune_cache_format=false"
FIRST_WITH_NEW_FORMAT = (0, 11, 2)
VERBOSE = "autotuner_cache=2,autotuner_cache_interface=1,config_assigner=1"
CHECKS = ("Was faulty", "As pinned", "Neighbours unchanged", "No pin if the reference is right")
KNOB = ("tuning_knobs", [("key", 2), ("value", 4)])
#: The algorithms of each kind of library call: the faulty one, and the sound one.
ALGORITHMS: dict[str, list[Any]] = {
    "gemm": [("gemm", [("algorithm", n), ("autotune_workspace_size", n << 20)]) for n in (1, 3)],
    "conv": [
        ("algorithm", [("algo_id", n), KNOB, ("workspace_size", [("value", n << 10)])])
        for n in (11, 28)
    ],
}


class Job(NamedTuple):
    python: str
    version: tuple[int, ...]
    target: Path
    folder: Path
    format: str

    def compile(self, name: str, model: str, lines: Sequence[str] = (), wrap: str = "") -> str:
        """Run some shell lines and the job, with a dump in a folder of this name."""
        flags = f"--xla_dump_to={self.folder / name} --xla_dump_hlo_pass_re=triton-gemm-rewriter"
        if self.version < (0, 9):  # these do not compile without a device otherwise
            flags += " --xla_gpu_autotune_level=0"
        flags += " --xla_gpu_enable_triton_gemm=false" * (model == "calls")
        settings = {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu", "TF_CPP_MIN_LOG_LEVEL": "0"}
        command = shlex.join([self.python, str(JOB), model, str(self.target)])
        done = subprocess.run(
            ["sh", "-c", "\n".join([*lines, f"{wrap} {command}"])],
            env=os.environ | settings | {"TF_CPP_VMODULE": VERBOSE},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(f"{command} failed:\n{done.stderr[-3000:]}")
        return done.stderr

    def operations(self, name: str, stage: str = "gpu_after_optimizations") -> list[Operation]:
        [file] = (self.folder / name).glob(f"module_*{stage}.txt")
        return [one for one in operations_in(file.read_text()) if one.contracts]

    def fix(self, *arguments: Path | str) -> dict[str, Any]:
        command = [sys.executable, "-m", "logwatch", "fix", *map(str, arguments), "--format=json"]
        done = subprocess.run(command, capture_output=True, text=True)
        if not done.stdout:
            sys.exit(done.stderr)
        report: dict[str, Any] = json.loads(done.stdout)
        for kernel in report["kernels"]:
            if kernel["why_not"]:
                print(f"{kernel['name']}: {kernel['why_not']}", file=sys.stderr)
        return report

    @property
    def flags(self) -> list[str]:
        return [OLD_FORMAT] * (self.format == "old" and self.version >= FIRST_WITH_NEW_FORMAT)


def adding(*flags: str) -> list[str]:
    return [f'export XLA_FLAGS="$XLA_FLAGS {" ".join(flags)}"']


def old_keys(job: Job, model: str) -> Iterator[tuple[str, str]]:
    """Yield the device and the text of each key that XLA looks up."""
    log = job.compile("first", model, adding(*job.flags))
    yield from re.findall(r"<key model='(.*?)', hlo='(.*?)'[,>]", log, re.DOTALL)
    for file in (job.folder / "first").glob("*.autotune_results.pbtxt"):
        yield from ((one.device, one.hlo) for one in read_results(str(file)).results)


def new_keys(job: Job, model: str) -> dict[str, Any]:
    """Return the key of each instruction, by its name."""
    cache, trace = job.folder / "cache", job.folder / "trace"
    cache.mkdir()
    wrap = f"strace -f --seccomp-bpf -s 400 -e trace=access -o {trace}"
    flag = f"--xla_gpu_per_fusion_autotune_cache_dir={cache}"
    log = job.compile("first", model, adding(flag), wrap)
    paths = dict.fromkeys(re.findall(r"/cache/(\w{16})/(\w{32})\.pb", trace.read_text()))
    names = re.findall(r"Getting config for HLO: %(\S+)", log)
    codegen, backends = re.findall(r"Codegen version: (\w+) from (\S+)", log)[0]
    versions = tuple(tuple(pair.split(":")) for pair in backends.split(","))
    pairs = zip(names, paths, strict=True)
    return {name: synthetic.NewKey(*path, codegen, versions) for name, path in pairs}


def entry_maker(job: Job, model: str) -> tuple[Callable[[Operation, Any], str], dict[str, Any]]:
    """Return a function that writes a fusion's entry of a results file, and the new keys."""
    if job.format == "new":
        keys = new_keys(job, model)

        def new(fusion: Operation, config: Any) -> str:
            key, kind = keys[fusion.name or ""], config.settings[0]
            cublas = "CUBLASLT_FISSION" if fusion.role == "fusion" else "CUBLASLT"
            backend = {"triton": "TRITON", "algorithm": "CUDNN", "gemm": cublas}[kind]
            return (
                f'entries {{ key {{ target {{ device: "{key.device}" hlo_fingerprint: '
                f'"{key.fingerprint}" }} environment {{ codegen_version: "{key.codegen_version}" }}'
                f" }} value {{ optimal_config {{ backend: {backend} backend_config {{ "
                f"{synthetic.text([config.settings])} }} }} }} }}\n"
            )

        return new, keys
    found = [(operation_of(hlo), device, hlo) for device, hlo in old_keys(job, model)]

    def old(fusion: Operation, config: Any) -> str:
        device, hlo = next((d, h) for key, d, h in found if key and same_operation(key, fusion))
        kind, fields = config.settings
        fields = [*fields, *[("split_k", 1)] * (kind == "triton")]
        entry = [("device", device.encode()), ("hlo", hlo.encode()), ("result", [(kind, fields)])]
        return str(synthetic.text([("results", entry)]))

    return old, {}


def scaled(
    operation: Operation, factor: float, *, swap: bool
) -> tuple[list[tuple[int, float, float]], int]:
    """Return samples in which one side is off by a factor, and the output's size."""
    root = operation.program().buffers[0].root
    truth = enumerate(Evaluator(root).output(np.arange(10)).tolist())
    samples = [(i, x, x * factor) if swap else (i, x * factor, x) for i, x in truth]
    return samples, root.shape.size


def write_logs(
    job: Job, fusions: list[Operation], keys: dict[str, Any], *, swap: bool
) -> list[Path]:
    """Write the logs of a job in which one side gives half of the true values."""
    blocks, entries = [], []
    for fusion in fusions:
        samples, size = scaled(fusion, 0.5, swap=swap)
        is_legacy = job.version < (0, 9)
        own = None if is_legacy else samples
        tiles = [
            synthetic.Tried(FAST, 3100, "wrong", own),
            synthetic.Tried(SLOW, 4100, "wrong", own),
        ]
        # The new form of log has no times, so the first is taken. The others must be sorted.
        tries = [synthetic.CUBLAS, *(tiles if keys else tiles[::-1])]
        form = "legacy" if is_legacy else "profiles" if keys else "unified"
        key = keys.get(fusion.name or "")
        entries.append(synthetic.autotune_entry(form, tries, fusion.name, key, size, is_legacy))
        blocks += [samples, samples] * is_legacy
    log, autotune = job.folder / "job.log", job.folder / "autotune.txt"
    log.write_bytes(synthetic.job_log(*blocks, head=["step 0"]))
    autotune.write_text("".join(entries))
    return [log, autotune]


def tile_of(fusion: Operation) -> tuple[list[int], int, int] | None:
    """Return a compiled fusion's output tile (sorted, as XLA may swap operands), K and warps."""
    config = backend_config(fusion).get("fusion_backend_config", {})
    if old := config.get("triton_gemm_config"):
        sizes = [int(old["block_m"]), int(old["block_n"])]
        return sorted(sizes), int(old["block_k"]), int(old["num_warps"])
    if not (new := config.get("block_level_fusion_config")):
        return None
    sizes = [int(size) for size in new["output_tiles"][0]["sizes"] if size != "1"]
    depth = re.findall(r' dot\(.*"sizes":\["(\d+)"\]', fusion.text)[0]
    return sorted(sizes), int(depth), int(new["num_warps"])


def has_tile(compiled: list[Operation], fusion: Operation, tile: tuple[int, ...]) -> bool:
    found = [tile_of(one) for one in compiled if one.name == fusion.name]
    return found == [(sorted(tile[:2]), *tile[2:])]


def prove_layers(job: Job) -> list[bool]:
    entry, keys = entry_maker(job, "layers")
    fusions = job.operations("first", "after_triton-gemm-rewriter*")
    # By the size of the larger operand, as split-K changes that of the output.
    by_size = {max(shape.size for shape in one.program().inputs): one for one in fusions}
    faulty = [by_size[128 * 96], by_size[96 * 160]]
    users, untouched = by_size[64 * 224], by_size[128 * 64]
    # With no GPU, only a results file can make XLA keep cuBLAS, and write that into its dump.
    own = job.folder / "own.txt"
    entries = [entry(one, synthetic.CUBLAS) for one in faulty]
    entries.append(entry(users, synthetic.Tried(USERS, 0)))
    own.write_text("version: 3\n" * (job.format == "old") + "".join(entries))
    job.compile(
        "before", "layers", adding(f"--xla_gpu_load_autotune_results_from={own}", *job.flags)
    )
    before = job.operations("before")

    arguments: list[Path | str] = [
        "--dump",
        job.folder / "before",
        "--merge",
        own,
        "-o",
        job.folder / PINS,
    ]
    unneeded = job.fix(*write_logs(job, faulty, keys, swap=False), *arguments)
    no_pin = not unneeded["kernels"] and not (job.folder / PINS).exists()
    file = job.fix(*write_logs(job, faulty, keys, swap=True), *arguments)["file"]
    job.compile("after", "layers", file["commands"] if file else [])
    after = job.operations("after")

    def neighbours(compiled: list[Operation]) -> dict[str | None, object]:
        """Return their settings by name, as the schedule may put them in another order."""
        found = (one for one in compiled if one.name in (users.name, untouched.name))
        return {one.name: (tile_of(one), backend_config(one)) for one in found}

    if neighbours(before) != neighbours(after) or not has_tile(after, users, USERS):
        print(f"Before: {neighbours(before)}\nAfter: {neighbours(after)}", file=sys.stderr)
    return [
        sum(one.role == "gemm" for one in before) == len(faulty),
        all(has_tile(after, one, FAST) for one in faulty) and len(after) == len(fusions),
        neighbours(before) == neighbours(after)
        and len(neighbours(after)) == 2
        and has_tile(after, users, USERS),
        no_pin,
    ]


def algorithm_of(call: Operation) -> tuple[int, int]:
    """Return a compiled call's algorithm, and the size of its workspace."""
    config = backend_config(call)
    if call.role == "gemm":
        number = config["gemm_backend_config"]["selected_algorithm"]
    else:
        number = config["cudnn_conv_backend_config"]["algorithm"]["algo_id"]
    return int(number), call.result.arrays()[-1].size


def prove_calls(job: Job) -> list[bool | None]:
    """Pin a call of cuDNN and one of cuBLAS, whose first algorithms give garbage and were kept."""
    entry, keys = entry_maker(job, "calls")
    calls, own = job.operations("first"), job.folder / "own.txt"
    entries = (entry(one, synthetic.Tried(ALGORITHMS[one.role][0], 0)) for one in calls)
    own.write_text("version: 3\n" * (job.format == "old") + "".join(entries))
    load = f"--xla_gpu_load_autotune_results_from={own}"
    job.compile("before", "calls", adding(load, *job.flags))

    def fix(*, swap: bool) -> Any:
        logged = []
        for call in calls:
            samples, size = scaled(call, 1e20, swap=swap)
            first, second = ALGORITHMS[call.role]
            tries = [synthetic.Tried(first, 9200), synthetic.Tried(second, 9900, "wrong", samples)]
            form, key = "profiles" if keys else "unified", keys.get(call.name or "")
            logged.append(
                synthetic.autotune_entry(form, tries, call.name, key, size, call=call.text)
            )
        (log := job.folder / "autotune.txt").write_text("".join(logged))
        return job.fix(log, "--dump", job.folder / "before", "-o", job.folder / PINS)["file"]

    no_pin, file = not fix(swap=False), fix(swap=True)
    job.compile("after", "calls", file["commands"] if file else [])
    before, after = ({*map(algorithm_of, job.operations(name))} for name in ("before", "after"))
    was_faulty = before == {(1, 1 << 20), (11, 11 << 10)}
    return [was_faulty, after == {(3, 3 << 20), (28, 28 << 10)}, None, no_pin]


def prove_example(job: Job) -> list[bool | None]:
    """Pin the A100 example with its sides swapped, on the dump that XLA makes of its kernel."""
    job.compile("example", "positions")
    [fusion] = job.operations("example")
    log, autotune, pins = job.folder / "job.log", job.folder / "autotune.txt", job.folder / "a.txt"
    tries = [synthetic.CUBLAS, synthetic.FAST]
    autotune.write_text(synthetic.autotune_entry("legacy", tries, fusion.name))
    arguments: list[Path | str] = [autotune, "--dump", job.folder / "example", "-o", pins]
    real = ROOT / "examples/a100-gemm.log"
    no_pin = job.fix(real, *arguments)["outcome"] == "nothing_to_fix" and not pins.exists()
    log.write_text(re.sub(r": (\S+), expected (\S+)", r": \2, expected \1", real.read_text()))
    file = job.fix(log, *arguments)["file"]
    job.compile("pinned", "positions", file["commands"] if file else [])
    tile = synthetic.FAST.config
    changed = [has_tile(job.operations(name), fusion, tile) for name in ("example", "pinned")]
    return [None, changed == [False, True], None, no_pin]


def rows(python: str, target: Path) -> Iterator[tuple[str, Sequence[bool | None]]]:
    query = [python, "-c", "import jaxlib.version as v; print(v.__version__)"]
    stated = subprocess.check_output(query, text=True).strip()
    version = release(stated)
    # jax 0.5 fuses the example's slice, and makes no fusion of a plain matmul.
    proofs: dict[str, Callable[[Job], Sequence[bool | None]]] = (
        {"The A100 example": prove_example}
        if version[:2] == (0, 5)
        else {"Four matmuls": prove_layers, "Two library calls": prove_calls}
    )
    for form in ("new", "old") if version >= FIRST_WITH_NEW_FORMAT else ("old",):
        for model, prove in proofs.items():
            with tempfile.TemporaryDirectory() as folder:
                job = Job(python, version, target.resolve(), Path(folder), form)
                yield f"{stated} | {target.stem.upper()} | {form} | {model}", prove(job)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", action="append", required=True)
    parser.add_argument("targets", nargs="+", type=Path)
    arguments = parser.parse_args()
    print(f"| jax | GPU | Format | Model | {' | '.join(CHECKS)} |\n{'|---' * (4 + len(CHECKS))}|")
    words, is_proven = {True: "yes", False: "NO", None: "-"}, True
    for python in arguments.python:
        for target in arguments.targets:
            for lead, checks in rows(python, target):
                print(f"| {lead} | {' | '.join(words[one] for one in checks)} |", flush=True)
                is_proven &= False not in checks
    return 0 if is_proven else 1


if __name__ == "__main__":
    sys.exit(main())
