"""What to do where there is no pin: get the missing evidence, or use another remedy."""

from logwatch.fix.obstacle import Need
from logwatch.judge.jobs import Job
from logwatch.model.fix import FixReport
from logwatch.model.report import KernelReport, Report
from logwatch.xla import flags, frameworks

_DUMP_FLAGS = (
    f"--{flags.DUMP}=xla_dump --{flags.PASSES}=triton-gemm-rewriter "
    f"--{flags.AUTOTUNE_LOG[0]}=xla_dump/autotune.txt"
)
_GATHERED_BY_RERUN = {
    Need.DUMP: "a dump with every fusion, and an autotune log",
    Need.AUTOTUNE_LOG: "an autotune log and a dump of one run",
    Need.KEY: "a whole dump of this job, in which the module finishes compiling",
}
_REPLAY = "add --replay, on a machine with the job's GPU, and --python if its Python is another"
_STEPS = {
    Need.WHOLE_LOG: f"Give the job's whole log. Or measure the tiles: {_REPLAY}.",
    Need.REPLAY: f"Measure the tiles: {_REPLAY}. That needs a dump and an autotune log.",
    Need.GPU: "Replay on the job's kind of GPU, and give --python the job's Python.",
    Need.ONE_JOB: (
        "Give the log, the autotune log and the dump of one run on one kind of GPU, in which only "
        "this function is compiled if need be. Pins for the same file add up."
    ),
}
_AFTER_RUN = (
    "run --fix cannot prove this pin, but logwatch fix --replay can measure the tiles. Run with "
    "--keep, which names a folder DIR. Then, on the job's GPU: logwatch fix DIR/output --dump "
    "DIR/ranks -o FILE --replay"
)
#: In a report, the step that leads to this command has these words.
_POINTS_TO_FIX = "logwatch fix"


def steps_without_pin(kernel: KernelReport, need: Need | None, job: Job, is_run: bool) -> list[str]:
    """Return how to get what a pin needs, and then the kernel's other steps."""
    own = [_step(need, job, is_run)] if need else []
    others = [step for step in kernel.next_steps if _POINTS_TO_FIX not in step]
    if need is Need.REPLAY:
        others = [step for step in others if "--replay" not in step]
    if others and not own and others[0].startswith("Or "):
        others[0] = others[0][3].upper() + others[0][4:]
    return own + others


def update_steps(report: Report, result: FixReport) -> None:
    """Make the report of ``run --fix`` lead to what was done, and not to that option."""
    judged = {kernel.id: kernel for kernel in report.kernels}
    for one in result.kernels:
        kernel = judged[one.id]
        if one.why_not:
            kernel.next_steps = one.next_steps
        elif result.file:
            others = (step for step in kernel.next_steps if _POINTS_TO_FIX not in step)
            load = f"Load the pin that this run wrote: {'; '.join(result.file.commands)}"
            kernel.next_steps = [load, *others]


def _step(need: Need, job: Job, is_run: bool) -> str:
    if is_run:
        if need in _GATHERED_BY_RERUN:
            return "Run again with JAX_ENABLE_COMPILATION_CACHE=false, so that all is tuned anew."
        return _AFTER_RUN
    if need not in _GATHERED_BY_RERUN:
        return _STEPS[need]
    by_flags = f"XLA_FLAGS='{_DUMP_FLAGS}' and no cached tuning, then give --dump xla_dump"
    if job.framework in (frameworks.JAX, frameworks.UNKNOWN):
        by_flags += ". For JAX, logwatch run --fix FILE -- COMMAND does all of that"
    return f"Get {_GATHERED_BY_RERUN[need]}: rerun with {by_flags}."
