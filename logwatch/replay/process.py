"""Start a ``worker`` process, send it requests, and turn its failures into messages."""

import json
import os
import re
import select
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from logwatch.numerics.arrays import Array
from logwatch.replay.gates import Operands
from logwatch.replay.options import ReplayError, ReplayOptions, UnavailableError
from logwatch.xla.flags import names_a_file

WORKER_SCRIPT = Path(__file__).with_name("worker.py")
#: A job's flags that would overwrite its dump, or decide the side in the worker's place. Flags
#: that set a kernel's arithmetic are kept, so that the replayed kernel computes as the job's did.
UNWANTED_FLAG = re.compile(
    r"--\w*(?:dump|crash_on|autotun|hlo_passes"
    # Which back ends compete. From jax 0.11, the deterministic ones switch Triton off.
    r"|(?:enable|force)_triton_gemm\b|triton_gemm_any|cublas_fallback|cudnn_gemm_fusion_level"
    r"|deterministic_ops|config_assigner"
    # Which configuration they get.
    r"|force_config|override_triton_config|candidate_configs)"
)
#: Matches one flag, whose value may have spaces between quotes.
FLAG_PATTERN = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\S)+""")
#: A dumped fusion has had its split-K already. Old releases accept this only in XLA_FLAGS.
NO_SPLIT_K = "--xla_disable_hlo_passes=splitk-rewriter"
_SETTINGS = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "JAX_ENABLE_COMPILATION_CACHE": "false",
    "JAX_TRACEBACK_FILTERING": "off",
}
_DROPPED_VARIABLES = ("JAX_COMPILATION_CACHE_DIR", "JAX_DEFAULT_MATMUL_PRECISION", "TF_CPP_VMODULE")
#: A message quotes at most this many characters of an error.
_MAX_QUOTED = 300
#: Bytes kept of an unfinished line from the worker, and bytes read of its error log.
_MAX_REPLY, _ERROR_TAIL = 1 << 20, 8192


class WorkerProcess:
    """One running worker. Any failure closes it, as its GPU context may be broken.

    Its methods raise ``ReplayError``, and starting it raises ``UnavailableError``.
    """

    def __init__(self, options: ReplayOptions) -> None:
        self._options = options
        try:
            environment = _environment(options)
        except OSError as error:
            raise UnavailableError(
                f"the file that XLA_FLAGS names cannot be read: {error}"
            ) from error
        self._scratch = tempfile.TemporaryDirectory(prefix="logwatch-replay-")
        self._folder = Path(self._scratch.name)
        self._unread = b""
        self.is_closed = False
        try:
            with open(self._folder / "stderr", "wb") as errors:
                self._process = subprocess.Popen(
                    [options.python, str(WORKER_SCRIPT), self._scratch.name],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    env=environment,
                    process_group=0,
                )
        except (OSError, ValueError) as error:
            self._scratch.cleanup()
            cause = getattr(error, "strerror", None) or error
            if os.path.isdir(options.python):
                cause = "it is a folder; name the program, such as bin/python in it"
            raise UnavailableError(f"{options.python} cannot be run: {cause}") from error

    def start(self) -> dict[str, str]:
        """Return the platform, the device and the version of jax."""
        options = self._options
        try:
            return self._request(
                "start", "starting", platform=options.device, target=options.target
            )
        except ReplayError as error:
            raise UnavailableError(str(error)) from error

    def compile(self, source: str, options: dict[str, Any]) -> tuple[str, list[str]]:
        """Return the compiled text, and the options that this jax does not know."""
        code, text = self._folder / "fusion.py", self._folder / "compiled.txt"
        code.write_text(source)
        reply = self._request(
            "compile", "compiling", source=str(code), options=options, text=str(text)
        )
        return text.read_text(encoding="utf-8", errors="replace"), reply["unknown"]

    def run(self, buffers: Operands) -> Array:
        """Return the output buffer, flat."""
        paths = [str(self._folder / f"input{number}.npy") for number in range(len(buffers))]
        for path, buffer in zip(paths, buffers, strict=True):
            np.save(path, buffer)
        output = str(self._folder / "output.npy")
        self._request("run", "running", inputs=paths, output=output)
        return np.asarray(np.load(output))

    def seconds(self) -> float:
        """Return the time of one call on the last inputs."""
        return float(self._request("time", "timing")["seconds"])

    def close(self) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        # Kill the whole group, because --python may be a wrapper script, and XLA starts ptxas.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()
        # A process that is stuck in the GPU's driver outlives even that signal.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        self._scratch.cleanup()

    def _request(self, request: str, doing: str, **arguments: Any) -> dict[str, Any]:
        """Send a request, and return the reply. ``doing`` names the step in an error message."""
        assert self._process.stdin
        try:
            with suppress(BrokenPipeError):
                self._process.stdin.write(json.dumps({"do": request, **arguments}).encode() + b"\n")
                self._process.stdin.flush()
            reply = self._reply(doing)
            if "error" in reply:
                raise ReplayError(self._describe_error(reply, doing))
        except BaseException:
            self.close()
            raise
        return reply

    def _reply(self, doing: str) -> dict[str, Any]:
        assert self._process.stdout
        pipe, limit = self._process.stdout.fileno(), self._options.timeout
        deadline = time.monotonic() + limit
        waiting = select.poll()
        waiting.register(pipe, select.POLLIN)
        while True:
            *lines, self._unread = self._unread[-_MAX_REPLY:].split(b"\n")
            # A wrapper script may print lines of its own first.
            for line in lines:
                with suppress(ValueError, TypeError, KeyError):
                    return dict(json.loads(line[line.index(b'{"reply"') :])["reply"])
            left = deadline - time.monotonic()
            if left <= 0:
                raise ReplayError(
                    f"the worker was stopped after {limit:g} s of {doing}, its time-out"
                )
            if waiting.poll(min(left, 60) * 1000):
                if not (chunk := os.read(pipe, 1 << 16)):
                    raise ReplayError(self._describe_exit(doing))
                self._unread += chunk

    def _describe_exit(self, doing: str) -> str:
        try:
            status = self._process.wait(5)
        except subprocess.TimeoutExpired:
            return f"the worker stopped answering while {doing}"
        how = f"ended with status {status}"
        if status == -signal.SIGKILL:
            how = "was killed, perhaps for lack of memory,"
        elif status < 0:
            how = f"crashed ({signal.strsignal(-status)})"
        with open(self._folder / "stderr", "rb") as errors:
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - _ERROR_TAIL))
            lines = errors.read().decode(errors="replace").strip().splitlines()
        # XLA follows a fatal message with a stack trace.
        fatal = [line for line in lines if re.match(r"F\d{4} ", line)] or lines
        return f"the worker {how} while {doing}" + (f": {_short(fatal[-1])}" if lines else "")

    def _describe_error(self, reply: dict[str, Any], doing: str) -> str:
        python, cause = self._options.python, _short(reply["error"])
        if reply["kind"] == "no_jax":
            return (
                f"{python} cannot import jax and numpy ({cause}). Name the job's Python instead, "
                """or run pip install ".[replay]" in logwatch's checkout"""
            )
        if reply["kind"] == "no_device":
            return (
                f"there is no NVIDIA GPU that jax {reply['jax']} in {python} can use ({cause}). "
                "If the machine has one, give --python the job's Python"
            )
        if reply["kind"] == "no_memory":
            return f"the worker ran out of memory while {doing}; a job may hold the GPU's ({cause})"
        return f"the worker failed while {doing}: {cause}"


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}..."


def _environment(options: ReplayOptions) -> dict[str, str]:
    """Return the user's environment without the settings that would disturb a replay."""
    kept = {name: value for name, value in os.environ.items() if name not in _DROPPED_VARIABLES}
    own = kept.get("XLA_FLAGS", "")
    flags = FLAG_PATTERN.findall(
        Path(own).read_text(errors="replace") if names_a_file(own) else own
    )
    flags = [flag for flag in flags if not UNWANTED_FLAG.match(flag)]
    kept["XLA_FLAGS"] = " ".join([*flags, NO_SPLIT_K])
    if options.device == "cpu" or options.target:
        kept["JAX_PLATFORMS"] = "cpu"
    else:
        kept.pop("JAX_PLATFORMS", None)
    return kept | _SETTINGS
