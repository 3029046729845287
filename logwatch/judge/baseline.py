"""A saved report as a baseline."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from logwatch.group.agreement import Fingerprint
from logwatch.group.index import KernelIndex, Traits
from logwatch.group.tally import is_featureless
from logwatch.judge.regression import Failures, Standing
from logwatch.model.errors import LogwatchError, problems_of
from logwatch.model.fields import MergedFields
from logwatch.model.report import SCHEMA_VERSION
from logwatch.read.sources import describe
from logwatch.xla.instruction import without_metadata

Model = TypeVar("Model", bound=BaseModel)

#: What fixes a computation and stays the same between versions of jax: types, sizes and windows.
_SHAPE = re.compile(r"\b[a-z]\w*\[[\d,]*\]|window=\{[^}]*\}|dim_labels=[\w>-]+|__cu[\w$]+")


class _Part(BaseModel):
    """Only what a comparison needs, so that any release's report will do."""

    model_config = ConfigDict(defer_build=True, from_attributes=True)


class _Sample(_Part):
    index: int
    candidate: float
    reference: float


class _Error(_Part):
    max_rel: float | None = None
    max_abs: float | None = None
    non_finite: int = 0


class _Verdict(_Part):
    kind: str


class _Assertion(_Part):
    test: str | None = None


class Entry(_Part):
    """A kernel of a report."""

    id: str
    source: str = "xla"
    aliases: list[str] = []
    name: str | None = None
    error: _Error
    verdict: _Verdict
    samples: list[_Sample] = []
    assertion: _Assertion | None = None
    at_risk: str = "unknown"
    comparisons: int = 1
    identified_by: str = "values"
    hlo: str | None = None
    details: dict[str, list[str]] = {}

    @property
    def standing(self) -> Standing:
        error = self.error
        fields = MergedFields.of_details(self.details)
        non_finite = error.non_finite > 0 or fields.counts_non_finite
        figures = (error.max_rel, error.max_abs, non_finite)
        anonymous = None
        if self.identified_by == "nothing":
            # The watcher's report adds up the comparisons of all its runs.
            (most, *_) = self.details.get("comparisons_in_one_run") or [""]
            backends, configs = frozenset(fields.backends), frozenset(fields.configs)
            anonymous = Failures(
                int(most) if most.isdecimal() else self.comparisons, backends, configs
            )
        is_assertion = self.assertion is not None
        return Standing(self.verdict.kind, *figures, is_assertion, self.at_risk, anonymous)

    def traits(self) -> Traits:
        if self.assertion:  # known by its id alone: two tests may well share a reference
            return Traits(self.source, [self.id, *self.aliases], Fingerprint({}, False, None))
        values = [sample.reference for sample in self.samples]
        by_candidate = is_featureless(values)
        if by_candidate:
            values = [sample.candidate for sample in self.samples]
        indices = [sample.index for sample in self.samples]
        fingerprint = Fingerprint.from_values(indices, values, by_candidate)
        return Traits(self.source, [self.id, *self.aliases], fingerprint)


class _SavedReport(_Part):
    version: int = Field(alias="schema")
    kernels: list[Entry]


class Baseline:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Load a report that ``--format json`` wrote.

        Raises:
            LogwatchError: the file cannot be read, or is no such report.
        """
        self.path = os.fsdecode(path)
        what = "a report from `logwatch explain --format json`"
        try:
            # From bytes, json also reads the UTF-16 that PowerShell's redirection writes.
            data = json.loads(read_file(self.path))
        except (ValueError, RecursionError) as error:
            raise LogwatchError(f"{self.path}: not {what}: invalid JSON ({error})") from error
        version = data.get("schema") if isinstance(data, dict) else None
        if isinstance(version, int) and version > SCHEMA_VERSION:
            raise LogwatchError(f"{self.path}: a later logwatch wrote this (schema {version})")
        self.entries = validated(_SavedReport, data, self.path, what).kernels
        self._known = KernelIndex[int](bits_if_cut=0.0)
        self._named: defaultdict[str | None, list[int]] = defaultdict(list)
        for number, entry in enumerate(self.entries):
            self._known.add(number, entry.traits())
            if not entry.assertion:
                self._named[entry.name].append(number)

    def named(self, name: str) -> list[Entry]:
        """Return the entries of XLA's kernels that have a name."""
        return [self.entries[number] for number in self._named.get(name, ())]

    def find(self, traits: Iterable[Traits], name: str | None, hlo: str | None) -> list[Entry]:
        """Return the entries that are this kernel. Better evidence can have merged several."""
        namesakes = [
            number
            for number in (self._named.get(name, ()) if name else ())
            if not _differ(hlo, self.entries[number].hlo)
        ]
        numbers = {number for some in traits for number in self._known.find(some, namesakes)}
        return [self.entries[number] for number in sorted(numbers)]


def _differ(hlo: str | None, other: str | None) -> bool:
    """Say whether two kernels are shown to be different computations, whatever their names."""
    return bool(hlo and other) and _shapes(hlo or "") != _shapes(other or "")


def _shapes(hlo: str) -> list[str]:
    return _SHAPE.findall(without_metadata(hlo))


def read_file(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise LogwatchError(f"{path}: {describe(error)}") from error


def validated(model: type[Model], data: Any, path: str, what: str) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise LogwatchError(f"{path}: not {what}: {problems_of(error)}") from error
