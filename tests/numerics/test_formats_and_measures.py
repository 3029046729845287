"""Number formats against ml_dtypes, and error measures against NumPy."""

import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from logwatch.numerics.arrays import spacing
from logwatch.numerics.formats import FORMATS
from logwatch.numerics.infer import infer_dtype
from logwatch.numerics.measures import largest_errors

TYPES = {
    "f8e5m2": ml_dtypes.float8_e5m2,
    "f8e4m3fn": ml_dtypes.float8_e4m3fn,
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
}


def printed(values):
    return [float(f"{float(value):.6g}") for value in values]


@pytest.mark.parametrize("name", TYPES)
def test_every_value_of_a_format_is_recognised_in_print(name):
    width = np.dtype(TYPES[name]).itemsize
    with np.errstate(invalid="ignore"):
        values = np.arange(256**width, dtype=f"u{width}").view(TYPES[name]).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    entry = FORMATS[name]
    assert entry.largest == values[-1]
    assert all(map(entry.holds, printed(values)))
    positive = values[values >= 0]
    assert [entry.spacing(value) for value in positive[:-1].tolist()] == np.diff(positive).tolist()


@pytest.mark.parametrize("name", TYPES)
@given(value=st.floats(-448, 448, width=32))
def test_rounding_agrees_with_ml_dtypes(name, value):
    assert FORMATS[name].nearest(value) == float(np.float32(value).astype(TYPES[name]))


@pytest.mark.parametrize("name", [*TYPES, "f32"])
@pytest.mark.parametrize("size", [0.3, 7.0, 100.0])
def test_the_type_is_inferred_from_a_blocks_values(name, size):
    rng = np.random.default_rng(0)
    for _ in range(50):
        values = (size * rng.uniform(0.3, 3, 20)).astype(TYPES.get(name, np.float32))
        could_be_integers = name.startswith("f8") and all(v.is_integer() for v in printed(values))
        assert infer_dtype(printed(values)) in ([name, None] if could_be_integers else [name])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([], None),
        ([0, math.nan], None),
        ([1234.0], None),
        ([31.0, 37.0, 12.0, 5.0], "int"),
        ([4.29605e6], "f32"),
    ],
)
def test_thin_and_integer_values(values, expected):
    assert infer_dtype(values) == expected


@given(st.lists(st.tuples(st.floats(width=32), st.floats(width=32)), max_size=10))
def test_largest_errors_agree_with_numpy(pairs):
    columns = np.array(pairs, dtype=np.float64).reshape(-1, 2)
    a, b = columns[np.isfinite(columns).all(axis=1)].T
    gap = abs(a - b)
    expected = (
        gap.max(initial=-1),
        (gap[b != 0] / abs(b[b != 0])).max(initial=-1),
        (gap / (np.maximum(abs(a), abs(b)) + 1)).max(initial=-1),
        len(pairs) - len(a),
    )
    assert largest_errors(*columns.T.tolist()) == expected


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("f32", np.float32)])
def test_the_spacing_of_numbers_and_of_arrays_is_numpys(name, dtype):
    values = np.array([0, 1e-44, 1e-7, -0.75, 1, 1.5, -2, 1000], dtype)
    expected = np.spacing(np.abs(values)).tolist()
    assert spacing(name, values).tolist() == expected
    assert [FORMATS[name].spacing(value) for value in values.tolist()] == expected
    assert spacing("s32", values).tolist() == [1] * len(values)
