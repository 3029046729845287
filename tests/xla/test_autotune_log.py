"""Autotune logs to entries. All of the logs here are synthetic."""

import contextlib
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logwatch.model.errors import InputError
from logwatch.xla.autotune_log import reader, split
from logwatch.xla.autotune_log.reader import is_autotune_log, read_autotune_log
from logwatch.xla.autotune_log.textproto import MalformedError, ProtoMessage, parse_message
from logwatch.xla.autotune_log.wire import decode_message
from tests import support
from tests.synthetic.autotune_logs import FORMS, USUAL, Try, binary, entry, quoted, text, varint

each_form = pytest.mark.parametrize("form", FORMS)
NAMES = st.from_regex(r"[a-z][a-z_]{0,8}", fullmatch=True)
MESSAGES = st.recursive(
    st.just([]),
    lambda inner: st.lists(
        st.tuples(NAMES, st.binary(min_size=1) | st.integers(1).map(str) | inner), max_size=4
    ),
    max_leaves=10,
)
TRIES = st.lists(
    st.builds(
        Try,
        st.sampled_from([0, 16, 32]),
        st.integers(0, 3 * 10**9),
        st.sampled_from([None, None, "wrong", "bounds", "memory"]),
    ),
    min_size=1,
    max_size=4,
)
FILES = st.lists(st.tuples(st.sampled_from(FORMS), TRIES), min_size=1, max_size=4).map(
    lambda made: [entry(form, f"f.{n}", tries) for n, (form, tries) in enumerate(made)]
)


def read(content):
    return read_autotune_log([content.encode() if isinstance(content, str) else content])


def contents(log):
    return [(one.name, one.hlo, one.configs) for one in log.entries]


def as_message(fields):
    return ProtoMessage([(n, as_message(v) if isinstance(v, list) else v) for n, v in fields])


@given(MESSAGES)
def test_a_printed_message_reads_back(fields):
    assert parse_message(text(fields).encode()) == as_message(fields)


def test_the_other_spellings_of_text_protos():
    message = parse_message(b"a: { b: [1, 2]; c: 'x' \"\\x41\\u00e9\" } # }\n[t.co/x.Y] { d: -1 },")
    assert message.child("a").integers("b") == [1, 2]
    assert message.child("a").text("c") == "xAé"
    assert message.child("[t.co/x.Y]").integer("d") == -1


@pytest.mark.parametrize("bad", [b"a {", b"}", b'a: "x', b"a b", b"a {" * 999 + b"}" * 999])
def test_a_malformed_message_is_refused(bad):
    with pytest.raises(MalformedError):
        parse_message(bad)


@given(st.binary(), st.lists(st.integers(0, 2**63)), st.binary(max_size=30))
def test_a_binary_message_reads_back(name, sizes, junk):
    schema = {1: ("name", "bytes"), 3: ("shape", {3: ("sizes", "integers")})}
    data = binary((1, name), (200, junk), (3, binary((3, b"".join(map(varint, sizes))))), (9, 7))
    message = decode_message(data, schema)
    assert (message.get("name"), message.child("shape").integers("sizes")) == (name, sizes)
    with pytest.raises(MalformedError):
        decode_message(data[:-1], schema)
    with contextlib.suppress(MalformedError):
        assert decode_message(data + junk, schema).fields[:2] == message.fields


@each_form
def test_an_entry(form):
    healthy = entry(form, "healthy", USUAL[:2])
    log = read(healthy + entry(form, extra=[("fusion_count", 2)]))
    [found] = log.entries
    assert (log.total, log.complete) == (2, True)
    assert found.line == healthy.count("\n") + (7 if form == "profiles" else 1)
    assert found.name == "gemm_fusion_dot.3"
    assert [config.nanoseconds for config in found.passed] == [8200, 9900]
    assert [config.settings for config in found.mismatches] == [
        f"triton {{ block_m: {tile} block_n: 64 block_k: 32 split_k: 1 num_warps: 4 }}"
        for tile in (32, 64)
    ]
    assert found.configs[-1].failure == ("other" if form == "legacy" else "did_not_run")
    described = ("bf16[64,128]{1,0}", "jit(f)/dot_general", None)
    assert (found.shape, found.op_name, found.count) == (
        (None, None, 2) if form == "legacy" else described
    )
    assert found.device == ("NVIDIA A10" if form == "profiles" else None)


