"""Say for each of a job's pins whether it took effect. XLA ignores a stale one in silence.

A pinned instruction is neither tuned nor checked, so the log cannot tell a pin that works from a
kernel that has changed. The dump can. Whatever it does not confirm is a gap, and fails every gate.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from logwatch.group.identity import operation_id
from logwatch.judge.gaps import unread_pins
from logwatch.judge.kept.stage import Environments, JobFiles, fusions_by_name, operations_of
from logwatch.judge.stages import JudgedKernel
from logwatch.model.autotune import Pin, PinState
from logwatch.model.report import Notice
from logwatch.xla.hlo import Operation, UnsupportedError
from logwatch.xla.results.applied import compiled_modules, outcomes
from logwatch.xla.results.module_files import capability_in
from logwatch.xla.results.operations import (
    differs_in_size_only,
    operation_of,
    outline,
    same_operation,
)
from logwatch.xla.results.origin import Platform
from logwatch.xla.results.records import StoredResult

#: From this version of jax on, a file in the old format is ignored unless a flag asks for it.
_OLD_IGNORED_FROM = (0, 12, 1)
_GET_A_DUMP = "Run the job under logwatch run with JAX_ENABLE_COMPILATION_CACHE=false."
_UNCLAIMED = (
    "The job loaded {}, which has entries that logwatch fix did not write. XLA does not check "
    "those. If they are meant as pins, give the file with --pins."
)
_SUMMARIES: dict[PinState, str] = {
    "stale": "Stale pins: {:,}. XLA ignores them, so their kernels may be at risk again. Run "
    "logwatch fix on this run, and delete from the file the pins that no job needs.",
    "unconfirmed": "Pins that cannot be confirmed: {:,}. Their kernels may be at risk again.",
}


class PinReport(NamedTuple):
    pins: list[Pin]
    #: All of them are gaps. With none, the pins account for all that the job left unchecked.
    notices: list[Notice]


class _State(NamedTuple):
    state: PinState
    reason: str


def confirm_pins(
    files: JobFiles, kernels: Sequence[JudgedKernel], environments: Environments
) -> PinReport:
    pins = _PinnedJob(files, kernels, environments).states()
    counts = Counter(pin.state for pin in pins)
    messages = [
        *(unread_pins(path, cause) for path, cause in files.pins.unread.items()),
        *map(_UNCLAIMED.format, files.pins.unclaimed),
        *(text.format(counts[state]) for state, text in _SUMMARIES.items() if counts[state]),
    ]
    return PinReport(pins, [Notice(message, 1, None, gap=True) for message in messages])


class _PinnedJob:
    """What a job's logs and dumps show of its pins."""

    def __init__(
        self, files: JobFiles, kernels: Sequence[JudgedKernel], environments: Environments
    ) -> None:
        dump, store, self._files = files
        self._dump, self._store = dump, store
        self._modules = compiled_modules(dump.operations_by_file())
        named = fusions_by_name(dump)
        self._mismatched = [
            (one, operations_of(one, named)) for one in kernels if one.report.source == "xla"
        ]
        compiled_for = {capability_in(module.final_file) for module in self._modules}
        details = {"platform": [f"CUDA: {one}" for one in compiled_for if one]}
        #: A pin has to suit both, as the dump may be older than the log.
        self._platforms = Platform.of([*environments.values()], {}), Platform.of([], details)
        folders = {os.path.dirname(module.final_file) for module in self._modules}
        #: What XLA held after compiling: the entries that it loaded, and those that it tuned.
        self._held = [
            result
            for result, files in store.files_of.items()
            if not folders.isdisjoint(map(os.path.dirname, files))
        ]
        self._held_keys = {result.as_loaded for result in self._held}

    def states(self) -> list[Pin]:
        entries = self._files.entries
        pinned = {result.as_loaded for _, result in entries}
        tuned = _Tuned([result for result in self._held if result.as_loaded not in pinned])
        pins = []
        for path, result in entries:
            forms = self._forms(result)
            ids = list(dict.fromkeys([*result.kernel_ids, *_ids_of(forms)]))
            state = self._ignored(result, forms, ids, tuned) or self._applied(result, forms)
            name = next(filter(None, (form.name for form in forms)), None)
            key = result.hlo or None, result.fingerprint or None, result.device
            pins.append(Pin(path, name, ids, result.backend, result.settings, *key, *state))
        in_effect = [pin for pin in pins if pin.state == "took_effect"]
        kernels = {kernel for pin in in_effect for kernel in pin.kernels}
        used: defaultdict[tuple[str, str], list[StoredResult]] = defaultdict(list)
        for pin, (_, result) in zip(pins, entries, strict=True):
            if pin.state == "took_effect":
                used[result.hlo, result.fingerprint].append(result)
        for pin, (_, result) in zip(pins, entries, strict=True):
            # One file can serve several GPUs or versions, with a pin for each. But an entry that
            # took effect under this pin's own key may be the very one that it was to replace.
            rivals = used[result.hlo, result.fingerprint]
            if pin.state == "stale" and (
                (rivals and not any(map(result.shares_platform, rivals)))
                or (not kernels.isdisjoint(pin.kernels) and self._other_platform(result, tuned))
            ):
                pin.state, pin.reason = "spare", "Another pin for this kernel took effect."
        return pins

    def _forms(self, result: StoredResult) -> list[Operation]:
        """Return a pin's instruction as the dump has it at each stage, and then as its key does."""
        if result.hlo:
            known = list(filter(None, [operation_of(result.hlo)]))
        else:
            # A fusion has the id of the cuBLAS call that it becomes, if it holds only the dot.
            named = (one for id in result.kernel_ids for one in self._by_id.get(id, ()))
            known = sorted(named, key=lambda one: one.role != "fusion")[:1]
        if not known:
            return []
        key = outline(known[0])
        alike = (
            one
            for module in self._modules
            for one in (*module.earlier.get(key, ()), *module.final.get(key, ()))
        )
        return [*(one for one in dict.fromkeys(alike) if same_operation(one, known[0])), *known]

    @cached_property
    def _by_id(self) -> dict[str, list[Operation]]:
        found = defaultdict(list)
        for operation in dict.fromkeys(o for module in self._modules for o in module.operations()):
            for id in _ids_of([operation]):
                found[id].append(operation)
        return found

    def _other_platform(self, result: StoredResult, tuned: "_Tuned") -> str | None:
        causes = [*(one.rules_out(result) for one in self._platforms), tuned.rules_out(result)]
        return next(filter(None, causes), None)

    def _ignored(
        self,
        result: StoredResult,
        forms: Sequence[Operation],
        ids: Sequence[str],
        tuned: "_Tuned",
    ) -> _State | None:
        """Return the state of a pin that XLA cannot have used, whatever it chose by itself."""
        if other := self._other_platform(result, tuned):
            return _State("stale", f"It is for {other}.")
        is_new_jax = any(one >= _OLD_IGNORED_FROM for one in self._platforms[0].releases)
        if result.format == "old" and is_new_jax and not self._files.keeps_old_format:
            return _State("stale", "It is in the old format, which this jax ignores.")
        is_listed = result.format == "old" and self._store.has_module_results
        is_missing = is_listed and result.as_loaded not in self._held_keys
        if self._modules and (self._files.none_loaded or is_missing):
            return _State("stale", "The dump shows that the job did not load it.")
        for one, operations in self._mismatched:
            fingerprints = {entry.fingerprint for entry in one.entries}
            if (
                not {one.kernel.id, *one.kernel.aliases}.isdisjoint(ids)
                or (result.fingerprint and result.fingerprint in fingerprints)
                or (forms and any(same_operation(forms[-1], other) for other in operations))
            ):
                return _State("stale", f"XLA tuned it again, and it mismatched ({one.kernel.id}).")
        if tuned.has(result, forms):
            return _State("stale", "XLA tuned it again under another key, as a new jax does.")
        return None

    def _applied(self, result: StoredResult, forms: Sequence[Operation]) -> _State:
        if not self._modules:
            return _State("unconfirmed", f"There is no dump of the compiled program. {_GET_A_DUMP}")
        if not forms and (result.hlo or not result.kernel_ids):
            return _State("unconfirmed", "Nothing ties its key to an instruction in the dump.")
        found = list(outcomes(forms[-1], result, self._modules)) if forms else []
        if other := next((one for one in found if one.is_applied is False), None):
            return _State("stale", f"It has another configuration in {other.file}.")
        if not self._dump.is_whole:
            return _State("unconfirmed", "Part of the dump is missing or unread.")
        if found and all(one.is_applied for one in found):
            return _State("took_effect", f"It is compiled as pinned in {found[0].file}.")
        if found:
            return _State("unconfirmed", "The dump does not show which configuration it has.")
        return self._when_absent(result, forms)

    def _when_absent(self, result: StoredResult, forms: Sequence[Operation]) -> _State:
        is_call = forms and forms[-1].role != "fusion"
        if not is_call and self._dump.of_fusions.gap:
            lack = f"The dump may lack its fusion, as {self._dump.of_fusions.gap}."
            return _State("unconfirmed", f"{lack} {_GET_A_DUMP}")
        for other in (one for module in self._modules for one in module.operations()):
            if forms and differs_in_size_only(forms[-1], other):
                shapes = f"its result is {forms[-1].result}, and {other.name} gives {other.result}"
                return _State("stale", f"It is for another shape: {shapes}.")
        if not result.hlo:
            return _State("unconfirmed", "Its kernel is not in the dump. It may have a new shape.")
        return _State("stale", "The job compiled no such instruction: the program or jax is new.")


