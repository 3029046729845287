"""How the verdicts on planted faults compare with what was planted.

``python -m tests.evidence_table [SEEDS_WITH_HLO [SEEDS_WITHOUT]]`` prints the tables of
docs/accuracy.md.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import logwatch
from tests.support import encode
from tests.synthetic.planting import DTYPES, FAULTS, plant

OUTCOMES = ("right", "undetermined", "wrong")
#: logwatch simulates none of these, so it should name no fault or a true one.
UNKNOWN_FAULTS = {
    "odd_accumulator": "narrow_accumulator",
    "stale_output": None,
    "scrambled_terms": None,
}


def explained(case, folder, hlo):
    log, dump = folder / "planted.log", folder / "planted.hlo"
    log.write_bytes(encode(case.log))
    dump.write_text(hlo or "")
    (kernel,) = logwatch.explain(log, dump=[dump] if hlo else []).kernels
    return kernel


def outcome(case, kernel):
    """Right needs the kind and the side. Wrong is the opposite of either, or another's name."""
    verdict = kernel.verdict
    if (
        verdict.kind not in (case.kind, "undetermined")
        or verdict.wrong_side not in (case.side, "unknown")
        or kernel.name not in (case.name, None)
    ):
        return "wrong"
    return "right" if (verdict.kind, verdict.wrong_side) == (case.kind, case.side) else OUTCOMES[1]


def results(seeds, with_hlo):
    with tempfile.TemporaryDirectory() as scratch:
        for case in filter(None, map(plant, range(seeds))):
            yield case, explained(case, Path(scratch), case.hlo if with_hlo else None)


def print_table(heading, rows):
    print(f"\n| {' | '.join(heading)} |")
    print(f"|{'|'.join('---' if isinstance(cell, str) else '--:' for cell in rows[0])}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |")


def main(with_hlo=1400, without=112):
    by_type, by_fault = Counter(), Counter()
    for given, seeds in (("log and HLO", with_hlo), ("log alone", without)):
        for case, kernel in results(seeds, given != "log alone"):
            by_type[given, kernel.verdict.evidence, case.dtype, outcome(case, kernel)] += 1
            if given != "log alone":
                named = kernel.verdict.fault
                true = named == UNKNOWN_FAULTS.get(case.fault, case.fault)
                by_fault[case.fault, "none" if not named else "true" if true else "other"] += 1
    groups = dict.fromkeys(sorted((key[:2] for key in by_type), reverse=True))
    print_table(
        ["Given", "Evidence", *DTYPES],
        [
            [*group, *(" / ".join(str(by_type[*group, t, o]) for o in OUTCOMES) for t in DTYPES)]
            for group in groups
        ],
    )
    print_table(
        ["Planted, with HLO", "Named", "Not named", "Named as another"],
        [[f, *(by_fault[f, how] for how in ("true", "none", "other"))] for f in FAULTS],
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
