"""Run the job with XLA's tolerance tightened, and keep what XLA writes. This needs only jax."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpu_check import job
from gpu_check.job import JobResult
from gpu_check.processes import Finished, Runner, read_text
from logwatch.xla import flags
from logwatch.xla.autotuners import VERBOSE_ENVIRONMENT

JOB_FILE = "job.py"
#: The least that shows in the six digits that XLA prints.
TOLERANCE = 1e-5
#: For a program on which that found nothing: this fails on any differing bit.
TIGHTER = 1e-8
#: For one on which XLA printed no values. It does so only if the first of cuBLAS's algorithms is in
#: the majority, and at this tolerance they agree with one another.
LOOSER = 2e-4
#: Shares of the test's time. A first import from a network disk is slow, and so is tuning with few
#: cores. If every capture hangs, a third of the time is still left.
_DEVICE_SHARE, _JOB_SHARE = 0.15, 0.17

#: Each flag's names, the oldest first, and its value.
_TOLERANCE_NAMES = ("xla_gpu_autotune_gemm_rtol", "xla_autotune_rtol")
_FLAGS: dict[tuple[str, ...], str] = {
    _TOLERANCE_NAMES: "{tolerance:g}",
    (flags.DUMP,): "{folder}/dump",
    (flags.PASSES,): "triton-gemm-rewriter",
    (flags.FUSIONS,): "true",
    flags.AUTOTUNE_LOG: "{folder}/autotune.txt",
    ("xla_gpu_dump_autotune_results_to", "xla_dump_autotune_cache_to"): "{folder}/results.txt",
    # This pass would cut each long sum into short ones before tuning.
    ("xla_disable_hlo_passes",): "splitk-rewriter",
    # Without this, old releases give a plain matmul to cuBLAS, and compare it with nothing.
    ("xla_gpu_triton_gemm_any",): "true",
}
#: The one flag of the user's that is kept, as XLA may not find CUDA without it.
_CUDA_FOLDER = "xla_gpu_cuda_data_dir"
_SETTINGS = {
    "JAX_ENABLE_COMPILATION_CACHE": "false",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # Keeps folders out of the HLO. An autotune log holds it in binary, where none can be cut out.
    "JAX_HLO_SOURCE_FILE_CANONICALIZATION_REGEX": ".*/",
}
_REFUSAL = re.compile(r"(?:Unknown flags? in XLA_FLAGS:|Couldn't interpret value .* for flag)(.*)")
#: Before jax 0.9, XLA compiles for an absent GPU only with tuning off, and says this otherwise.
_NEEDS_A_DEVICE = "Expect autotune result cache hit for deviceless compilation"
_NO_DEVICE = re.compile(
    r"No module named '(?:jax|jaxlib|numpy)'|Unknown backend|Unable to initialize backend"
    r"|topology not implemented"
)
_MISMATCH = re.compile(r"WRONG[ _]RESULT|Results do not match the ref|Results mismatch between")
_VALUES = re.compile(r"Difference at \d+: |linear index \d+\)?: actual ")
_GEMM_FUSION = re.compile(r" fusion\(.*__triton_(?:nested_)?gemm")


@dataclass(frozen=True)
class Capture:
    """One run of the job, and the files in its folder."""

    program: str
    folder: Path
    tolerance: float
    finished: Finished
    #: None if the job did not get to its end.
    result: JobResult | None

    @property
    def log(self) -> Path:
        return self.folder / "job.log"

    @property
    def dump(self) -> Path:
        return self.folder / "dump"

    @property
    def autotune_log(self) -> Path:
        return self.folder / "autotune.txt"

    @property
    def evidence(self) -> list[Path]:
        """What XLA wrote of the files that ``--dump`` takes. If all is pinned, it logs nothing."""
        files = (self.dump, self.autotune_log, self.folder / "results.txt")
        return [file for file in files if file.is_dir() or read_text(file)]

    def lacks_device(self) -> bool:
        """Say whether jax or the device is missing. After any other failure, a job may yet work."""
        return not self.result and bool(_NO_DEVICE.search(read_text(self.log)))

    def mismatches(self) -> int:
        """Count the configurations that mismatched, without logwatch's parser."""
        files = (self.log, self.autotune_log)
        return max(len(_MISMATCH.findall(read_text(file))) for file in files)

    def has_values(self) -> bool:
        return any(_VALUES.search(read_text(file)) for file in (self.log, self.autotune_log))

    def gemm_fusions(self) -> int:
        """Count the fusions that XLA formed for tuning."""
        files = self.dump.glob("*long_sums*after_triton-gemm-rewriter*")
        return max((len(_GEMM_FUSION.findall(read_text(file))) for file in files), default=0)


