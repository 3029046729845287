"""Run jobs in a child process, which is started when there is work and ended when there is none."""

import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress

from logwatch.monitor.judging.jobs import JobResult, WorkerJob

#: An idle child is ended after this long, which frees NumPy's memory. Jobs come in bursts.
_IDLE_SECONDS = 30.0
#: The child is replaced after so many jobs, as its caches would outgrow the watcher itself.
_JOBS_PER_PROCESS = 16
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
#: -P keeps the current folder off the path: it may be a watched one, with a job's own modules.
_COMMAND = [sys.executable, "-P", "-c", "from logwatch.monitor.judging.jobs import main; main()"]


class JudgeProcess:
    def __init__(self, cpu_share: float) -> None:
        self._command = [*_COMMAND, str(cpu_share)]
        self._process: subprocess.Popen[bytes] | None = None
        self._thread: threading.Thread | None = None
        self._result: JobResult | None = None
        self._last_used = 0.0
        self._jobs = 0

    @property
    def is_busy(self) -> bool:
        return self._thread is not None

    def submit(self, job: WorkerJob) -> None:
        # Pickled here: the blocks go on changing while the thread waits for the child.
        request = pickle.dumps(job)
        self._thread = threading.Thread(target=self._run, args=[request], daemon=True)
        self._thread.start()

    def result(self) -> JobResult | None:
        """Return the result of the current job, or None while it runs."""
        if self._thread is None or self._thread.is_alive():
            return None
        self._thread, self._last_used = None, time.monotonic()
        return self._result

    def rest(self) -> None:
        """End the process if it has had no work for a while."""
        if self._thread is None and time.monotonic() - self._last_used > _IDLE_SECONDS:
            self._end_process()

    def close(self) -> None:
        while self._thread and self._thread.is_alive():
            if process := self._process:
                process.kill()
            self._thread.join(0.05)
        self._end_process()

    def _run(self, request: bytes) -> None:
        try:
            self._jobs += 1
            is_spent = self._jobs % _JOBS_PER_PROCESS == 0
            if self._process is None or self._process.poll() is not None or is_spent:
                self._end_process()
                self._process = subprocess.Popen(
                    self._command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | _ONE_THREAD,
                    process_group=0,  # Ctrl-C is for the watcher
                )
            assert self._process.stdin
            assert self._process.stdout
            self._process.stdin.write(request)
            self._process.stdin.flush()
            self._result = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            status = self._end_process()
            cause = error if status is None else f"exit status {status}"
            self._result = JobResult(failure=f"the judging process failed ({cause})")

    def _end_process(self) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        process.kill()
        with suppress(OSError), process:  # closes its pipes
            pass
        return process.wait()
