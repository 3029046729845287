"""Compile and run one side of a fusion, in a process of its own.

This file runs under the job's Python (3.10 or later), and so imports only jax and numpy. Each line
of standard input is a JSON request, and gets one line of JSON in reply. Source, compiled text and
arrays travel as files.
"""

import json
import os
import select
import shutil
import statistics
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

#: A time is the median of this many batches, each of about this length and at most so many calls.
_BATCHES = 7
_BATCH_SECONDS = 0.02
_MAX_CALLS = 200


class RequestHandler:
    """Each public method answers the request of the same name."""

    def start(self, platform: str, target: str | None) -> dict[str, Any]:
        """Pick the device. With a ``target``, that is a GPU that can only be compiled for."""
        import jax
        import numpy

        self._jax, self._numpy = jax, numpy
        jax.config.update("jax_enable_x64", True)  # type: ignore[no-untyped-call]
        self._device: Any
        if target:
            from jax.experimental import topologies

            self._device = topologies.get_topology_desc(
                platform="cuda", target_config=target, topology="1x1x1"
            ).devices[0]
        else:
            try:
                self._device = jax.devices("cuda" if platform == "gpu" else "cpu")[0]
            except RuntimeError as error:
                return {"error": str(error), "kind": "no_device", "jax": jax.__version__}
        return {
            "platform": self._device.platform,
            "device": self._device.device_kind,
            "jax": jax.__version__,
        }

    def compile(self, source: str, options: dict[str, Any], text: str) -> dict[str, Any]:
        """Compile a fusion. Drop the options that this jax lacks, and name them in the reply."""
        jax = self._jax
        scope: dict[str, Any] = {}
        exec(Path(source).read_text(), scope)
        self._operands = scope["OPERANDS"]
        # A mesh of one device is spelled alike in every release, unlike a single-device sharding.
        mesh = jax.sharding.Mesh([self._device], ("device",))
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
        shapes = [jax.ShapeDtypeStruct(s, t, sharding=sharding) for s, t in self._operands]
        lowered = jax.jit(scope["fusion"], keep_unused=True).lower(*shapes)
        unknown: list[str] = []
        while True:
            known = {name: value for name, value in options.items() if name not in unknown}
            try:
                self._compiled = lowered.compile(compiler_options=known or None)
                break
            except Exception as error:
                named = [n for n in known if f"No such compile option: '{n}'" in str(error)]
                if not named:
                    raise
                unknown += named
        Path(text).write_text(self._compiled.as_text() or "", encoding="utf-8")
        return {"unknown": unknown}

    def run(self, inputs: list[str], output: str) -> dict[str, Any]:
        numpy = self._numpy
        self._arguments = [
            self._jax.device_put(numpy.load(path).astype(dtype), self._device)
            for path, (_, dtype) in zip(inputs, self._operands, strict=True)
        ]
        result = numpy.asarray(self._compiled(*self._arguments))
        is_wide = result.dtype.itemsize >= 4 and result.dtype != numpy.float32
        numpy.save(output, result.astype("float64" if is_wide else "float32").ravel())
        return {}

    def time(self) -> dict[str, Any]:
        """Time calls on the last inputs. They are queued in batches, as a job queues them."""
        once = max(self._batch(1), 1e-6)
        calls = max(1, min(_MAX_CALLS, int(_BATCH_SECONDS / once)))
        return {"seconds": statistics.median(self._batch(calls) for _ in range(_BATCHES))}

    def _batch(self, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = self._compiled(*self._arguments)
        result.block_until_ready()
        return (time.perf_counter() - start) / calls


def _answer(handler: RequestHandler, request: dict[str, Any]) -> Any:
    try:
        return getattr(handler, request.pop("do"))(**request)
    except ImportError as error:
        return {"error": str(error), "kind": "no_jax"}
    except Exception as error:
        text = f"{type(error).__name__}: {error}"
        is_memory = isinstance(error, MemoryError) or "out of memory" in text.lower()
        return {"error": text[:2000], "kind": "no_memory" if is_memory else "failed"}


def _exit_with_parent(parent: int) -> None:
    """Exit once logwatch has gone, so that a kernel which hangs does not hold the GPU."""
    # Behind a wrapper script the parent lives on, but the pipe of requests is hung up.
    requests = select.poll()
    requests.register(0, select.POLLHUP)
    while os.getppid() == parent and not requests.poll(1000):
        pass
    _exit()


def _exit() -> None:
    """Remove the folder of buffers, since logwatch may no longer be there to, and exit."""
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    os._exit(0)


def main() -> None:
    # Whatever libraries print goes to standard error, and cannot be taken for a reply.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    handler = RequestHandler()
    with suppress(BrokenPipeError):
        for line in sys.stdin:
            print(
                json.dumps({"reply": _answer(handler, json.loads(line))}), file=replies, flush=True
            )
    _exit()


if __name__ == "__main__":
    main()
