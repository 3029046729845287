"""Report on an autotune entry: which configuration won, and what the mismatches cost in speed."""

from dataclasses import replace

from logwatch.model.autotune import MISMATCHES, Basis, FailedConfig, Tuning, Winner
from logwatch.model.report import Location
from logwatch.xla.autotune_log.records import AutotuneEntry, Config
from logwatch.xla.results.configs import backend_title, config_key
from logwatch.xla.results.records import StoredResult

#: A word in ``selected_backend``, and the back end that it means.
_SELECTED = {"triton": "Triton", "blas": "cuBLAS", "cudnn": "cuDNN", "custom": "custom kernel"}
#: Settings and messages are cut to this many characters, as a message can hold a whole module.
_MAX_TEXT = 400
#: The unified autotuner gives up this much time for a configuration with less scratch memory.
_SCRATCH_WINDOW_NS = 2000


def tuning_of(entry: AutotuneEntry, where: Location) -> Tuning:
    """Return what the report says of one entry."""
    failed = [
        FailedConfig(
            config.backend,
            config.settings[:_MAX_TEXT],
            config.failure,
            config.message.strip().partition("\n")[0][:_MAX_TEXT],
            config.nanoseconds,
        )
        for config in sorted(entry.configs, key=_mismatches_first)
        if config.failure
    ]
    dropped = next((one for one in failed if one.reason in MISMATCHES and one.time_ns), None)
    winner = _winner(entry)
    lost, slowdown = _cost(winner, dropped)
    return Tuning(
        file=where.file,
        line=where.line,
        name=entry.name,
        shape=entry.shape,
        op_name=entry.op_name,
        device=entry.device,
        identical_fusions=entry.count,
        tried=len(entry.configs),
        failed=failed,
        winner=winner,
        fastest_dropped=dropped,
        time_lost_ns=lost,
        slowdown=slowdown,
    )


def state_winner(tuning: Tuning, entry: AutotuneEntry, stored: StoredResult) -> Tuning:
    """Put the winner that XLA stored in place of the one that was inferred, if the entry has it."""
    key = stored.backend, config_key(stored.settings)
    for config in entry.passed:
        if (backend_title(config.backend), config_key(config.settings)) == key:
            winner = Winner(
                config.backend, config.settings[:_MAX_TEXT], config.nanoseconds, "stated"
            )
            lost, slowdown = _cost(winner, tuning.fastest_dropped)
            return replace(tuning, winner=winner, time_lost_ns=lost, slowdown=slowdown)
    return tuning


def _cost(winner: Winner | None, dropped: FailedConfig | None) -> tuple[int | None, float | None]:
    """Return how much slower the winner is than a dropped one, in time and as a ratio."""
    if not (winner and winner.time_ns and dropped and dropped.time_ns):
        return None, None
    lost = max(winner.time_ns - dropped.time_ns, 0)
    return lost, round(1 + lost / dropped.time_ns, 4)


def _mismatches_first(config: Config) -> tuple[bool, bool, int]:
    return config.failure not in MISMATCHES, not config.nanoseconds, config.nanoseconds or 0


def _winner(entry: AutotuneEntry) -> Winner | None:
    """Infer the winner from the times. An autotune log names at most the winner's back end."""
    selected = (entry.selected_backend or "").lower()
    backend = next((name for word, name in _SELECTED.items() if word in selected), None)
    rivals = [config for config in entry.passed if backend in (None, config.backend)]
    timed = [config for config in rivals if config.nanoseconds]
    if len(rivals) == 1:
        best = rivals[0]
    elif timed:
        best = _best_of(timed, entry)
    else:
        return Winner(backend, None, None, "stated") if backend else None
    basis: Basis = "fastest_passed"
    if backend:
        basis = "stated" if len(rivals) == 1 else "fastest_of_stated_backend"
    return Winner(best.backend, best.settings[:_MAX_TEXT], best.nanoseconds, basis)


def _best_of(timed: list[Config], entry: AutotuneEntry) -> Config:
    fastest = min(config.nanoseconds or 0 for config in timed)
    limit = fastest if entry.legacy else fastest + _SCRATCH_WINDOW_NS
    close = [config for config in timed if (config.nanoseconds or 0) <= limit]
    return min(close, key=lambda config: (config.scratch_bytes, config.nanoseconds or 0))
