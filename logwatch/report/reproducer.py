"""The script that shows a kernel's mismatch again, where its HLO allows one."""

from contextlib import suppress

from logwatch.model.report import KernelReport

ABOUT = (
    "This script runs the fusion through Triton and through cuBLAS, on the autotuner's inputs. It "
    "needs jax and an NVIDIA GPU. It was written from the HLO, and was not run for this report."
)


def reproducer(kernel: KernelReport) -> str | None:
    """Return what ``logwatch replay --repro`` writes. It holds no name or path of the HLO."""
    if "dot(" not in (kernel.hlo or ""):
        return None
    from logwatch.replay.options import ReplayError
    from logwatch.replay.reproducer import script_of
    from logwatch.replay.sides import failed_tile, has_two_sides
    from logwatch.replay.task import PreparedFusion
    from logwatch.xla.hlo import HloError, operations_in

    if not has_two_sides(kernel):
        return None
    with suppress(HloError, ReplayError):
        for operation in operations_in(kernel.hlo or ""):
            if operation.role == "fusion" and operation.contracts:
                return script_of(PreparedFusion(operation, failed_tile(kernel)))
    return None