@pytest.mark.parametrize("form", FORMS[1:])
def test_an_overrun_is_a_mismatch_though_filed_as_a_failure_to_run(form):
    message = "INTERNAL: Autotuning candidate rejected: kernel wrote past its allocated buffer."
    [found] = read(entry(form, tries=[Try(16, 0, "memory", message)])).entries
    assert found.configs[0].failure == "out_of_bounds_write"


def test_an_instruction_in_text_equals_one_in_binary():
    output = binary((2, 11), (3, b"\x08\x80\x01"))
    shape = binary((2, 13), (4, output), (4, binary((2, 6), (3, b"\0"))))
    packed = binary((1, b"conv.1"), (2, b"custom-call"), (3, shape), (28, b"__cudnn$convForward"))
    expanded = """[type.googleapis.com/xla.HloInstructionProto] {
        name: "conv.1" opcode: "custom-call" custom_call_target: "__cudnn$convForward"
        shape { element_type: TUPLE tuple_shapes { element_type: F32 dimensions: 8 dimensions: 128 }
                tuple_shapes { element_type: U8 dimensions: 0 } } }"""
    result = 'results { failure { kind: WRONG_RESULT } other { name: "NATIVE_EMITTER" } }'
    for instr in (f"value: {quoted(packed)}", expanded):
        [found] = read(f"logs {{ instr {{ {instr} }} {result} }}").entries
        assert found.hlo == (
            "%conv.1 = (f32[8,128], u8[0]) custom-call(...), "
            'custom_call_target="__cudnn$convForward"'
        )
        assert found.configs[0].backend == "NATIVE_EMITTER"


@each_form
@pytest.mark.parametrize(
    "retyped",
    [
        lambda log: log.replace("\n", "\r\n"),
        lambda log: log.replace("\n", " "),
        lambda log: log.replace("  ", "\N{NO-BREAK SPACE} ").replace(": ", ":\N{NO-BREAK SPACE}"),
        lambda log: "".join(f"\x1b[1;32m{line}\x1b[0m\0\n" for line in log.splitlines()),
        lambda log: log.replace(" {\n", ": {\n").replace("  ", "\t"),
        lambda log: f"\ufeff# proto-message: xla.AutotuningLogs\n\n{log.rstrip()}",
        lambda log: f"$ cat autotune.txt\n```\n{log}```\n",
        lambda log: "".join(f"    {line}  \n\n" for line in log.splitlines()),
        lambda log: f"    nanos: 5\n  }}\n}}\n{log}",
    ],
)
def test_other_layouts(form, retyped):
    log = entry(form) + entry(form, "second")
    assert is_autotune_log(retyped(log).encode())
    assert contents(read(retyped(log))) == contents(read(log)) != []


@pytest.mark.parametrize(
    "other",
    [
        b"",
        support.encode(support.mixed_log()),
        support.encode(support.mixed_log()[:3]) + entry("legacy").encode(),
        b"step 1\n" * 9 + entry("legacy").encode(),
        b"HloModule m\nENTRY logs {\n  results = f32[] parameter(0)\n}\n",
        b'version: 3\nresults {\n  device: "A10"\n  result {\n    gemm {\n    }\n  }\n}\n',
        b'device_scope: "A10"\nentries {\n  key {\n    target {\n      device: "A10"\n',
        b'device: "cuda"\n',
        b"logs {\n  level: INFO\n}\n",
    ],
)
def test_other_files_are_not_autotune_logs(other):
    assert not is_autotune_log(other)


def test_no_public_log_or_dump_is_taken_for_one(shared):
    files = [file for part in ("logs", "cases") for file in (shared / part).rglob("*")]
    heads = {file: file.read_bytes()[: reader.HEAD] for file in files if file.is_file()}
    assert len(heads) > 50
    assert [file for file, head in heads.items() if is_autotune_log(head)] == []


