"""Results by kernel, for a process that judges the same kernels again and again."""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from logwatch.model.kernel import Kernel

Result = TypeVar("Result")

MAX_KERNELS = 4096


class VerdictCache(Generic[Result]):
    """Keeps the results that were used last. A kernel with new values is a new kernel."""

    def __init__(self) -> None:
        self._results: OrderedDict[bytes, Result] = OrderedDict()

    def of(self, kernel: Kernel, work_out: Callable[[], Result]) -> Result:
        return self.of_all([kernel], lambda _: [work_out()])[0]

    def of_all(
        self, kernels: Sequence[Kernel], work_out: Callable[[list[Kernel]], Sequence[Result]]
    ) -> list[Result]:
        """Return a result for each kernel. Those not known yet are worked out together."""
        keys = list(map(_contents, kernels))
        new = {key: k for key, k in zip(keys, kernels, strict=True) if key not in self._results}
        if new:
            self._results.update(zip(new, work_out(list(new.values())), strict=True))
        results = [self._results[key] for key in keys]
        for key in keys:
            self._results.move_to_end(key)
        while len(self._results) > MAX_KERNELS:
            self._results.popitem(last=False)
        return results


def _contents(kernel: Kernel) -> bytes:
    digest = hashlib.blake2b(digest_size=16)
    for block in kernel.blocks:
        stated = (block.source, block.check, block.name, block.hlo, block.sides_known)
        fields = (block.fields.components, block.fields.tolerance, block.fields.counts_non_finite)
        digest.update(ascii((stated, fields, block.indices, block.stated, block.extreme)).encode())
        digest.update(array("d", block.reference).tobytes())
        kept = {*block.drawn.values(), *(values for _, values in block.outstanding.values())}
        digest.update(b"".join(sorted(kept)))
    return digest.digest()
