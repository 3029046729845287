"""Scripts that show a kernel's mismatch again, for the kernels whose HLO allows one."""

from collections.abc import Iterable
from contextlib import suppress

from logwatch.model.report import KernelReport


def reproducers_of(kernels: Iterable[KernelReport], limit: int | None) -> dict[str, str]:
    """Return scripts by kernel id, for the first ``limit`` kernels that can have one."""
    scripts: dict[str, str] = {}
    for kernel in kernels:
        if len(scripts) != limit and (script := _reproducer(kernel)):
            scripts[kernel.id] = script
    return scripts


def _reproducer(kernel: KernelReport) -> str | None:
    """Return what ``logwatch replay --repro`` writes. It holds none of the HLO's names or paths."""
    if "dot(" not in (kernel.hlo or ""):
        return None
    from logwatch.replay.fusion import PreparedFusion
    from logwatch.replay.options import ReplayError
    from logwatch.replay.reproducer import script_of
    from logwatch.replay.sides import failed_tile, has_two_sides
    from logwatch.xla.hlo import HloError, operations_in

    if not has_two_sides(kernel):
        return None
    with suppress(HloError, ReplayError):
        for operation in operations_in(kernel.hlo or ""):
            if operation.role == "fusion" and operation.contracts:
                return script_of(PreparedFusion(operation, failed_tile(kernel)))
    return None
