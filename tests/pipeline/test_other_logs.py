"""The public logs of NumPy, PyTorch, TVM, MLX and the rest give the comparisons of their index."""

import json

import pytest

from tests.support import SHARED, parse

INDEX = SHARED / "logs" / "other" / "index.json"
ENTRIES = json.loads(INDEX.read_text()) if INDEX.exists() else []
FIGURES = {"max_abs": "max_abs", "max_rel": "max_rel", "mismatched": "failing", "total": "elements"}


def test_the_index_covers_the_folder(shared):
    logs = {path.name for path in INDEX.parent.glob("*.log")}
    assert logs == {entry["file"] for entry in ENTRIES} != set()


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["file"])
def test_counts_names_and_figures(entry):
    comparisons, diagnostics = parse((INDEX.parent / entry["file"]).read_bytes())
    assert (len(comparisons), diagnostics.unparsed) == (entry["findings"], 0)
    for comparison, case in zip(comparisons, entry["cases"], strict=True):
        assert comparison.fields.printed["name"] == case["id"]
        for key, field in FIGURES.items():
            assert repr(float(comparison.fields.printed.get(field, -1))) == repr(
                float(-1 if case[key] is None else case[key])
            )
