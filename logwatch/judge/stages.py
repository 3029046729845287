"""The interface of an evidence stage.

The log alone always gives a verdict. A stage tries to improve on it with better evidence: HLO from
a dump, a matmul recovered by search, or a replay on a GPU. ``logwatch.analysis`` runs the stages.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

from logwatch.judge.describe import describe
from logwatch.judge.evidence import KernelEvidence
from logwatch.model.kernel import Kernel
from logwatch.model.report import KernelReport, Location, Notice


@dataclass(eq=False)
class JudgedKernel:
    """A kernel, with the evidence that the stages so far have found for it."""

    kernel: Kernel
    evidence: KernelEvidence = field(default_factory=KernelEvidence)
    #: Whether a stage has identified the operation, so that later ones need not look for it.
    is_settled: bool = False

    @property
    def is_open(self) -> bool:
        """Whether the operation is still unknown, and logged values could identify it."""
        return not self.is_settled and _has_values(self.kernel)

    @cached_property
    def report(self) -> KernelReport:
        """The report on the evidence. The analysis, which knows the files, sets ``first_seen``."""
        return describe(self.kernel, Location("", self.kernel.origin.line), self.evidence)


class StageResult(NamedTuple):
    kernels: list[JudgedKernel]
    #: What limited the stage.
    notices: list[Notice]


class Stage(Protocol):
    def run(self, kernels: Sequence[JudgedKernel]) -> StageResult:
        """Return all the kernels, in any order, with the evidence that this stage adds.

        Kernels that prove to be one operation come back as one, which holds the same Block objects
        and has their ids as aliases. A stage never changes a Kernel or a Block.
        """


def _has_values(kernel: Kernel) -> bool:
    """Say whether a kernel has values computed from XLA's test inputs, which logwatch knows."""
    return any(block.indices and block.source == "xla" for block in kernel.blocks)
