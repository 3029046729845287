"""Check format files against their own examples."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from logwatch.model.comparison import Comparison
from logwatch.parse.catalog import Catalog, catalog_with, format_files, load_format
from logwatch.parse.parser import Parser
from logwatch.parse.spec import ExampleSpec


class Checked(NamedTuple):
    """The result of running one format file's examples."""

    file: str
    examples: int
    #: Sentences, each of which names its example.
    problems: list[str]


def check_formats(paths: Iterable[str]) -> list[Checked]:
    """Run the examples of some files, and of the files in some folders.

    They are loaded together and ahead of logwatch's own, as ``--parsers`` would load them.

    Raises:
        FormatError: a path holds no format, or a file cannot be used.
    """
    files = [
        file
        for path in map(Path, paths)
        for file in (format_files(path) if path.is_dir() else [path])
    ]
    # A user's files go by their paths, which is how their patterns get a time limit.
    formats = {os.path.join(file.parent, file.name): load_format(file) for file in files}
    catalog = catalog_with(formats)
    return [
        Checked(os.path.normpath(file), len(spec.example), list(_problems(spec.example, catalog)))
        for file, spec in formats.items()
    ]


def _problems(examples: list[ExampleSpec], catalog: Catalog) -> Iterator[str]:
    if not examples:
        yield "it has no [[example]], so nothing shows that it works"
    for number, example in enumerate(examples, 1):
        yield from (f"example {number}: {text}" for text in differences(example, catalog))


def differences(example: ExampleSpec, catalog: Catalog) -> list[str]:
    """Parse an example's log, and describe each difference from what the example expects."""
    found: list[Comparison] = []
    parser = Parser(catalog, found.append)
    parser.feed(example.log.encode())
    parser.close()
    found.sort(key=lambda comparison: comparison.line)

    problems = [
        f"line {line} holds an anchor but fits no pattern: {text}"
        for line, text in parser.diagnostics.unparsed_lines
    ]
    if len(found) != len(example.expect):
        lines = ", ".join(str(comparison.line) for comparison in found)
        where = f" (starting at line{'s' * (len(found) > 1)} {lines})" if found else ""
        problems.append(f"comparisons: expected {len(example.expect)}, found {len(found)}{where}")
    else:
        for number, (comparison, expected) in enumerate(zip(found, example.expect, strict=True), 1):
            samples = zip(
                comparison.indices, comparison.candidate, comparison.reference, strict=True
            )
            given = {**comparison.fields.printed, "samples": list(samples)}
            problems += [
                f"comparison {number}, {name}: expected {_shown(value)}, found {_shown(seen)}"
                for name, value in expected.items()
                # As text, since NaN does not equal itself.
                if _shown(seen := given.get(name, "")) != _shown(value)
            ]
    environment = parser.diagnostics.environment
    # The framework comes from a line's prefix or its exception, so an example need not expect it.
    shown = environment.keys() - {"framework", "framework_named", "language"}
    for name in sorted(shown | example.environment.keys()):
        wanted, got = example.environment.get(name, ""), environment.get(name, "")
        if wanted != got:
            problems.append(f"environment, {name}: expected {_shown(wanted)}, found {_shown(got)}")
    return problems


def _shown(value: object) -> str:
    if isinstance(value, list):
        value = [[index, first + 0.0, second + 0.0] for index, first, second in value]
    return repr(value) if value else "nothing"
