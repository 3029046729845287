"""Fuzz one parser with atheris, which ``pip install atheris`` adds.

    python -m tests.fuzz {log,hlo,textproto} FOLDER [SECONDS]

FOLDER keeps the corpus, and the first input that shows each fault. The exit status is 1 if it holds
any such input.
"""

import os
import random
import sys
import time
import traceback
import warnings
from pathlib import Path

import atheris

from tests.fuzz.edits import edited

with atheris.instrument_imports(include=["logwatch"]):
    import logwatch.group.autotune_join
    import logwatch.judge.hlo_match.stage
    import logwatch.judge.recover.stage
    import logwatch.parse.xla.autotune_entries
    import logwatch.pipeline.explain
    import logwatch.xla.autotune_log.reader
    from tests.fuzz.targets import TARGETS

_SLOW_SECONDS = 10


def mutate(data, size, seed):
    rng = random.Random(seed)
    return atheris.Mutate(data, size) if rng.random() < 0.4 else edited(data, rng)[:size]


def main(name, folder, seconds=600):
    target, folder = TARGETS[name], Path(folder)
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    # The search for matmuls reads no text, and would take all of the time.
    logwatch.judge.recover.stage.RecoveryStage.run = lambda self, kernels: (kernels, [])
    warnings.simplefilter("error")
    runs = 0

    def keep(fault, data):
        if not (path := folder / f"fault-{fault}").exists():
            path.write_bytes(data)
            print(f"fault: {path}", flush=True)

    def run(data):
        nonlocal runs
        runs, start = runs + 1, time.process_time()
        try:
            target.run(data, folder)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = [frame for frame in frames if "site-packages" not in frame.filename][-1]
            keep(f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}", data)
        if time.process_time() - start > _SLOW_SECONDS:
            keep(f"slow-{runs}", data)
        # Counted in CPU time, so that a busy machine fuzzes as much as an idle one.
        if time.process_time() > float(seconds):
            faults = len(list(folder.glob("fault-*")))
            print(f"{runs:,} inputs, {faults} faults", flush=True)
            os._exit(bool(faults))

    # The tracing itself takes time, and memory that it does not give back.
    options = ["-timeout=300", "-report_slow_units=300", "-rss_limit_mb=8192", "-max_len=16384"]
    options.append(f"-artifact_prefix={folder}/fault-")
    atheris.Setup([sys.argv[0], str(corpus), *options], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    if not 3 <= len(sys.argv) <= 4 or sys.argv[1] not in TARGETS:
        sys.exit(__doc__)
    main(*sys.argv[1:])