class Capturer:
    """Runs the job in ``python``, on ``where``: gpu, cpu, or a file that describes a GPU."""

    def __init__(self, runner: Runner, python: str, where: str) -> None:
        self.python, self.where = python, where
        #: The flags that this XLA has refused.
        self.unknown: set[str] = set()
        self._runner = runner
        self._can_tune = True
        shutil.copy(job.__file__, runner.folder / JOB_FILE)

    @property
    def can_tighten(self) -> bool:
        return not self.unknown.issuperset(_TOLERANCE_NAMES)

    def settings(self) -> dict[str, str]:
        """Return the variables for any process that uses jax."""
        cuda = flags.parsed(os.environ.get("XLA_FLAGS", "")).get(_CUDA_FOLDER)
        # Some CUDA plugins look for a driver as they load.
        absent = {} if self.where in ("gpu", "cpu") else {"JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}
        return (
            _SETTINGS
            | absent
            | {
                "JAX_PLATFORMS": "cuda,cpu" if self.where == "gpu" else "cpu",
                "XLA_FLAGS": flags.spelled(_CUDA_FOLDER, cuda) if cuda else "",
            }
        )

    def run(
        self,
        program: str,
        name: str,
        tolerance: float = TOLERANCE,
        more: Mapping[str, str] | None = None,
    ) -> Capture:
        """Run a program into the folder ``name``, with ``more`` variables and XLA_FLAGS.

        A flag that XLA does not know ends the process. The job is then run again with that flag's
        next name, or without it.
        """
        folder = self._runner.folder / name
        log, result_file = folder / "job.log", folder / "job.json"
        command = [self.python, JOB_FILE, program, self.where, f"{name}/{result_file.name}"]
        share = _DEVICE_SHARE if program == job.DEVICE else _JOB_SHARE
        while True:
            own = self._flags(name, tolerance)
            settings = self.settings() | VERBOSE_ENVIRONMENT
            given = [settings["XLA_FLAGS"], *map(flags.spelled, own, own.values())]
            settings |= more or {}
            given.append((more or {}).get("XLA_FLAGS", ""))
            settings["XLA_FLAGS"] = " ".join(filter(None, given))
            finished = self._runner.run(command, settings, share=share, log=log)
            if finished.status == 0 or not self._adapt(read_text(log), own):
                break
            shutil.rmtree(folder)
        result = JobResult(**json.loads(read_text(result_file))) if finished.status == 0 else None
        return Capture(program, folder, tolerance, finished, result)

    def _adapt(self, log: str, own: Mapping[str, str]) -> bool:
        """Change the flags as a failed job's log asks, and say whether any has changed."""
        if self._can_tune and _NEEDS_A_DEVICE in log:
            self._can_tune = False
            return True
        refused = own.keys() & set(re.findall(r"\w+", " ".join(_REFUSAL.findall(log))))
        is_news = not refused <= self.unknown
        self.unknown |= refused
        return is_news

    def _flags(self, folder: str, tolerance: float) -> dict[str, str]:
        chosen = {} if self._can_tune else {"xla_gpu_autotune_level": "0"}
        for names, value in _FLAGS.items():
            if name := next((name for name in names if name not in self.unknown), None):
                chosen[name] = value.format(folder=folder, tolerance=tolerance)
        return chosen
