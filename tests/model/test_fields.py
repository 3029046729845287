"""Typed fields: captured text is converted once, and garbled text reads as None."""

import dataclasses
import math
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logwatch.group.merge import group
from logwatch.group.tally import Tally
from logwatch.judge.describe import describe
from logwatch.model.fields import AssertionFields, Fields, MergedFields, parse_fields
from logwatch.model.kernel import AssertionBlock
from logwatch.model.report import Location
from tests.support import parse


def test_numbers_and_flags_are_converted():
    printed = {"source": "numpy", "max_abs": "1e-05", "max_rel": "nan", "failing": "3"}
    fields = parse_fields(printed | {"exact": "yes", "positions": "0,1;0,3", "first": "1.50"})
    assert isinstance(fields, AssertionFields)
    assert (fields.max_abs, fields.failing, fields.elements) == (1e-5, 3, None)
    assert math.isnan(fields.max_rel)
    assert (fields.is_exact, fields.is_partial) == (True, False)
    assert fields.positions == ("0,1", "0,3")
    assert fields.first == (1.5, "1.50")
    assert fields.printed["max_abs"] == "1e-05"


@pytest.mark.parametrize("text", ["", "many", "1,024", "1.5.2", "0x10"])
def test_a_garbled_number_is_none(text):
    names = ("max_abs", "max_rel", "rtol", "atol", "decimal", "failing", "elements", "first")
    fields = parse_fields({"source": "mine", **dict.fromkeys(names, text)})
    assert fields.is_assertion
    assert [getattr(fields, name) for name in names] == [None] * len(names)


@pytest.mark.parametrize("text", ["-3", "3.0", "²", "9" * 20, "9" * 5000])
def test_a_count_is_a_whole_number_of_64_bits(text):
    assert Fields({"failing": text}).failing is None


@given(st.text())
def test_no_text_raises(text):
    names = [*vars(AssertionFields({})), "sides", "figures_cover"]
    AssertionFields(dict.fromkeys(names, text))


@pytest.mark.parametrize(
    ("printed", "is_assertion"),
    [
        ({"source": "mlx"}, True),
        ({"source": "mine", "max_rel": "2"}, True),
        ({"source": "mine", "test": "test_a"}, True),
        ({"source": "mine", "name": "softmax"}, False),
        ({"source": "xla", "max_abs": "2"}, False),
    ],
)
def test_the_source_or_a_stated_error_makes_an_assertion(printed, is_assertion):
    assert parse_fields(printed).is_assertion == is_assertion


def test_equal_messages_of_xla_share_a_record_that_later_changes_do_not_reach():
    printed = {"source": "xla", "component": "gemm"}
    first, second = parse_fields(printed), parse_fields(dict(printed))
    printed["component"] = "conv"
    assert first is second
    assert first.printed["component"] == "gemm"
    assert parse_fields(printed).component == "conv"


def test_records_compare_by_their_text_even_with_nan_and_after_pickling():
    one = parse_fields({"source": "torch", "max_abs": "nan"})
    other = pickle.loads(pickle.dumps(parse_fields({"max_abs": "nan", "source": "torch"})))
    assert (one, hash(one), repr(one)) == (other, hash(other), repr(other))
    assert one != parse_fields({"source": "torch"})


def test_merged_fields_answer_for_all_comparisons():
    parts = [
        MergedFields({"component": ("unified",), "tolerance": ("0.1",), "nan_count": ("0",)}),
        MergedFields({"component": ("gemm", "unified"), "tolerance": ("0.25",)}),
    ]
    merged = MergedFields.union(parts)
    assert (merged.components, merged.tolerance) == (("gemm", "unified"), 0.25)
    assert (merged.has_value_report, merged.counts_non_finite) == (True, False)
    assert MergedFields.of_details({"inf_count": ["0", "10"]}).counts_non_finite
    assert MergedFields({"tolerance": ("0.1", "tight")}).tolerance is None


@pytest.mark.parametrize("stated", [{}, {"max_abs": "0.5"}])
def test_a_name_without_a_meaning_reaches_the_details_as_printed(stated):
    (template,), _ = parse(b"AssertionError: Tensor-likes are not close!\n")
    tally = Tally()
    for warps in ("08", "4"):
        fields = parse_fields({"source": "mine", "name": "scan", "warps": warps, **stated})
        tally.add(dataclasses.replace(template, fields=fields))
    (kernel,) = group(tally.take_blocks())
    assert isinstance(kernel.blocks[0], AssertionBlock) == kernel.is_assertion == bool(stated)
    assert describe(kernel, Location("job.log", 1)).details == {"warps": ["08", "4"]}
