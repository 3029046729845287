"""Use a job's log and its autotune log together, without counting a failure twice.

Both report the same failures. They are matched by values, by name or by HLO, and never by order.
``match_blocks`` uses values and names, before the blocks are grouped. ``match_kernels`` runs after
the verdicts, when HLO evidence has named the kernels that the job's log leaves unnamed.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from logwatch.group.merge import group
from logwatch.group.tally import DRAWN
from logwatch.model.comparison import Comparison
from logwatch.model.kernel import Block, Kernel
from logwatch.parse.xla.autotune_entries import ParsedEntry
from logwatch.xla.autotune_log.records import AutotuneEntry
from logwatch.xla.instruction import parse_instruction, result_shape

#: The entries of autotune logs, by the number of their input.
Entries = Mapping[int, Sequence[ParsedEntry]]

MAYBE_TWICE = (
    "Some failures in the autotune log may be those that the job's log reports too, and are then "
    "counted twice: nothing ties the two. An XLA dump (--dump) can, if the log has values."
)
UNPLACED = (
    "The job's log has failures under this fusion's name, but several fusions have that name. They "
    "are counted once, and this entry's configurations are given to none of them."
)
#: The components that print an entry's failure, by whether the older autotuner wrote the entry.
_COMPONENTS = {True: {"gemm_fusion", "redzone"}, False: {"unified", "redzone"}}


class BlockMatches(NamedTuple):
    #: The blocks of the jobs' logs. One that an entry repeats is a copy, marked with that entry.
    blocks: list[Block]
    #: The entries' failures that match no block, by the number of their input and their key.
    unlogged: dict[tuple[int, str], Comparison]


class KernelMatches(NamedTuple):
    #: Each kernel's entries, with the number of their input, by the kernel's id. There are several
    #: where several processes or modules tuned it. Kernels that only repeat another are left out.
    entries: dict[str, list[tuple[int, ParsedEntry]]]
    #: The failures behind the kernels left out, each as the number of its input and its key.
    repeated_failures: set[tuple[int, str]]
    #: What stays in doubt: the text of a notice, and the input and line of each entry it is about.
    doubts: dict[str, list[tuple[int, int]]]


def match_blocks(blocks: Sequence[Block], entries: Entries) -> BlockMatches:
    """Find the entries' failures among the blocks of the jobs' logs, which are not changed."""
    logged = _LoggedBlocks(blocks, entries)
    unlogged = {
        (number, key): parsed.comparisons[key]
        for number, file in entries.items()
        for parsed in file
        for key in logged.claim(parsed)
    }
    return BlockMatches(logged.blocks, unlogged)


class _LoggedBlocks:
    """The blocks of the jobs' logs. Each of their comparisons can match one failure of an entry."""

    def __init__(self, blocks: Sequence[Block], entries: Entries) -> None:
        self.blocks = list(blocks)
        self._unclaimed = [block.comparisons for block in blocks]
        self._by_values: defaultdict[object, list[int]] = defaultdict(list)
        self._by_name: defaultdict[str, list[int]] = defaultdict(list)
        for at, block in enumerate(blocks):
            if block.source == "xla":
                self._by_values[_values(block)].append(at)
                for name in _names(block):
                    self._by_name[name].append(at)
        self._namesakes: defaultdict[str | None, dict[str, AutotuneEntry]] = defaultdict(dict)
        for file in entries.values():
            for parsed in file:
                self._namesakes[parsed.entry.name][parsed.entry.identity] = parsed.entry

    def claim(self, parsed: ParsedEntry) -> list[str]:
        """Mark the blocks that an entry repeats, and return the keys of its other comparisons."""
        comparisons = parsed.comparisons.values()
        named = self._claim_by_name(parsed.entry) if any(not c.indices for c in comparisons) else ()
        return [
            key
            for key, one in parsed.comparisons.items()
            if not (self._claim_by_values(one) if one.indices else one.fields.check in named)
        ]

    def _claim_by_values(self, comparison: Comparison) -> bool:
        # One run prints the same digits in both files, so other digits mean another run.
        candidate = array("d", comparison.candidate).tobytes()
        for at in self._by_values.get(_values(comparison), ()):
            block = self.blocks[at]
            kept_all = len(block.drawn) < DRAWN
            if self._unclaimed[at] and (candidate in block.drawn.values() or not kept_all):
                self._unclaimed[at] -= 1
                fields = comparison.fields
                self.blocks[at] = replace(
                    _marked(block, fields.autotune_entry or ""),
                    name=block.name or fields.name,
                    hlo=block.hlo or fields.hlo,
                )
                return True
        return False

    def _claim_by_name(self, entry: AutotuneEntry) -> Collection[str]:
        """Return the checks that the logs show this fusion to have failed."""
        places = [
            at for at in self._by_name.get(entry.name or "", ()) if _fits(self.blocks[at], entry)
        ]
        blocks = [self.blocks[at] for at in places]
        rivals = (e for key, e in self._namesakes[entry.name].items() if key != entry.identity)
        if blocks and not any(_fits(blocks[0], e) for e in rivals) and len(group(blocks)) == 1:
            for at in places:
                self.blocks[at] = _marked(self.blocks[at], entry.identity)
        return {block.check for block in blocks}


