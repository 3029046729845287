"""Autotune logs to kernels, alone and beside a job's log. All of the logs here are synthetic."""

import copy
from types import SimpleNamespace
from unittest import mock

import pytest
from pydantic import TypeAdapter

import logwatch
from logwatch.group.autotune_join import MAYBE_TWICE, UNPLACED
from logwatch.group.tally import Tally
from logwatch.model.autotune import Tuning
from logwatch.model.report import Location
from logwatch.parse.catalog import load_catalog
from logwatch.parse.diagnostics import Diagnostics
from logwatch.parse.xla.autotune_entries import parse_entries
from logwatch.pipeline.analysis import Analysis
from logwatch.report.forms import Form
from logwatch.report.render import render_text
from logwatch.report.text import lay_out_text
from logwatch.report.view.model import ReportView, Section, rows_of
from logwatch.report.view.options import ViewOptions
from logwatch.report.view.tunings import tuning_rows
from logwatch.xla.autotune_log.reader import read_autotune_log
from tests.support import EXAMPLE, Thread, encode, failed, kernel, parse
from tests.synthetic.autotune_logs import CLUSTER, FORMS, USUAL, Try, entry, value_report

NAME = "gemm_fusion_dot.3"
each_form = pytest.mark.parametrize("form", FORMS)


def entries_of(content):
    diagnostics = Diagnostics()
    return parse_entries(
        read_autotune_log([content.encode()]), load_catalog(), diagnostics
    ), diagnostics


def locate(number, line):
    return Location(["job.log", "autotune.txt"][number], line)


def explained(content, log=(), matched=lambda report: ()):
    """Join an autotune log to a log. ``matched`` stands in for HLO evidence."""
    tally = Tally()
    for comparison in parse(encode(log))[0]:
        tally.add(comparison)
    entries = {1: entries_of(content)[0]}
    blocks = tally.take_blocks()
    before = copy.deepcopy(blocks)
    with mock.patch("logwatch.pipeline.analysis._fusion_names", matched):
        joined = Analysis(quick=True).run(blocks, entries, tally, locate)
    assert repr(blocks) == repr(before)
    reports = [one.report for one in joined.kernels]
    logged = sum(block.comparisons for block in blocks)
    assert sum(r.comparisons for r in reports) == tally.comparisons == logged + len(joined.counted)
    return SimpleNamespace(
        kernels=reports,
        counts=[report.comparisons for report in reports],
        tunings=[report.tunings for report in reports],
        notices=[notice.message for notice in joined.join_notices],
    )


def with_values(*sets, name=NAME, form="profiles", **more):
    tries = [Try(16 << n, 500, "wrong", value_report(samples)) for n, samples in enumerate(sets)]
    return entry(form, name, [USUAL[0], *tries], **more)


def zeros(seed, start=130):
    return failed(kernel(seed, 5, start=start), lambda _: 0)


def rows(content, **options):
    found = tuning_rows(explained(content).tunings[0], ViewOptions(Form.TEXT, **options))
    return lay_out_text(ReportView(None, [Section("", [rows_of(*found)])]), width=200)


@each_form
def test_only_mismatches_are_comparisons(form):
    found = explained(entry(form, tries=[*USUAL, Try(256, 0, "bounds")]))
    [report], [[tuning]] = found.kernels, found.tunings
    assert (report.name, report.comparisons, report.kept_side) == (NAME, 3, "reference")
    assert report.components == (["gemm_fusion", "redzone"] if form == "legacy" else ["unified"])
    assert (tuning.tried, len(tuning.failed), found.notices) == (6, 4, [])
    adapter = TypeAdapter(Tuning)
    assert adapter.validate_json(adapter.dump_json(tuning)) == tuning


@pytest.mark.parametrize("form", FORMS[1:])
def test_values_are_read_and_judged_as_in_a_log(form):
    [logged], _ = parse(encode(Thread().unified(zeros(1))))
    [parsed], _ = entries_of(with_values(zeros(1), form=form))
    [ours] = parsed.comparisons.values()
    for part in ("indices", "candidate", "reference", "extremes"):
        assert getattr(ours, part) == getattr(logged, part)
    assert logged.fields.printed.keys() <= ours.fields.printed.keys()
    [report] = explained(with_values(zeros(1), form=form)).kernels
    [from_log] = explained("", Thread().unified(zeros(1))).kernels
    assert (report.id, report.verdict) == (from_log.id, from_log.verdict)
    assert (report.error.failing.count, report.dtype) == (900, "bf16")
    assert report.details["op_name"] == ["jit(f)/dot_general"]


def test_a_value_report_in_an_unknown_form_counts_as_unparsed():
    message = f"{CLUSTER}\n [1] (linear index 1): got 2, wanted 3"
    parsed, diagnostics = entries_of(entry("profiles", tries=[Try(16, 0, "wrong", message)]))
    assert (len(parsed[0].comparisons), diagnostics.unparsed) == (1, 1)


