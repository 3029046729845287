"""Replay the fusions of some dumps, as ``logwatch replay`` does."""

from collections.abc import Callable, Sequence
from pathlib import Path

from logwatch.model.replay import Replay, ReplayReport
from logwatch.numerics.arrays import Array
from logwatch.read.sources import describe
from logwatch.replay.fusion import PreparedFusion, load_inputs
from logwatch.replay.fusion_index import ReplayTarget, find_fusions, short_list
from logwatch.replay.options import ReplayError, ReplayOptions, UnavailableError
from logwatch.replay.replayer import Replayer, outline
from logwatch.replay.reproducer import script_of
from logwatch.version import VERSION

_TRY_THE_CPU = "--device cpu runs it without a GPU, but says nothing about Triton or cuBLAS."


def replay_dumps(
    paths: Sequence[str],
    options: ReplayOptions,
    *,
    name: str | None,
    inputs_file: str | None,
    script_file: str | None,
    announce: Callable[[str], None],
    progress: Callable[[str], None] | None,
) -> ReplayReport:
    """Replay every fusion that holds a matmul, or only those of one ``name``.

    Args:
        paths: HLO files, dump folders and autotune logs.
        inputs_file: An .npz file with the user's own operands.
        script_file: Where to write a stand-alone reproducer. It is written first, so that the user
            has it even without a GPU.
        announce: Is given a message once that file is written.
        progress: Is given a message before each fusion.

    Raises:
        ReplayError: nothing can be replayed. The failure of a single fusion is in the report.
    """
    targets, notices = find_fusions(paths, name)
    if len(targets) > 1 and (script_file or inputs_file):
        raise _ambiguous(targets, "--repro" if script_file else "--inputs", name)
    if script_file:
        try:
            Path(script_file).write_text(script_of(PreparedFusion(*targets[0])))
        except OSError as error:
            raise ReplayError(f"{script_file}: {describe(error)}") from error
        announce(f"wrote {script_file}")
    own = load_inputs(inputs_file) if inputs_file else None
    try:
        replays = _replay_all(targets, options, own, progress)
    except UnavailableError as error:
        if "no NVIDIA GPU" in str(error):
            raise UnavailableError(f"{error}. {_TRY_THE_CPU}") from error
        raise
    return ReplayReport(schema=1, logwatch=VERSION, replays=replays, notices=notices)


def _ambiguous(targets: Sequence[ReplayTarget], option: str, name: str | None) -> ReplayError:
    operations = [target.operation for target in targets]
    listed = short_list(one.file if name else one.name for one in operations)
    remedy = "pass one of these files" if name else "name one with --kernel"
    return ReplayError(
        f"{option} is for one fusion, and there are {len(targets)}; {remedy}: {listed}"
    )


def _replay_all(
    targets: Sequence[ReplayTarget],
    options: ReplayOptions,
    own: Sequence[Array] | None,
    progress: Callable[[str], None] | None,
) -> list[Replay]:
    replays: list[Replay] = []
    with Replayer(options) as replayer:
        for done, target in enumerate(targets):
            if progress:
                progress(f"replaying {target.operation.name} ({done + 1} of {len(targets)})")
            try:
                replays.append(replayer.replay(*target, own))
            except UnavailableError as error:
                if not any(replay.sides for replay in replays):
                    raise
                # A kernel has taken the GPU down. What was measured before that still counts.
                for skipped in targets[done:]:
                    replays.append(outline(skipped.operation))
                    replays[-1].error = str(error)
                break
    return replays