def match_kernels(
    kernels: Sequence[Kernel], fusion_names: Mapping[str, Iterable[str]], entries: Entries
) -> KernelMatches:
    """Find each kernel's entries, and the kernels that only repeat one of the jobs' logs.

    ``fusion_names`` holds the names that HLO evidence has given to each kernel, by its id.
    """
    by_identity: defaultdict[str, list[tuple[int, ParsedEntry]]] = defaultdict(list)
    for number, file in entries.items():
        for parsed in file:
            by_identity[parsed.entry.identity].append((number, parsed))
    owned = {
        kernel.id: [
            found
            for identity in kernel.fields.autotune_entries
            for found in by_identity[identity]
            if _could_own(kernel, found[1])
        ]
        for kernel in kernels
    }
    names = {
        kernel.id: {*fusion_names[kernel.id], *(n for b in kernel.blocks for n in _names(b))}
        for kernel in kernels
    }
    originals = _repeats(kernels, owned, names, entries)
    repeated = {
        (number, key)
        for repeat in originals
        for number, parsed in owned[repeat]
        for key, comparison in parsed.comparisons.items()
        if not comparison.indices
    }
    for repeat, original in originals.items():
        owned[original] += owned.pop(repeat)
    kept = [kernel for kernel in kernels if kernel.id not in originals]
    placed = {id(parsed) for found in owned.values() for _, parsed in found}
    known = set[str]().union(*names.values())
    unplaced = [
        (number, parsed.entry.line)
        for number, file in entries.items()
        for parsed in file
        if id(parsed) not in placed and parsed.entry.name in known
    ]
    doubts = {MAYBE_TWICE: _maybe_twice(kept, owned, names, entries), UNPLACED: unplaced}
    return KernelMatches(owned, repeated, {text: at for text, at in doubts.items() if at})


_Owned = Mapping[str, Sequence[tuple[int, ParsedEntry]]]


def _repeats(
    kernels: Sequence[Kernel], owned: _Owned, names: Mapping[str, set[str]], entries: Entries
) -> dict[str, str]:
    """Find the kernels that consist of an entry without values, and repeat a logged kernel.

    Returns the id of the logged kernel for each. It must be the only one of that name.
    """
    logged: defaultdict[str, list[Kernel]] = defaultdict(list)
    valueless = []
    unnamed_checks = set()
    for kernel in kernels:
        if own := [block for block in kernel.blocks if block.origin.input not in entries]:
            for name in names[kernel.id]:
                logged[name].append(kernel)
            if not names[kernel.id]:
                unnamed_checks |= {block.check for block in own}
        elif owned[kernel.id] and not any(block.indices for block in kernel.blocks):
            valueless.append(kernel)
    namesakes = Counter(kernel.name for kernel in valueless)
    originals = {}
    for kernel in valueless:
        entry = owned[kernel.id][0][1].entry
        found = [k for k in logged[entry.name or ""] if all(_fits(b, entry) for b in k.blocks)]
        if len(found) == 1 and namesakes[kernel.name] == 1:
            shown = {block.check for block in found[0].blocks}
            # A log reports an out-of-bounds write too, but with nothing to name it by.
            shown |= unnamed_checks & {"bounds"}
            if all(block.check in shown for block in kernel.blocks):
                originals[kernel.id] = found[0].id
    return originals


def _maybe_twice(
    kernels: list[Kernel], owned: _Owned, names: Mapping[str, set[str]], entries: Entries
) -> list[tuple[int, int]]:
    """Return the places of the entries whose failures may be among the log's unmatched ones."""
    unmatched = {
        (name, block.check, component, bool(block.indices))
        for kernel in kernels
        if not owned[kernel.id]
        for block in kernel.blocks
        if block.source == "xla" and block.origin.input not in entries
        for name in names[kernel.id] or [None]
        for component in block.fields.components or [None]
    }
    return sorted(
        {
            (block.origin.input, block.origin.line)
            for kernel in kernels
            for block in kernel.blocks
            if block.origin.input in entries
            and any(
                (name, block.check, component, valued) in unmatched
                for name in (None, block.name)
                for component in (None, *_COMPONENTS["unified" not in block.fields.components])
                # Where both sides have values, the values have shown them to be different.
                for valued in {False, not block.indices}
            )
        }
    )


def _could_own(kernel: Kernel, parsed: ParsedEntry) -> bool:
    """Say whether an entry's values, if it has any, are a kernel's. Identities can repeat."""
    stated = {_values(one) for one in parsed.comparisons.values() if one.indices}
    return not stated or any(_values(block) in stated for block in kernel.blocks)


def _fits(block: Block, entry: AutotuneEntry) -> bool:
    """Say whether a block could be an entry's, given that their names agree."""
    components = block.fields.components
    if components and _COMPONENTS[entry.legacy].isdisjoint(components):
        return False
    if not block.hlo:
        return True
    pairs = [
        (result_shape(block.hlo), entry.shape),
        (parse_instruction(block.hlo).op_name, entry.op_name),
    ]
    return all(ours == theirs for ours, theirs in pairs if ours and theirs)


def _values(found: Block | Comparison) -> tuple[tuple[int, ...], bytes]:
    # As bytes, since NaN does not equal itself.
    return found.indices, array("d", found.reference).tobytes()


def _names(block: Block) -> set[str]:
    return {name for name in (block.name, block.hlo and parse_instruction(block.hlo).name) if name}


def _marked(block: Block, identity: str) -> Block:
    return replace(block, fields=block.fields.with_autotune_entry(identity))
