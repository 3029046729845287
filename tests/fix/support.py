"""Synthetic files of a job whose cuBLAS is wrong, in each of XLA's forms."""

import json
import re
import shutil
from typing import NamedTuple

from typer.testing import CliRunner

from logwatch.cli import make_app
from logwatch.xla.results.reader import read_results
from tests.support import EXAMPLE, ROOT, Thread, encode
from tests.synthetic import autotune_logs
from tests.synthetic.autotune_logs import text

EXAMPLE_DUMP = ROOT / "examples/fix/dump"
[RESULTS] = EXAMPLE_DUMP.glob("*.pbtxt")
[KEY] = read_results(str(RESULTS)).results
NAME = "gemm_fusion_dot"
_PRINTED = re.findall(r"at (\d+): (\S+), expected (\S+)", EXAMPLE.read_text())
#: The A100 log's samples, in which the candidate is wrong, and the same with cuBLAS wrong.
UNSWAPPED = [(int(index), float(one), float(other)) for index, one, other in _PRINTED]
SWAPPED = [(index, reference, candidate) for index, candidate, reference in UNSWAPPED]
BOTH_WRONG = [(index, 0.0, reference) for index, _, reference in SWAPPED]


class Tried(NamedTuple):
    """A configuration: a tile as M, N, K and warps, or else a kind of settings and its fields."""

    config: tuple
    nanoseconds: int
    failure: str | None = None
    #: The values of its message, as jax 0.11.2 and later give them.
    samples: list | None = None

    @property
    def settings(self):
        if isinstance(self.config[0], str):
            return self.config
        names = ("block_m", "block_n", "block_k", "num_warps")
        fields = [*zip(names, self.config, strict=True), ("num_stages", 1), ("num_ctas", 1)]
        return "triton", fields


CUBLAS = Tried(("gemm", []), 9200)
SLOW, FAST = Tried((16, 16, 16, 4), 4100, "wrong"), Tried((32, 16, 16, 2), 3100, "wrong")


class NewKey(NamedTuple):
    device: str = "f568469d2ece8568"
    fingerprint: str = "1f320a7651979f2ed6c1bb6faf1eb327"
    codegen_version: str = "c68ca317b0477d45"
    backend_versions: tuple = (("CUBLASLT_FISSION", "12.9"), ("TRITON", "a77e7c79"))


def job_log(*blocks, head=()):
    thread = Thread()
    return encode([*head, *(line for samples in blocks for line in thread.block(samples))])


def autotune_entry(form, tries, name=NAME, key=None, size=64, split_k=True, call=None):
    """Return one entry of an autotune log, for an f32 output of so many elements.

    It is a fusion's, unless ``call`` is the HLO of a library call.
    """
    if form == "profiles":
        return _profiles(tries, name, key or NewKey(), size, call)
    results = []
    for one in tries:
        kind, fields = one.settings
        fields = [*fields, *([("split_k", 1)] if kind == "triton" and split_k else [])]
        failure = [("failure", _failure(one, form, "msg", size))] if one.failure else []
        results.append(("results", [*failure, _time(one), (kind, fields)]))
    if form == "legacy":
        return text([("logs", [*results, ("fusion_name", name.encode())])])
    packed = autotune_logs.binary((1, name.encode()), (2, b"custom-call" if call else b"fusion"))
    instruction = [("type_url", b"type.googleapis.com/xla.HloInstructionProto"), ("value", packed)]
    return text([("logs", [("instr", instruction), *results])])


def _profiles(tries, name, key, size, call):
    backends = {"triton": "TRITON", "gemm": "CUBLASLT_FISSION", "algorithm": "CUDNN"}
    backends |= {"gemm": "CUBLASLT"} if call else {}
    fields = [("hlo_fingerprint", key.fingerprint.encode())]
    for one in tries:
        config = [("backend", backends[one.settings[0]]), ("backend_config", [one.settings])]
        if one.failure:  # XLA gives these no time
            failure = _failure(one, "profiles", "message", size)
            fields.append(("failed_configs", [("config", config), *failure]))
        else:
            fields.append(("config_profiles", [("config", config), _time(one)]))
    hlo = call or f"%{name} = f32[{size}]{{0}} fusion(%a), calls=%c"
    fields.append(("hlo_text", hlo.encode()))
    header = [("device", key.device.encode()), ("codegen_version", key.codegen_version.encode())]
    for backend, version in key.backend_versions:
        pair = [("key", backend.encode()), ("value", version.encode())]
        header.append(("per_backend_versions", pair))
    return text([*header, ("instruction_profiles", fields)])


def _time(one):
    return "run_time", [("nanos", one.nanoseconds)]


def _failure(one, form, field, size):
    message = None
    if one.samples:
        message = autotune_logs.value_report(one.samples).replace("900 / 8192", f"10 / {size}")
        message = message.replace("tolerance: 0.01", "tolerance: 0.1")
    return autotune_logs.failure(autotune_logs.Try(0, 0, one.failure, message), form, field)


def furnish(folder, log=None, autotune=None):
    """Write the example's dump with another log and autotune log, and return fix's arguments."""
    shutil.copytree(EXAMPLE_DUMP, folder / "dump")
    (folder / "job.log").write_bytes(job_log(SWAPPED, SWAPPED) if log is None else log)
    if autotune is not None:
        (folder / "dump/autotune.txt").write_text(autotune)
    return [folder / "job.log", "--dump", folder / "dump", "-o", folder / "pins.txt"]


def fix(*arguments):
    return CliRunner().invoke(make_app(), ["fix", *map(str, arguments)], catch_exceptions=False)


def fixed(*arguments):
    """Return the exit status and the JSON report."""
    done = fix(*arguments, "--format", "json")
    assert done.stdout, done.stderr
    return done.exit_code, json.loads(done.stdout)
