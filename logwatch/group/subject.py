"""What a failed assertion is about: a test with its parameters, or an autotuner's operation.

Saved reports hold digests of these texts, so the recipe must not change.
"""

import re
from collections.abc import Mapping

from logwatch.model.comparison import Comparison

#: Their messages state figures for the whole output, or none, and never come from XLA's inputs.
_SOURCES = frozenset(
    {"numpy", "torch", "inductor", "helion", "mlx", "kernelbench", "verifier", "script"}
)
_SIGNS = ("max_abs", "max_rel", "test", "misplaced", "shape_mismatch")
_TEST_FOLDERS = ("tests", "test")
_ANCHORED = re.compile(r"/|~|[A-Za-z]:|\.\./")
_DOTTED = re.compile(r"\(([\w.]+)\)")


def is_assertion(fields: Mapping[str, str]) -> bool:
    source = fields.get("source")
    return source != "xla" and (source in _SOURCES or any(name in fields for name in _SIGNS))


def subject_of(comparison: Comparison) -> str:
    """Return a text that is the same for every failure of one kernel, and for no other."""
    fields = comparison.fields
    if "printed_label" in fields and "test" not in fields:
        # A printout's name may show only part of its label. The whole tells kernels apart.
        fields = {**fields, "name": fields["printed_label"]}
    get = fields.get
    if get("test") and not is_inside_test(fields):
        return subject_of_test(module_of(fields), fields["test"], get("parameters", ""))
    parts = [fields["source"], *(get(k, "") for k in ("name", "test", "parameters", "op_class"))]
    if "config" in fields or "operation_key" in fields:
        parts += [get("operation_key", ""), get("elements", "")]
    elif not get("name") and get("source_line"):
        parts.append(_parts(fields["source_line"])[-1])
    elif not get("name"):
        # Nothing else tells two such failures apart, and one must not hide the other.
        figures = ("max_abs", "max_rel", "mean_abs", "failing", "elements", "shown_reference")
        parts += [*(get(name, "") for name in figures), _spelled(comparison)]
    return "\n".join(parts)


def _spelled(comparison: Comparison) -> str:
    """Return the samples as text. Kernel ids are made of this very spelling, so it must stay."""
    samples = zip(comparison.indices, comparison.candidate, comparison.reference, strict=True)
    texts = [f"Element(position={i}, candidate={c!r}, reference={r!r})" for i, c, r in samples]
    return f"({', '.join(texts)}{',' if len(texts) == 1 else ''})"


def is_inside_test(fields: Mapping[str, str]) -> bool:
    """Say whether a failure is that of something which a test printed, and not the test's own."""
    function = fields.get("test", "").rpartition(".")[2]
    return function not in fields.get("name", function)


def subject_of_test(module: str, test: str, parameters: str) -> str:
    return "\n".join(["test", module, test, parameters])


def module_of(fields: Mapping[str, str]) -> str:
    """Return a test's file in a form that does not depend on the checkout or on the runner."""
    path = fields.get("test_file", "")
    if fields.get("runner") == "unittest" and (dotted := _DOTTED.search(fields.get("name", ""))):
        # unittest prints module.Class.function, or before Python 3.11 module.Class.
        owner = fields.get("test", "").partition(".")[0]
        module = f"{dotted[1]}.".rpartition(f".{owner}.")[0]
        if module and module != "__main__":
            path = module.replace(".", "/")
    return module_at(path)


def module_at(path: str) -> str:
    """Drop folders named tests, and of an absolute path all that comes before the last one."""
    *folders, file = _parts(path)
    if _ANCHORED.match(path.replace("\\", "/")):
        roots = [n for n, folder in enumerate(folders) if folder in _TEST_FOLDERS]
        folders = folders[roots[-1] :] if roots else []
    kept = [folder for folder in folders if folder not in (*_TEST_FOLDERS, ".", "")]
    return "/".join([*kept, file.removesuffix(".py")])


def _parts(path: str) -> list[str]:
    return path.replace("\\", "/").split("/")
