"""Blocks merge on proof only, and ids come from the evidence alone."""

import itertools

import pytest

import logwatch
from logwatch.group import tally
from logwatch.numerics.formats import BF16
from tests.support import CONV_HLO, EXAMPLE, GEMM, Thread, essence, failed, kernel

pytestmark = pytest.mark.usefixtures("no_search")

NAN = float("nan")


def blocks(*samples, **options):
    thread = Thread()
    return [line for own in samples for line in thread.block(own, **options)]


def test_blocks_that_share_some_values_are_one_kernel(explain_log):
    elements = kernel(0, 26)
    first, middle, last = (failed(elements[at : at + 10]) for at in (0, 8, 16))
    assert explain_log(blocks(first, last)).totals.kernels == 2
    (found,) = explain_log(blocks(first, last, middle)).kernels
    alone = [explain_log(blocks(own)).kernels[0].id for own in (first, middle, last)]
    assert [found.id, *found.aliases[:2]] == alone


def test_a_wobble_in_the_sixth_digit_changes_neither_kernel_nor_id(explain_log):
    elements = [(index, 21.2345 + index / 100) for index in range(10)]
    elements = [(index, value - 0.0024) for index, value in elements]
    wobbled = [(index, value + 1e-4) for index, value in elements]
    assert explain_log(blocks(failed(elements), failed(wobbled))).totals.kernels == 1
    ids = {explain_log(blocks(failed(own))).kernels[0].id for own in (elements, wobbled)}
    assert len(ids) == 1


def test_a_wobble_that_does_change_the_id_leaves_it_among_the_aliases(explain_log):
    def ids(value):
        (found,) = explain_log(blocks(failed([(0, value), *kernel(0, 9, start=1)]))).kernels
        return found.id, found.aliases

    series = [ids(16.1 + step * 1e-4) for step in range(330)]
    changes = [(one, other) for one, other in itertools.pairwise(series) if one[0] != other[0]]
    assert len(changes) == 1
    assert all(one[0] in other[1] and other[0] in one[1] for one, other in changes)


def test_one_differing_value_keeps_kernels_and_ids_apart(explain_log):
    elements = [(index, 21.2321 + index) for index in range(10)]
    other = [*elements[:9], (9, elements[9][1] + 0.002)]
    report = explain_log(blocks(failed(elements), failed(other)))
    assert len({found.id for found in report.kernels}) == len(report.findings) == 2
    alone = explain_log(blocks(failed(elements))).kernels[0].id
    assert all(alone in found.aliases for found in report.kernels)


def test_two_shared_bf16_values_prove_nothing(explain_log):
    elements = [(index, BF16.nearest(value)) for index, value in kernel(0, 18, start=0, size=900)]
    halved = failed(elements, lambda value: value / 2)
    assert explain_log(blocks(halved[:10], halved[8:])).totals.kernels == 2
    assert explain_log(blocks(halved[:10], halved[1:11])).totals.kernels == 1


def test_a_blank_reference_is_told_apart_by_the_candidates(explain_log):
    def against_nan(seed, factor=1.0):
        return [(index, value * factor, NAN) for index, value in kernel(seed, start=64)]

    report = explain_log(blocks(against_nan(1), against_nan(1, 1.0003), against_nan(2)))
    assert sorted(found.comparisons for found in report.kernels) == [1, 2]


def test_hlo_joins_blocks_that_share_nothing_and_parts_those_that_share_all(explain_log):
    thread, hlo = Thread(), CONV_HLO.format(n=8)
    renamed = f'%conv.2 = {hlo.replace("}, f32[16", "} %x.1, f32[16")}, metadata={{op_name="f"}}'
    one = thread.conv(failed(kernel(1)), hlo)
    assert explain_log(one + thread.conv(failed(kernel(2)), renamed)).totals.kernels == 1
    assert (
        explain_log(one + thread.conv(failed(kernel(1)), CONV_HLO.format(n=4))).totals.kernels == 2
    )


