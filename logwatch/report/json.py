"""Reports as JSON, and the JSON Schema of the report of ``explain``."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from logwatch.model.report import SCHEMA_VERSION, Report

#: Kernels are written this many at a time. Writing a large report at once takes five times its
#: memory.
_BATCH = 256


def render_json(report: Report) -> Iterator[str]:
    """Yield the report as strict JSON, in ASCII so that no escape sequence reaches a terminal."""
    outline = _dumps(report.model_copy(update={"kernels": []}).to_dict())
    before, key, after = outline.partition('\n  "kernels": []')
    if not report.kernels:
        yield f"{outline}\n"
        return
    yield before + key.removesuffix("]")
    for start in range(0, len(report.kernels), _BATCH):
        part = report.model_copy(update={"kernels": report.kernels[start : start + _BATCH]})
        text = _dumps(part.model_dump(mode="json", include={"kernels"}))
        yield ("," if start else "") + text[text.index("[") + 1 : text.rindex("\n  ]")]
    yield f"\n  ]{after}\n"


def result_json(result: BaseModel) -> str:
    """Return the result of ``replay``, ``verify`` or a like command as strict JSON."""
    return f"{_dumps(result.model_dump(mode='json'))}\n"


def json_schema() -> dict[str, Any]:
    """Return the JSON Schema of the report, as published in docs/report.schema.json."""
    schema = Report.model_json_schema(mode="serialization")
    schema["properties"]["schema"]["const"] = SCHEMA_VERSION
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _dumps(data: Any) -> str:
    return json.dumps(data, indent=2, allow_nan=False)
