"""How often ``check_step`` is right on the programs of ``corpus/``, healthy and with faults.

    python -m tests.step.table                            # everything
    python -m tests.step.table 'linen_*' --only healthy   # a part
    python -m tests.step.table --run linen_int8/bf16/3    # one run, with its whole result
    python -m tests.step.table --run jax_pallas/f32/0/nan/backward

With ``--record FILE`` each run is added to that file, runs that it holds are not repeated, and the
table covers all of it. The exit status is 1 after a false alarm, a miss or an error.
"""

import argparse
import fnmatch
import functools
import json
import os
import sys
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import logwatch
from tests.step import corpus
from tests.step.corpus import planted

DTYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}
#: How many steps come before the one that is checked, by seed. The first step of Adam is a special
#: case, and a trained model has sharper activations than a new one.
TRAINED = (0, 1, 5, 20, 100)
COLUMNS = {
    "healthy": ("clear", "unknown", "false alarm", "error"),
    "planted": ("found", "unknown", "missed", "error"),
}
WRONG = ("false alarm", "missed", "error")


class Run(NamedTuple):
    program: str
    dtype: str
    seed: int
    damage: str = ""
    during: str = ""

    @classmethod
    def parse(cls, name):
        program, dtype, seed, *fault = name.split("/")
        return cls(program, dtype, int(seed), *fault)

    @property
    def kind(self):
        return "planted" if self.damage else "healthy"

    def __str__(self):
        return "/".join(map(str, self)).rstrip("/")


def runs(first_seed, seeds):
    """Each program in each type: some healthy seeds and one fault, with the faults in rotation."""
    for number, program in enumerate(corpus.PROGRAMS):
        for column, dtype in enumerate(DTYPES):
            yield from (Run(program, dtype, first_seed + seed) for seed in range(seeds))
            damages = [d for d in planted.DAMAGE if dtype == "f32" or d not in planted.SLIGHT]
            turn = first_seed + number + 3 * column
            during = planted.PASSES[(turn + turn // len(damages)) % 2]
            seed = first_seed + turn % 3
            yield Run(program, dtype, seed, damages[turn % len(damages)], during)


@functools.lru_cache(maxsize=1)
def job(program, dtype, damage, during):
    """Kept from one seed to the next, so that the step is compiled once."""
    plant = planted.plant(damage, during) if damage else planted.healthy
    return corpus.program(program)(DTYPES[dtype], plant)


def step_and_arguments(run):
    made = job(run.program, run.dtype, run.damage, run.during)
    # After a NaN the state would be NaN, and any step from there is right.
    trained = 0 if run.damage == "nan" else TRAINED[run.seed % len(TRAINED)]
    return made.step, made.arguments(run.seed, trained)


def contents(arguments):
    """The bytes of every array. It raises if one has been donated."""
    arrays = (leaf for leaf in jax.tree.leaves(arguments) if isinstance(leaf, jax.Array))
    is_key = functools.partial(jax.dtypes.issubdtype, b=jax.dtypes.prng_key)
    return [np.array(jax.random.key_data(a) if is_key(a.dtype) else a).tobytes() for a in arrays]


def check(run, checker):
    step, arguments = step_and_arguments(run)
    before = contents(arguments)
    result = checker(step, *arguments)
    assert contents(arguments) == before, "the check changed the caller's arrays"
    return result


def judge(run, result):
    """The outcome, and the planted line's place among those that were given, counted from 1."""
    if not run.damage:
        return {"no": "clear", "yes": "false alarm"}.get(result.affected, "unknown"), None
    name, number = planted.line_in(corpus.program(run.program)).rsplit(":", 1)
    given = [line.rsplit(":", 1) for line in result.source_lines]
    right = [Path(file).name == Path(name).name and line == number for file, line in given]
    outcome = {"no": "missed", "yes": "found"}.get(result.affected, "unknown")
    return outcome, right.index(True) + 1 if any(right) else None


def measure(run, checker):
    started, record = time.process_time(), {"run": str(run)}
    try:
        result = check(run, checker)
    except Exception:  # a crash is an outcome to count, and the other runs go on
        record |= {"outcome": "error", "place": None, "result": traceback.format_exc()}
    else:
        outcome, place = judge(run, result)
        record |= {"outcome": outcome, "place": place, "result": result.to_dict()}
    return record | {"cpu_seconds": round(time.process_time() - started, 1)}


def table(records, kind, by):
    """A Markdown table of the runs of one kind, with a row for each value of a field of ``Run``."""
    rows, total = {}, Counter()
    for record in records:
        if (run := Run.parse(record["run"])).kind == kind:
            counted = ["runs", record["outcome"]]
            counted += ["line given"] * bool(record["place"])
            counted += ["line first"] * (record["place"] == 1)
            rows.setdefault(getattr(run, by), Counter()).update(counted)
            total.update(counted)
    if not rows:
        return ""
    columns = ["runs", *COLUMNS[kind], *["line given", "line first"] * (kind == "planted")]
    lines = [[f"{kind}, by {by}", *columns], ["---"] * (1 + len(columns))]
    for name, counts in (rows | {"all": total}).items():
        lines.append([name, *(str(counts[column]) for column in columns)])
    lines.append(["rate", "", *(f"{total[column] / total['runs']:.1%}" for column in columns[1:])])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("programs", nargs="*", default=["*"], help="patterns of programs' names")
    parser.add_argument("--only", choices=COLUMNS)
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--seeds", type=int, default=5, help="healthy runs of a program in a type")
    parser.add_argument("--first-seed", type=int, default=0, help="this also moves the faults")
    parser.add_argument("--run", nargs="+", type=Run.parse, help="just these, with their results")
    parser.add_argument("--no-lines", action="store_true", help="skip the search for the line")
    parser.add_argument("--cures", action="store_true", help="try cures too")
    parser.add_argument("--record", type=Path, metavar="FILE")
    return parser.parse_args()


def main():
    asked = options()
    os.environ["XLA_FLAGS"] = (
        f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count=8"
    )
    chosen = asked.run or [
        run
        for run in runs(asked.first_seed, asked.seeds)
        if any(fnmatch.fnmatch(run.program, pattern) for pattern in asked.programs)
        and run.dtype in asked.dtypes
        and asked.only in (None, run.kind)
    ]
    records = []
    if asked.record and asked.record.exists():
        records = [json.loads(line) for line in asked.record.read_text().splitlines()]
    done = {record["run"] for record in records}
    checker = logwatch.StepChecker(locate=not asked.no_lines, cure=asked.cures).check
    for run in (run for run in chosen if str(run) not in done):
        records.append(record := measure(run, checker))
        line = f", line {record['place'] or 'not given'}" if run.damage else ""
        print(f"{run}: {record['outcome']}{line} ({record['cpu_seconds']} s)", file=sys.stderr)
        if asked.record:
            with asked.record.open("a") as file:
                print(json.dumps(record), file=file)
        elif record["outcome"] == "error":
            print(record["result"], file=sys.stderr)
        elif asked.run:
            print(json.dumps(record["result"], indent=1))
    print(f"jax {jax.__version__} on {jax.default_backend()}\n")
    views = [("healthy", "program"), *(("planted", by) for by in ("dtype", "damage"))]
    print("\n".join(filter(None, (table(records, *view) for view in views))))
    return any(record["outcome"] in WRONG for record in records)


if __name__ == "__main__":
    sys.exit(main())
