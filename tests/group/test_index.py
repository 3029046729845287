"""The rules by which grouping, the watcher and baselines all recognise a kernel."""

from dataclasses import replace

from logwatch.group.fingerprint import Fingerprint
from logwatch.group.index import KernelIndex, KernelKeys, ProgramScope

VALUES = {index: 21.2345 + index / 7 for index in range(10)}
ELSEWHERE = {index + 100: value for index, value in VALUES.items()}
CONTRADICTING = VALUES | {9: 30.0}


def keys(values, ids=(), **more):
    return KernelKeys("xla", ids, Fingerprint(dict(values), False, None), **more)


def finds(known, sought, **options):
    index = KernelIndex(**options)
    index.add("known", known)
    return index.find(sought) == ["known"]


def test_an_id_overrules_values_which_overrule_a_name():
    known = keys(VALUES, ["k1"], names=["dot"])
    assert finds(known, keys(CONTRADICTING, ["k2", "k1"]))
    assert not finds(known, keys(CONTRADICTING, names=["dot"]))
    assert finds(known, keys(ELSEWHERE, names=["dot"]))
    assert not finds(known, keys(ELSEWHERE))


def test_sources_stay_apart():
    known = keys(VALUES, names=["dot"])
    assert not finds(known, replace(known, source="inductor"))


def test_a_name_does_not_match_across_different_shapes():
    known = keys({}, names=["dot"], shapes=["f32[4]"])
    assert finds(known, keys({}, names=["dot"]))
    assert not finds(known, keys({}, names=["dot"], shapes=["f32[8]"]))


def test_complete_hlo_decides_within_a_program_but_not_between_two():
    index, first, second = KernelIndex(), ProgramScope(), ProgramScope()
    index.add("known", keys(VALUES, computation="a", names=["dot"]), first)
    assert index.find(keys(CONTRADICTING, computation="a"), first) == ["known"]
    assert index.find(keys(VALUES, computation="b"), first) == []
    assert index.find(keys(VALUES, computation="b"), second) == ["known"]
    assert index.find(keys(ELSEWHERE, names=["dot"]), second) == []


def test_more_kernels_need_more_evidence_unless_a_comparison_was_cut():
    one_value = {0: VALUES[0]}
    assert finds(keys(VALUES), keys(one_value), population=2)
    assert not finds(keys(VALUES), keys(one_value), bits_if_cut=10)
    assert finds(keys(VALUES), keys(one_value, is_cut=True), bits_if_cut=10)
    assert not finds(keys(VALUES), keys(one_value | {50: 1.5}, is_cut=True), bits_if_cut=10)


def test_a_removed_item_is_not_found():
    index = KernelIndex()
    index.add("known", keys(VALUES, ["k1"], names=["dot"]))
    index.remove("known")
    assert index.find(keys(VALUES, ["k1"], names=["dot"])) == []


def test_one_block_does_not_merge_two_kernels_that_contradict_each_other():
    index = KernelIndex()
    shared = {index: VALUES[index] for index in range(5)}
    for item, values in enumerate([VALUES, CONTRADICTING, shared]):
        index.merge(item, keys(values))
    assert index.root(2) == index.root(0) != index.root(1)


def test_a_block_that_links_its_namesake_to_an_older_kernel_merges_all_three():
    index = KernelIndex()
    index.merge(0, keys(VALUES))
    index.merge(1, keys(ELSEWHERE, names=["dot"]))
    index.merge(2, keys(VALUES | ELSEWHERE, names=["dot"]))
    assert index.root(0) == index.root(1) == index.root(2)
