"""A remedy holds for the job's version of jax, or says for which versions it holds."""

import itertools
from typing import get_args

import pytest

from logwatch.judge.winner import tuning_of
from logwatch.model.report import Location
from logwatch.model.words import Side
from logwatch.xla.autotune_log.records import AutotuneEntry, Config
from logwatch.xla.frameworks import JAX, REACTANT, TENSORFLOW
from logwatch.xla.remedies import KernelKind, Versions, remedies_for, restarts_for, worded

RELEASES = [(0, 4, 30), (0, 4, 31), (0, 7, 1), (0, 7, 2), (0, 8, 0), (0, 8, 3), (0, 9, 0)]
RELEASES += [(0, 9, 2), (0, 10, 0), (0, 10, 1), (0, 10, 2), (0, 11, 0), (0, 11, 2), (0, 12, 1)]
CASES = list(itertools.product(KernelKind, get_args(Side), RELEASES))
FUSION, CALL, CONV = KernelKind.GEMM_FUSION, KernelKind.CUBLAS_CALL, KernelKind.CONVOLUTION


def only(version):
    return [Versions(version, version)]


@pytest.mark.parametrize(
    ("flag", "kind", "sides", "first", "last"),
    [
        ("cublas_fallback=false", FUSION, ["reference"], (0, 10, 1), (0, 11, 0)),
        ("enable_triton_gemm=false", FUSION, ["candidate"], (0, 4, 30), (0, 12, 1)),
        ("algorithm_denylist_path", CONV, ["candidate", "reference"], (0, 4, 30), (0, 7, 2)),
        ("enable_cublaslt", CALL, ["reference", "both"], (0, 4, 30), (0, 10, 1)),
        ("autotune_level=5", CALL, ["candidate"], (0, 4, 31), (0, 7, 1)),
    ],
)
def test_a_flag_is_advised_only_where_it_works(flag, kind, sides, first, last):
    advised = [
        (one, side, version)
        for one, side, version in CASES
        if flag in "".join(remedies_for(one, side, only(version))[0].flags)
    ]
    assert advised == [(kind, side, v) for side in sides for v in RELEASES if first <= v <= last]


@pytest.mark.parametrize("choose", [remedies_for, restarts_for])
def test_a_known_version_gets_one_remedy_and_every_flag_has_its_cost(choose):
    for kind, side, version in CASES:
        (remedy,) = choose(kind, side, only(version))
        assert bool(remedy.cost) == bool(remedy.flags)
        assert "(jax" not in worded([remedy], only(version), JAX)[0]


def test_a_dead_job_is_never_restarted_on_the_side_that_is_known_to_be_wrong():
    for version, side in itertools.product(RELEASES, ["reference", "both"]):
        assert "triton_gemm" not in str(restarts_for(FUSION, side, only(version)))


def test_an_unknown_version_gets_each_remedy_with_its_versions():
    anything = [Versions()]
    remedies = remedies_for(CALL, "reference", anything)
    true, false, rest = worded(remedies, anything, JAX)
    assert "cublaslt=true" in true
    assert "(jax up to 0.9.1)" in true
    assert "cublaslt=false" in false
    assert "(jax 0.9.2 to 0.10.1)" in false
    assert rest.startswith("change the version of cuBLAS")
    assert remedies_for(CALL, "reference", [Versions(last=(0, 10, 0))]) == remedies[:2]


def test_a_flag_comes_with_the_step_for_the_frameworks_own_cache():
    possible = only((0, 10, 2))
    remedies = remedies_for(FUSION, "reference", possible)
    assert "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES=none" in worded(remedies, possible, JAX)[0]
    assert "clear_scratchspaces!(Reactant)" in worded(remedies, possible, REACTANT)[0]
    assert "cache" not in worded(remedies, possible, TENSORFLOW)[0].lower()


@pytest.mark.parametrize(
    ("text", "versions"),
    [("0.6", [(0, 6, 0)]), ("0.6.2, 0.10.2.dev1", [(0, 6, 2), (0, 10, 2)]), ("0.6.2, x", [])],
)
def test_stated_versions(text, versions):
    assert [one.first for one in Versions.stated(text)] == versions


@pytest.mark.parametrize(("legacy", "winner"), [(True, "fast"), (False, "lean")])
def test_the_unified_autotuner_trades_two_microseconds_for_memory(legacy, winner):
    tried = {"fast": (8000, 4096), "lean": (9900, 16), "slow": (10_100, 0)}
    configs = [Config(None, name, time, scratch_bytes=size) for name, (time, size) in tried.items()]
    assert tuning_of(AutotuneEntry(1, legacy, configs), Location("log", 1)).winner.config == winner