@given(FILES, st.data())
def test_a_cut_file_gives_its_whole_entries(parts, data):
    whole, last = "".join(parts[:-1]), parts[-1]
    start = max(last.find("instruction_profiles"), 0)
    cut = last[: data.draw(st.integers(start + 1, len(last) - 2))]
    log = read(whole + cut)
    assert log.entries == read(whole).entries
    assert (log.cut_at, log.damaged) == ((whole + last[:start]).count("\n") + 1, 0)
    assert not log.complete


@given(FILES, st.sampled_from(FORMS), st.data())
def test_entries_appended_after_a_killed_writer_are_read(parts, form, data):
    lost = entry(form, "lost")
    start = max(lost.find("instruction_profiles"), 0)
    cut = lost[: data.draw(st.integers(start + 1, len(lost) - 2))]
    log = read(cut + "".join(parts))
    assert contents(log) == contents(read("".join(parts)))
    assert log.total == len(parts)
    assert log.damaged_at == lost[:start].count("\n") + 1


@each_form
def test_an_entry_that_lost_a_brace_is_left_out(form):
    lines = entry(form, "lost").splitlines(keepends=True)
    for at, line in enumerate(lines):
        if line.strip().endswith(("{", "}")) and at >= (6 if form == "profiles" else 0):
            log = read(entry(form, "a") + "".join(lines[:at] + lines[at + 1 :]) + entry(form, "b"))
            assert ([found.name for found in log.entries], log.complete) == (["a", "b"], False), at


@given(FILES, st.binary(max_size=12), st.data())
def test_junk_costs_one_entry_at_most_however_the_chunks_fall(parts, junk, data):
    first, rest = entry("unified", "first").encode(), "".join(parts).encode()
    at = data.draw(st.integers(0, len(first) - 3))
    content = first[:at] + junk + first[at:] + rest
    whole = read(content)
    assert [c for c in contents(whole) if c in contents(read(rest))] == contents(read(rest))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(content)), max_size=30)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(split, "MAX_ENTRY", 2000)
        chunks = [content[a:b] for a, b in itertools.pairwise([0, *cuts, len(content)])]
        assert read_autotune_log(chunks) == whole


@pytest.mark.parametrize(
    "bad",
    [
        "logs { failure " + "a { " * 5000 + "} " * 5001,
        'logs { failure: "' + "x" * (9 << 20) + '" }',
        entry("unified", packed=b"\x0a\x7fshort"),
        entry("profiles").replace("instruction_profiles", "future_profiles"),
    ],
    ids=["deep", "long", "binary", "renamed"],
)
def test_an_unreadable_entry_is_reported_and_passed_over(bad):
    log = read(f"{bad}\n{entry('legacy')}")
    assert ([found.name for found in log.entries], log.damaged) == (["gemm_fusion_dot.3"], 1)


def test_a_read_error_keeps_what_came_before():
    def chunks():
        yield entry("legacy").encode()
        raise InputError("the gzip stream is cut off")

    log = read_autotune_log(chunks())
    assert (len(log.entries), log.error, log.complete) == (1, "the gzip stream is cut off", False)


def test_harmless_failures_cannot_crowd_out_mismatches(monkeypatch):
    monkeypatch.setattr(reader, "MAX_KEPT", 1)
    monkeypatch.setattr(reader, "MAX_KEPT_OTHERS", 1)
    log = read(entry("profiles", "other", USUAL[-1:]) * 3 + entry("profiles", "wrong") * 2)
    assert [found.name for found in log.entries] == ["other", "wrong"]
    assert (log.total, log.omitted_others, log.omitted, log.complete) == (5, 2, 1, False)


def test_a_file_that_is_all_damage_is_given_up():
    log = read(entry("legacy") + "logs {\n" * 5000)
    assert (len(log.entries), log.damaged) == (1, reader.MAX_DAMAGED)
    assert "not read from line" in log.error