def test_when_everything_fails_nothing_is_kept():
    found = explained(entry("unified", tries=USUAL[2:]))
    assert (found.kernels[0].kept_side, found.kernels[0].at_risk) == ("unknown", "unknown")
    assert (found.tunings[0][0].winner, found.tunings[0][0].time_lost_ns) == (None, None)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (entry("unified", tries=USUAL[:2]), "No configuration failed"),
        (
            entry("unified", tries=USUAL[-1:]),
            f"Every configuration failed to compile or run for {NAME}",
        ),
        (entry("unified", tries=USUAL[::4]), "Some configurations failed to compile or run"),
        (entry("unified")[:-9], "cut off"),
        (entry("unified")[:-9] + entry("unified", tries=USUAL[:2]), "damaged"),
    ],
    ids=["healthy", "all", "some", "cut", "damaged"],
)
def test_what_becomes_no_kernel_is_noted(content, words):
    parsed, diagnostics = entries_of(content)
    [(message, place)] = diagnostics.notices.items()
    assert (parsed, place) == ([], (1, 1))
    assert words in message


@pytest.mark.parametrize(
    ("form", "other"),
    [
        ("profiles", {"fingerprint": "77aa"}),
        ("unified", {"sizes": (64, 256)}),
        ("unified", {"op_name": "jit(g)/dot_general"}),
        ("unified", {"tries": USUAL[:4]}),
        ("legacy", {"tries": USUAL[:4]}),
    ],
)
def test_fusions_of_one_name_are_told_apart(form, other):
    found = explained(entry(form) + entry(form, **other) + entry(form))
    assert (found.counts, list(map(len, found.tunings))) == ([4, 2], [2, 1])
    assert [report.name for report in found.kernels] == [NAME, NAME]


def test_values_tell_apart_what_nothing_else_does():
    found = explained("".join(with_values(zeros(seed), form="unified") for seed in (1, 2)))
    [first], [second] = found.tunings
    assert [first.line, second.line] == [report.first_seen.line for report in found.kernels]


@each_form
def test_keys_outlast_times_and_places(form):
    def keys(content):
        return [key for parsed in entries_of(content)[0] for key in parsed.comparisons]

    retimed = [one._replace(nanoseconds=one.nanoseconds + 70) for one in reversed(USUAL)]
    assert len(first := keys(entry(form))) == 2
    assert set(keys(entry(form, "before") + entry(form, tries=retimed))[2:]) == set(first)
    grown = keys(entry(form) * 2 + entry(form, "after"))
    assert (grown[:2], len(set(grown))) == (first, 6)


@pytest.mark.parametrize(
    ("selected", "tries", "winner", "lost"),
    [
        ("", USUAL, ("cuBLAS", 8200, "fastest_passed"), (4100, 2.0)),
        ("__cublas$gemm", USUAL, ("cuBLAS", 8200, "stated"), (4100, 2.0)),
        (
            "__triton_gemm",
            [*USUAL, Try(8, 12300)],
            ("Triton", 9900, "fastest_of_stated_backend"),
            (5800, 2.4146),
        ),
        ("__cudnn$fusion", USUAL, ("cuDNN", None, "stated"), (None, None)),
        ("", [*USUAL, Try(8, 900)], ("Triton", 900, "fastest_passed"), (0, 1.0)),
        ("", [*USUAL, Try(8, 5, "memory")], ("cuBLAS", 8200, "fastest_passed"), (4100, 2.0)),
    ],
)
def test_the_winner_and_the_time_lost(selected, tries, winner, lost):
    content = entry("legacy", tries=tries, extra=[("selected_backend", selected.encode())])
    [[tuning]] = explained(content).tunings
    assert (tuning.winner.backend, tuning.winner.time_ns, tuning.winner.basis) == winner
    assert (tuning.time_lost_ns, tuning.slowdown) == lost


def test_the_same_values_count_once_and_name_the_logs_kernel():
    thread = Thread()
    log = [*thread.unified(zeros(9)), *thread.unified(zeros(1, 64)), *thread.unified(zeros(1))]
    found = explained(with_values(zeros(1), zeros(1, 64), zeros(1)), log)
    assert [(report.name, report.comparisons) for report in found.kernels] == [(None, 1), (NAME, 3)]
    assert (list(map(len, found.tunings)), found.notices) == ([0, 1], [])


def test_another_runs_failure_of_the_same_kernel_counts_too():
    found = explained(with_values(zeros(1)), Thread().unified(failed(kernel(1, 5, start=130))))
    assert (found.counts, len(found.tunings[0])) == ([2], 1)


def legacy_log(seed, name=None):
    thread = Thread()
    named = [thread.absl(f"Profiling {name} with 5 candidate configs.", "I")] if name else []
    return named + [
        line for n in (0, 1) for line in thread.block(failed(kernel(seed, start=0), seed=n))
    ]


def test_a_name_in_the_log_ties_an_entry():
    found = explained(entry("legacy"), legacy_log(1, "other") + legacy_log(2, NAME))
    assert (found.counts, list(map(len, found.tunings)), found.notices) == ([2, 2], [0, 1], [])