def test_a_bracketed_name_joins_blocks_unless_their_values_differ(explain_log):
    def profiled(*samples):
        thread = Thread()
        return [
            thread.absl("Profiling gemm_fusion_dot.1 with 9 candidate configs.", "I"),
            *blocks(*samples),
            thread.absl("Done profiling gemm_fusion_dot.1.", "I"),
        ]

    first = profiled(failed(kernel(1, start=0)), failed(kernel(2, start=64)))
    (found,) = explain_log(first).kernels
    assert (found.name, found.identified_by) == ("gemm_fusion_dot.1", "name")
    assert explain_log(first + profiled(failed(kernel(3, start=0)))).totals.kernels == 2


def test_a_nearby_fusion_name_is_not_evidence(explain_log):
    nearby = [
        "ptxas warning : Registers are spilled in function 'gemm_fusion_dot_7'",
        Thread().absl("Getting config for HLO: %gemm_fusion_dot.7 = f32[4,4]{1,0} fusion(%a)", "I"),
        Thread(99).absl("Profiling gemm_fusion_dot.7 with 9 candidate configs.", "I"),
    ]
    (found,) = explain_log(nearby + blocks(failed(kernel(1)))).kernels
    assert (found.name, found.hlo) == (None, None)


def test_the_id_of_the_example_is_fixed():
    """Saved reports hold ids, so a change of the recipe is a change of stored data."""
    assert logwatch.explain(EXAMPLE).kernels[0].id == "k6431bb5fe5"


def test_many_like_kernels_stay_apart(explain_log):
    report = explain_log(blocks(*(failed(kernel(seed)) for seed in range(2000))))
    assert len({found.id for found in report.kernels}) == 2000


def test_tiles_in_a_row_are_one_finding_until_size_or_time_changes(explain_log):
    def tiles(thread, size, starts):
        return [
            line
            for start in starts
            for line in thread.block(failed(kernel(start, start=start, size=size), lambda _: 0))
        ]

    lines = tiles(Thread(), 30, [16, 64, 128]) + tiles(Thread(), 900, [256, 512])
    report = explain_log(lines + tiles(Thread(second=60), 900, [1024]))
    assert report.totals.kernels == 6
    assert sorted(len(finding.kernels) for finding in report.findings) == [1, 2, 3]


def test_a_rare_comparison_in_a_storm_is_judged_wherever_it_comes(explain_log):
    elements = kernel(0)
    storm = [failed(elements, seed=seed) for seed in range(300)]
    rare = [failed(elements, lambda _: NAN), failed(elements, lambda value: 5 * value)]
    early, late = explain_log(blocks(*rare, *storm)), explain_log(blocks(*storm[::-1], *rare))
    assert essence(early) == essence(late)
    (found,) = late.kernels
    assert (found.verdict.kind, found.error.non_finite) == ("bug", 10)
    assert abs(found.error.max_rel - 4) < 1e-4


def test_past_the_limit_comparisons_are_still_counted(explain_log, monkeypatch):
    monkeypatch.setattr(tally, "MAX_BLOCKS", 3)
    samples = [failed(kernel(seed, start=16), lambda _: 0) for seed in (0, 1, 2, 3, 4, 0)]
    report = explain_log(blocks(*samples))
    totals = report.totals
    assert (totals.comparisons, totals.samples, totals.kernels, totals.omitted) == (6, 60, 3, 2)
    assert report.at_risk == "unknown"
    assert "counted but not explained" in report.notices[0].message


@pytest.mark.parametrize("limit", ["MAX_BLOCKS", "MAX_TEXT"])
@pytest.mark.parametrize("risk", ["nan", "garbage", "kept"])
def test_past_the_limit_a_kernel_at_risk_is_still_judged(explain_log, monkeypatch, limit, risk):
    monkeypatch.setattr(tally, limit, 3)
    monkeypatch.setattr(tally, "RESERVED_BLOCKS", 2)
    safe = blocks(*(failed(kernel(seed), lambda _: NAN) for seed in range(8)))
    cut = blocks(*(failed(kernel(seed)) for seed in range(10, 18)), summary=None)
    risky = {
        "nan": blocks([(index, value, NAN) for index, value in kernel(20)]),
        "garbage": blocks([(index, value, value * 1e25) for index, value in kernel(20)]),
        "kept": blocks(failed(kernel(20), lambda value: value + 9), summary=GEMM),
    }
    report = explain_log([*safe, *cut, *risky[risk]])
    assert (report.totals.comparisons, report.at_risk) == (17, "yes")
    assert report.totals.omitted == 17 - report.totals.kernels >= 11
