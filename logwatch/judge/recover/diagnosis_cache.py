"""Diagnose a kernel against a recovered matmul, and cache the answer."""

import hashlib
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache

from logwatch.group.identity import content_order
from logwatch.judge.hlo_match.diagnosis import Diagnosis, diagnose
from logwatch.judge.recover.matmul import Matmul
from logwatch.model.kernel import Kernel
from logwatch.xla.hlo import operations_in

#: It bounds the memory of a watcher, which lives long.
_CACHE_SIZE = 2048


def diagnosis_of(matmul: Matmul, kernel: Kernel) -> Diagnosis | None:
    evidence = [
        (
            content_order(block),
            block.trials(),
            block.extreme,
            block.stated,
            sorted(block.fields.printed.items()),
        )
        for block in kernel.blocks
    ]
    slot = _slot(matmul, hashlib.sha256(repr(evidence).encode()).digest())
    if not slot:
        operation = replace(operations_in(matmul.hlo())[0], name=None)
        slot.append(diagnose(operation, kernel, "recovered"))
    # The caller may change its copy.
    return deepcopy(slot[0])


@lru_cache(maxsize=_CACHE_SIZE)
def _slot(matmul: Matmul, evidence: bytes) -> list[Diagnosis | None]:
    """Return a list to keep the answer in, so that the cache holds a digest and not the kernel."""
    return []


def forget_diagnoses() -> None:
    _slot.cache_clear()
