"""The figures stay inside their frames for any values, and claim no more than the log shows."""

import math
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import logwatch
from logwatch.model.report import Assertion, Recovered, Sample
from logwatch.report.figures.drawing import WIDTH
from logwatch.report.figures.positions import positions_figure
from logwatch.report.figures.rounding import rounding_figure
from logwatch.report.figures.values import values_figure
from logwatch.report.view.samples import OutputShape, output_of, terms_of
from tests.report.support import EXAMPLE_HLO, quick
from tests.support import CONV_HLO, EXAMPLE

[KERNEL] = quick(EXAMPLE).kernels
numbers = st.floats() | st.sampled_from([0.0, 1.0, 7.5, 1e38, -1e38, math.nan, math.inf])
indices = st.integers(0, 300) | st.integers(0, 10**19)
samples = st.lists(
    st.builds(Sample, indices, numbers, numbers, st.none() | numbers),
    max_size=10,
    unique_by=lambda sample: sample.index,
).map(lambda some: sorted(some, key=lambda sample: sample.index))


def values(some):
    return values_figure(some, [str(sample.index) for sample in some])


def starts(figure, style):
    return [
        tuple(map(float, p))
        for p in re.findall(r"M(\S+) ([^A-Za-z]*(?:e[-+]\d+)?)", figure.paths[style])
    ]


@given(samples, st.none() | st.integers(1, 5000), st.none() | st.floats(min_value=0))
def test_everything_is_drawn_inside_the_frame(some, columns, max_rel):
    kernel = replace(
        KERNEL,
        samples=some,
        error=replace(KERNEL.error, worst=None, max_rel=max_rel),
        recovered=Recovered(None, 64, columns, "f32"),
        verdict=replace(KERNEL.verdict, evidence="recovered"),
    )
    for figure in values(some), rounding_figure(kernel, some), positions_figure(kernel):
        points = [point for style in figure.paths for point in starts(figure, style)]
        points += [(label.x, label.y) for label in figure.labels]
        assert all(0 <= x <= WIDTH and 0 <= y <= figure.height for x, y in points)
        assert figure.caption
    if some:
        assert len(starts(values(some), "candidate")) == len(some)


def test_the_example_fails_in_columns_and_its_reference_is_true():
    [kernel] = logwatch.explain(EXAMPLE, dump=EXAMPLE_HLO).kernels
    cells = dict(
        zip(
            [s.index for s in kernel.samples],
            starts(positions_figure(kernel), "failed"),
            strict=False,
        )
    )
    assert cells[6][0] == cells[22][0] == cells[38][0] < cells[7][0]
    assert cells[6][1] == cells[7][1] < cells[22][1] < cells[38][1]
    figure = values(kernel.samples)
    for ring, diamond, dot in zip(
        *(starts(figure, s) for s in ("truth", "reference", "candidate")), strict=True
    ):
        assert dot[1] + 5 < ring[1] == pytest.approx(diamond[1] + 5, abs=0.3)


def test_only_xlas_order_of_printing_shows_that_an_element_passed():
    assert "passed" in positions_figure(KERNEL).paths
    assert "passed" not in positions_figure(replace(KERNEL, source="own")).paths


@pytest.mark.parametrize(
    ("hlo", "output"),
    [
        (CONV_HLO.format(n=8), OutputShape(3840, 30, 115200, (8, 16, 30, 30))),
        ("%f = f32[8,5]{0,1} fusion(%a), calls=%c", OutputShape(5, 8, 40, (5, 8))),
        ("%f = f32[4,4]{1,0} fusion(%a), calls=%c", OutputShape()),
        ("%f = (f32[8,8]{1,0}, f32[64]{0}) fusion(%a), calls=%c", OutputShape()),
        ("%f = f32[8,", OutputShape()),
    ],
)
def test_the_shape_is_the_buffers_or_unknown(hlo, output):
    assert output_of(replace(KERNEL, hlo=hlo)) == output


def test_the_sums_length_comes_from_a_convolutions_hlo():
    hlo = CONV_HLO.format(n=8).replace(
        "}, custom_call", "}, dim_labels=bf01_oi01->bf01, custom_call"
    )
    assert terms_of(replace(KERNEL, hlo=hlo)) == 3 * 3 * 3
    assert terms_of(replace(KERNEL, hlo="%f = f32[8,8]{1,0} fusion(%a), calls=%c")) is None


def test_a_reference_of_zeros_is_measured_by_the_candidate():
    some = [Sample(index, 30.0, 0.0) for index in range(3)]
    figure = rounding_figure(replace(KERNEL, error=replace(KERNEL.error, max_rel=None)), some)
    labels = {label.text: label.x for label in figure.labels}
    assert "error relative to the candidate" in labels
    assert starts(figure, "worst")[0][0] == labels["100%"]


def test_an_assertion_of_no_stated_type_is_drawn_at_the_scale_of_its_verdict():
    [found] = quick(EXAMPLE).kernels
    found.dtype, found.error.max_rel, found.verdict.kind = None, 400.0, "rounding"
    found.assertion = Assertion(None, None, None, None, scale=20.0, steps=None)
    scaled = rounding_figure(found, [])
    found.assertion.scale = None
    assert "near zero" in rounding_figure(found, []).caption
    assert "near zero" not in scaled.caption
    assert "scale" in repr(scaled)
    found.dtype = "int"
    assert not rounding_figure(found, []).paths
