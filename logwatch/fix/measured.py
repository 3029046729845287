"""Find a right Triton tile by running it on a GPU, and holding its whole output against float64."""

from collections.abc import Collection, Sequence

from logwatch.fix.choice import Choice, fastest_first
from logwatch.fix.obstacle import Need, NoPinError
from logwatch.model.replay import Replay
from logwatch.parse.xla.autotune_entries import ParsedEntry
from logwatch.replay.options import UnavailableError
from logwatch.replay.replayer import Replayer
from logwatch.replay.sides import tile_of
from logwatch.xla.autotune_log.records import Config
from logwatch.xla.hlo import Operation

#: At most this many tiles of one fusion are measured, as each takes some seconds of a GPU.
MAX_TILES = 8


class TileMeter:
    """Measures tiles. After the first failure to reach a GPU, it does not try again."""

    def __init__(self, replayer: Replayer) -> None:
        self._replayer = replayer
        self._unavailable: str | None = None

    def choose(
        self,
        operation: Operation | None,
        entries: Sequence[ParsedEntry],
        earlier: Replay | None,
        devices: Collection[str],
        versions: Collection[str],
    ) -> Choice:
        """Return the fastest of the tiles that XLA rejected which proves to be right.

        Args:
            earlier: a replay of this fusion that has been made already.
            devices, versions: the job's GPUs and versions of jax, as far as its logs name them.

        Raises:
            NoPinError: none does, or they cannot be measured.
        """
        rejected = (config for parsed in entries for config in parsed.entry.mismatches)
        tiles = [config for config in fastest_first(rejected, entries) if tile_of(config.settings)]
        if not (tiles and operation and operation.role == "fusion"):
            raise NoPinError(
                "--replay measures only the Triton tiles of a GEMM fusion that is in the dump. "
                "Without it, a pin can rest on the logged values.",
                Need.DUMP if tiles else None,
            )
        right: list[tuple[Config, Replay]] = []
        faults = []
        for config in tiles[:MAX_TILES]:
            replay = self._replay(operation, tile_of(config.settings), earlier)
            _check_is_like_job(replay, devices, versions)
            if fault := _fault_of(replay):
                faults.append(fault)
                continue
            right.append((config, replay))
            if config.nanoseconds:  # XLA timed them, so the rest are slower
                break
        if not right:
            tried = f"{len(faults)} of {len(tiles)}" if tiles[MAX_TILES:] else str(len(faults))
            raise NoPinError(f"No tile passed its replay ({tried} tried). The first {faults[0]}.")
        return _fastest(right)

    def _replay(self, operation: Operation, tile: str | None, earlier: Replay | None) -> Replay:
        if earlier and earlier.candidate and earlier.candidate.tile == tile:
            return earlier
        try:
            if not self._unavailable:
                return self._replayer.replay(operation, tile)
        except UnavailableError as error:
            self._unavailable = str(error)
        raise NoPinError(f"It could not be measured: {self._unavailable}.", Need.GPU)


def _check_is_like_job(replay: Replay, devices: Collection[str], versions: Collection[str]) -> None:
    """A tile is other code on another GPU or with another jax, so a replay there shows nothing."""
    for what, used, jobs in (
        ("GPU", replay.device, devices),
        ("jax", replay.jax_version, versions),
    ):
        if used and jobs and used not in jobs:
            why = f"The replay's {what} is {used}, and the job's is {' or '.join(sorted(jobs))}."
            raise NoPinError(why, Need.GPU)


def _fault_of(replay: Replay) -> str | None:
    """Say what keeps a replay from clearing its tile, as the rest of a sentence about the tile."""
    triton = replay.candidate
    if replay.error or not triton:
        return f"could not be run: {replay.error}"
    if not replay.conclusion:
        return "ran on a CPU, which says nothing about Triton"
    if not triton.tile:
        return "was not applied by this jax"
    if not triton.same_fusion:
        return "ran in another fusion than the job's"
    if gate := next((gate for gate in triton.gates if gate.status == "fail"), None):
        return f"failed the gate {gate.name}: {gate.reason.rstrip('.')}"
    # It differed from cuBLAS in the job. If it does not here, it may fail only now and then.
    return None if replay.mismatches else "did not differ from cuBLAS as it did in the job"


def _fastest(right: list[tuple[Config, Replay]]) -> Choice:
    config, replay = min(right, key=lambda pair: pair[1].sides[0].microseconds or 0.0)
    covered = f"a sample of {replay.sampled:,}" if replay.sampled else f"all {replay.elements:,}"
    reason = (
        f"Replayed on {replay.device}, it failed no gate against float64 in {covered} elements."
    )
    if config.nanoseconds:
        return Choice(config, "replay", reason, len(right))
    triton, cublas = (round((side.microseconds or 0) * 1000) or None for side in replay.sides)
    return Choice(config._replace(nanoseconds=triton), "replay", reason, len(right), cublas)
