"""Prove, with no GPU, that each fusion's two sides compile to Triton and to cuBLAS.

    .venv/bin/python benchmarks/gpu_compile.py --python CUDA_VENV/bin/python DUMPS TARGET...

That Python needs jax[cuda12]. DUMPS is a folder of XLA dumps. Each TARGET describes a GPU, as the
text of a GpuTargetConfigProto. Each fusion goes through the code and the
worker of ``logwatch replay``, once with XLA's choice of tile and once with a forced one.
The status is 1 if a side is not what was asked for.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from logwatch.replay.fusion import PreparedFusion
from logwatch.replay.fusion_index import find_fusions
from logwatch.replay.options import ReplayError, ReplayOptions
from logwatch.replay.replayer import Replayer
from logwatch.xla.hlo import Operation

TILE = "block_m: 16 block_n: 64 block_k: 128 split_k: 1 num_stages: 2 num_warps: 8 num_ctas: 1"
COLUMNS = ("Triton and cuBLAS", "with the forced tile", "fused as in the dump")


def fusions_in(dumps: Path) -> list[tuple[str, Operation]]:
    found = []
    for folder in sorted(dumps.iterdir()):
        try:
            found += [(folder.name, one.operation) for one in find_fusions([str(folder)], None)[0]]
        except ReplayError:
            print(f"{folder.name} holds no matmul", file=sys.stderr)
    return found


def compile_all(options: ReplayOptions, fusions: list[tuple[str, Operation]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    with Replayer(options) as session:
        for tile, column in zip((None, TILE), COLUMNS, strict=False):
            for dump, operation in fusions:
                try:
                    triton, _ = session.compile(PreparedFusion(operation, tile))
                except ReplayError as error:
                    print(f"{dump} {operation.name}: {error}", file=sys.stderr)
                    continue
                counts[column] += triton.tile == tile
                counts[COLUMNS[2]] += bool(triton.same_fusion and not tile)
                for note in triton.notes:
                    print(f"{dump} {operation.name}: {note}", file=sys.stderr)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True)
    parser.add_argument("dumps", type=Path)
    parser.add_argument("targets", nargs="+", type=Path)
    arguments = parser.parse_args()
    fusions = fusions_in(arguments.dumps)
    print(f"| GPU | fusions | {' | '.join(COLUMNS)} |\n|---|---|---|---|---|")
    proven = bool(fusions)
    for target in arguments.targets:
        counts = compile_all(ReplayOptions(arguments.python, target=target.read_text()), fusions)
        cells = [target.stem.upper(), len(fusions), *(counts[column] for column in COLUMNS)]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        proven &= counts[COLUMNS[0]] == counts[COLUMNS[1]] == len(fusions)
    return 0 if proven else 1


if __name__ == "__main__":
    sys.exit(main())