class _Tuned:
    """The results that the job's XLA found by itself. Their keys show its GPU and version."""

    def __init__(self, results: Sequence[StoredResult]) -> None:
        self._devices = {(one.format, one.device) for one in results}
        self._versions = {one.version for one in results if one.format == "old"}
        self._fingerprints = {one.fingerprint for one in results} - {""}
        self._operations = defaultdict(list)
        for operation in filter(None, (operation_of(one.hlo) for one in results if one.hlo)):
            self._operations[outline(operation)].append(operation)

    def rules_out(self, pin: StoredResult) -> str | None:
        devices = sorted(device for form, device in self._devices if form == pin.format)
        if devices and pin.device not in devices:
            return f"another GPU or cuDNN ({pin.device}), and the job had {devices[0]}"
        if pin.version and self._versions and pin.version not in self._versions:
            return f"another jax (key version {pin.version}, and the job has {min(self._versions)})"
        return None

    def has(self, pin: StoredResult, forms: Sequence[Operation]) -> bool:
        alike = self._operations.get(outline(forms[-1]), ()) if forms else ()
        is_same = any(same_operation(forms[-1], other) for other in alike)
        return is_same or pin.fingerprint in self._fingerprints


def _ids_of(operations: Sequence[Operation]) -> Iterator[str]:
    for operation in operations:
        with suppress(UnsupportedError):
            yield operation_id(operation.program().key)
