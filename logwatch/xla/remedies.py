"""The one table of XLA settings that help with a mismatch, by the version of jax.

A flag that helps in one version can be ignored in the next, or turn the check off. The ranges come
from XLA's source at each release, and are those of CUDA builds.
"""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from logwatch.xla.autotuners import VERBOSE_ENVIRONMENT

Version = tuple[int, ...]
_OLDEST, _NEWEST = (0,), (1 << 30,)


class Versions(NamedTuple):
    """The releases of jax from ``first`` to ``last``, both included."""

    first: Version = _OLDEST
    last: Version = _NEWEST

    def meets(self, other: "Versions") -> bool:
        """Say whether two ranges have a release in common."""
        return self.first <= other.last and other.first <= self.last

    def __str__(self) -> str:
        first, last = (".".join(map(str, version)) for version in self)
        if self.first == _OLDEST:
            return f"up to {last}"
        return f"{first} and later" if self.last == _NEWEST else f"{first} to {last}"


class Symptom(Enum):
    """What a remedy is for."""

    WRONG_CUBLAS_FOR_FUSION = auto()
    WRONG_FIRST_CUBLAS_ALGORITHM = auto()
    WRONG_LATER_CUBLAS_ALGORITHM = auto()
    WRONG_CUDNN_ALGORITHM = auto()
    NO_VALUES = auto()


class Remedy(NamedTuple):
    symptom: Symptom
    versions: Versions
    advice: str

    @property
    def step(self) -> str:
        """The advice, with the versions for which it holds."""
        return f"With jax {self.versions}: {self.advice}"


#: jax's compilation cache also keeps the autotuner's winners, under keys that hold no flags.
_RETUNE = "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES=none"
_VERBOSE = " ".join(map("=".join, VERBOSE_ENVIRONMENT.items()))
_CHANGE_CUBLAS = "Change the version of cuBLAS, or this matmul's sizes or type."

REMEDIES = (
    # Where cuBLAS is still the reference, xla_gpu_cublas_fallback=false only fails the compilation.
    Remedy(
        Symptom.WRONG_CUBLAS_FOR_FUSION,
        Versions(last=(0, 8, 3)),
        f"cuBLAS, the faulty reference, always vetoes the right candidates. {_CHANGE_CUBLAS}",
    ),
    Remedy(
        Symptom.WRONG_CUBLAS_FOR_FUSION,
        Versions((0, 9, 0), (0, 10, 0)),
        "do not turn off the fallback to cuBLAS, the faulty reference, as nothing is checked then. "
        + _CHANGE_CUBLAS,
    ),
    Remedy(
        Symptom.WRONG_CUBLAS_FOR_FUSION,
        Versions((0, 10, 1), (0, 11, 0)),
        "avoid cuBLAS, the faulty reference, with XLA_FLAGS=--xla_gpu_cublas_fallback=false. "
        f"Set {_RETUNE} too, or a cached winner stays in use. Triton's configurations then only "
        "check each other, which --fail-on counts as a gap.",
    ),
    Remedy(
        Symptom.WRONG_CUBLAS_FOR_FUSION,
        Versions(first=(0, 11, 1)),
        f"cuBLAS, the faulty reference, appears to veto the right candidates. {_CHANGE_CUBLAS}",
    ),
    Remedy(
        Symptom.WRONG_FIRST_CUBLAS_ALGORITHM,
        Versions(last=(0, 9, 1)),
        "avoid the reference, the first cuBLAS algorithm that ran, by trying the other library: "
        "XLA_FLAGS=--xla_gpu_enable_cublaslt=true (false if the job has it on).",
    ),
    Remedy(
        Symptom.WRONG_FIRST_CUBLAS_ALGORITHM,
        Versions((0, 9, 2), (0, 10, 1)),
        "avoid the faulty cuBLAS algorithm by trying the other library: "
        "XLA_FLAGS=--xla_gpu_enable_cublaslt=false.",
    ),
    Remedy(
        Symptom.WRONG_FIRST_CUBLAS_ALGORITHM,
        Versions(first=(0, 10, 2)),
        f"no flag chooses another library for a cuBLAS call. {_CHANGE_CUBLAS}",
    ),
    Remedy(
        Symptom.WRONG_LATER_CUBLAS_ALGORITHM,
        Versions(last=(0, 4, 30)),
        "the GEMM picker cannot drop what mismatches, so upgrade jax.",
    ),
    Remedy(
        Symptom.WRONG_LATER_CUBLAS_ALGORITHM,
        Versions((0, 4, 31), (0, 7, 1)),
        "make the GEMM picker drop what mismatches: XLA_FLAGS=--xla_gpu_autotune_level=5. "
        f"Set {_RETUNE} too, or a cached winner stays in use.",
    ),
    Remedy(
        Symptom.WRONG_CUDNN_ALGORITHM,
        Versions(last=(0, 7, 2)),
        "avoid the faulty cuDNN algorithm: upgrade cuDNN, or list it in a file for "
        f"XLA_FLAGS=--xla_gpu_algorithm_denylist_path=FILE, with {_RETUNE}.",
    ),
    Remedy(
        Symptom.WRONG_CUDNN_ALGORITHM,
        Versions(first=(0, 8, 0)),
        "XLA ignores its denylist of cuDNN algorithms. Change the version of cuDNN, or this "
        "convolution's sizes or type.",
    ),
    Remedy(
        Symptom.NO_VALUES,
        Versions(last=(0, 8, 3)),
        f"get the values of a GEMM fusion by a rerun with {_VERBOSE}.",
    ),
    Remedy(
        Symptom.NO_VALUES,
        Versions((0, 9, 0), (0, 11, 0)),
        "no setting prints the values. Measure both sides with logwatch replay, on a dump.",
    ),
    Remedy(
        Symptom.NO_VALUES,
        Versions(first=(0, 11, 1)),
        f"get the values by a rerun with {_VERBOSE}. They are printed from 0.11.2 on.",
    ),
)

#: The versions that have each autotuner. They bound the version of a log that names none.
AUTOTUNER_VERSIONS = {
    "triton_tilings": Versions(last=(0, 4, 30)),
    "gemm_fusion": Versions(last=(0, 8, 3)),
    "gemm": Versions(last=(0, 7, 1)),
    "conv": Versions(last=(0, 7, 2)),
    "unified": Versions(first=(0, 7, 2)),
}
_SYMPTOM_OF = {remedy.step: remedy.symptom for remedy in REMEDIES}


def steps_for(symptom: Symptom, possible: Iterable[Versions]) -> list[str]:
    """Return the advice for each range of versions that the job could be in."""
    possible = list(possible)
    return [
        remedy.step
        for remedy in REMEDIES
        if remedy.symptom is symptom and any(map(remedy.versions.meets, possible))
    ]


def narrowed(steps: Iterable[str], known: list[Version]) -> list[str]:
    """Replace each step from this table by the advice for the job's ``known`` versions."""
    exact = [Versions(version, version) for version in known]
    groups = (steps_for(_SYMPTOM_OF[s], exact) if s in _SYMPTOM_OF else [s] for s in steps)
    return list(dict.fromkeys(step for group in groups for step in group))