def test_a_name_that_two_of_the_logs_kernels_have_ties_neither():
    found = explained(entry("legacy"), legacy_log(1, NAME) + legacy_log(2, NAME))
    assert (found.counts, found.tunings, found.notices) == ([2, 2], [[], []], [UNPLACED])


@pytest.mark.parametrize(("shape", "counts"), [("bf16[64,128]", [1]), ("bf16[8,8]", [1, 1])])
def test_hlo_in_the_log_ties_an_entry_of_the_same_shape(shape, counts):
    log = [
        f"Autotuning failed for HLO: %{NAME} = {shape}{{1,0}} fusion(%a, %b). Failed to pick best",
        f"WRONG RESULTS: {CLUSTER}",
    ]
    found = explained(entry("unified", tries=USUAL[2:3]), log)
    assert (found.counts, len(found.tunings[-1])) == (counts, 1)


def test_hlo_evidence_ties_an_entry():
    def matched(report):
        return (
            [NAME, "its_twin"] if report.first_seen.line == 23 else ["other"] * bool(report.samples)
        )

    found = explained(entry("legacy"), legacy_log(1) + legacy_log(2), matched)
    assert (found.counts, list(map(len, found.tunings)), found.notices) == ([2, 2], [0, 1], [])


def test_a_write_that_the_log_lacks_is_not_lost_in_a_tie():
    content = entry("legacy", tries=[*USUAL, Try(8, 0, "bounds")])

    def matched(report):
        return [NAME] * bool(report.samples)

    assert explained(content, legacy_log(1), matched).counts == [2, 3]
    log = [*legacy_log(1), Thread().absl("Red zone modified")]
    assert explained(content, log, matched).counts == [2, 1]


@pytest.mark.parametrize(
    ("log", "matched", "notices"),
    [
        (legacy_log(1), lambda _: (), [MAYBE_TWICE]),
        (Thread().block([]) * 2, lambda _: (), [MAYBE_TWICE]),
        (legacy_log(1) + legacy_log(2), lambda _: [NAME], [MAYBE_TWICE]),
        (legacy_log(1, "other"), lambda _: (), []),
        (Thread().conv(failed(kernel(1))), lambda _: (), []),
    ],
)
def test_order_and_counts_tie_nothing(log, matched, notices):
    found = explained(entry("legacy"), log, matched)
    assert (found.kernels[-1].name, found.counts[-1], found.notices) == (NAME, 2, notices)
    assert not any(found.tunings[:-1])


def test_the_rows():
    content = entry("legacy", tries=[*USUAL, Try(256, 0, "bounds")], extra=[("fusion_count", 2)])
    assert rows(content).splitlines() == [
        "   Tuning   of 6 configurations, 2 mismatched, 1 wrote out of bounds, "
        "1 failed otherwise (autotune.txt:1)",
        "   Failed   Triton 64x64x32 num_warps=4: mismatched, 4.1 us",
        "            Triton 32x64x32 num_warps=4: mismatched, 7.1 us",
        "            Triton 256x64x32 num_warps=4: wrote out of bounds",
        "            and 1 more, which --all lists",
        "   Winner   cuBLAS algorithm=-1, 8.2 us (inferred: the fastest that passed)",
        "   Lost     up to 4.1 us a call, in each of 2 identical fusions: the winner takes 2.00x "
        "the time of the fastest that mismatched",
    ]


def test_the_rows_in_full():
    content = entry("profiles", tries=[*USUAL, Try(8, 0, "memory", "\x1b[2Jcrashed\nat")]) * 2
    assert "1 more time, which --all lists" in rows(content)
    full = rows(content, everything=True)
    assert full.count("did not run (\\x1b[2Jcrashed)") == 2
    assert "unknown: the file gives no time for what mismatched" in full


@each_form
@pytest.mark.parametrize("way", ["log", "dump", "in a dump", "both"])
def test_explain_takes_an_autotune_log_once(tmp_path, form, way):
    (folder := tmp_path / "dump").mkdir()
    (path := folder / "results").write_text(entry(form))
    (log := tmp_path / "job.log").write_text("step 1\n")
    logs = [path] if way in ("log", "both") else [log]
    report = logwatch.explain(logs, dump={"log": [], "dump": path}.get(way, folder))
    (found,) = report.kernels
    assert (found.name, report.totals.comparisons, len(found.tunings)) == (NAME, 2, 1)
    assert not report.notices
    assert "2 mismatched" in render_text(report)
    assert logwatch.Report.model_validate(report.to_dict()).to_dict() == report.to_dict()


def test_a_dump_ties_the_a100_log_to_its_autotune_log(tmp_path):
    (path := tmp_path / "autotune.txt").write_text(entry("legacy", "gemm_fusion_dot"))
    report = logwatch.explain(EXAMPLE, dump=[path, EXAMPLE.with_suffix(".hlo")])
    (found,) = report.kernels
    assert (report.totals.comparisons, found.verdict.evidence, len(found.tunings)) == (1, "hlo", 1)
