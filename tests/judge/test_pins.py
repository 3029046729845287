"""Pins are confirmed from the compiled program, and one that is not confirmed passes no gate."""

import pytest

import logwatch
from logwatch.judge.gate import FailOn, ReportGate
from logwatch.model.errors import InputError
from logwatch.report.json import render_json
from logwatch.report.render import render_text
from tests.run.support import VERBOSE
from tests.support import Thread
from tests.synthetic import results as made
from tests.synthetic.results import (
    CONV,
    CUBLAS,
    H100,
    call_module,
    fusion_key,
    fusion_module,
    old_entry,
    old_file,
    tile,
    write_dump,
)

pytestmark = pytest.mark.usefixtures("no_search")
PIN = old_entry(fusion_key(), tile(), nanoseconds=0)
AS_PINNED, AS_CUBLAS = fusion_module(rows=32), call_module(made.CUBLAS_CALL)
LOADS = "XLA_FLAGS=--xla_gpu_load_autotune_results_from=pins.txt"


@pytest.fixture
def rerun(explain_log, tmp_path):
    """Explain a job that loaded some pins, and whose XLA held them and some ``tuned`` entries."""

    def run(pins=PIN, final=AS_PINNED, tuned="", log=(), fused=None, dump=(), **options):
        is_old = "results {" in pins
        (file := tmp_path / "pins.txt").write_text(old_file(pins) if is_old else pins)
        held = old_file(pins, tuned) if is_old else old_file()
        settings = {"flags": f'xla_gpu_load_autotune_results_from: "{file}"\n', "results": held}
        settings |= {"final": final, "fused": fused or fusion_module(), **dict(dump)}
        folder = write_dump(tmp_path / "dump", **settings)
        if not is_old:
            (folder / "winners.textproto").write_text(pins + tuned)
        return explain_log([LOADS, VERBOSE, *log], dump=folder, **({"pins": file} | options))

    return run


def passes(report):
    return not ReportGate((FailOn.RISK,)).failures(report)


def states(report):
    return [pin.state for pin in report.pins]


@pytest.mark.parametrize(
    "job",
    [
        {},
        {"pins": old_entry(fusion_key(), CUBLAS, nanoseconds=0), "final": AS_CUBLAS},
        {"tuned": old_entry(fusion_key(96), CUBLAS)},
        {
            "pins": old_entry(CONV, made.REFERENCE, nanoseconds=0),
            "final": call_module(
                CONV, '"algorithm":{"algo_id":"1","tuning_knobs":{"2":"4","3":"0"}},'
            ),
        },
    ],
)
def test_a_pin_that_took_effect_passes_the_gate(rerun, job):
    report = rerun(**job)
    assert states(report) == ["took_effect"]
    assert passes(report)
    assert "1 took effect" in " ".join(render_text(report).split())


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"final": AS_CUBLAS}, "another configuration"),
        ({"final": fusion_module(rows=16)}, "another configuration"),
        ({"pins": old_entry(fusion_key(), CUBLAS)}, "another configuration"),
        ({"dump": {"sm": "9.0a"}}, "another GPU"),
        ({"log": ["StreamExecutor device (0): NVIDIA H100 PCIe, Compute"]}, "another GPU"),
        ({"tuned": old_entry(fusion_key(96), CUBLAS, made.A10.replace("72", "80"))}, "another GPU"),
        ({"log": ["jaxlib: 0.12.1"]}, "old format"),
        ({"log": ["jaxlib: 0.11.0"], "pins": old_entry(fusion_key(), tile(), version=45)}, "jax"),
        ({"tuned": old_entry(fusion_key().replace("tmp_", "t"), tile())}, "another key"),
        ({"final": fusion_module(96, 32), "fused": fusion_module(96)}, "another shape"),
        ({"final": call_module(CONV), "fused": call_module(CONV)}, "no such instruction"),
        ({"dump": {"flags": 'xla_dump_to: "x"\n'}}, "did not load"),
        ({"dump": {"flags": None, "results": old_file()}}, "did not load"),
        ({"log": Thread().block(made.samples("candidate"))}, "mismatched"),
        (
            {
                "pins": old_entry(CONV, made.REFERENCE),
                "final": call_module(CONV, '"algorithm":{"algo_id":"28"},'),
            },
            "another configuration",
        ),
    ],
)
def test_a_stale_pin_is_named_with_its_cause_and_fails_the_gate(rerun, job, cause):
    report = rerun(**job)
    assert states(report) == ["stale"]
    assert cause in report.pins[0].reason
    assert not passes(report)


def test_without_the_whole_compiled_program_a_pin_is_not_confirmed(rerun, tmp_path):
    reports = [rerun(final=None), rerun(quick=True), rerun(final=fusion_module())]
    (tmp_path / "dump" / "logwatch-incomplete").touch()
    for report in (*reports, rerun()):
        assert states(report) == ["unconfirmed"]
        assert not passes(report)


def test_one_file_can_serve_two_gpus(rerun):
    report = rerun(PIN + old_entry(fusion_key(), tile(16), H100, nanoseconds=0))
    assert states(report) == ["took_effect", "spare"]
    assert passes(report)


def test_the_dump_leads_to_the_file_but_only_pins_from_fix_excuse_the_check(rerun, explain_log):
    def found(pins):
        file = rerun(pins).pins[0].file
        return explain_log([LOADS, VERBOSE], dump=file.replace("pins.txt", "dump"))

    assert passes(found(f"# kernel: k1\n{PIN}"))
    assert states(found(PIN)) == ["took_effect"]
    assert not passes(found(PIN))


def test_the_dump_does_not_escape_the_files_name(rerun, tmp_path):
    (file := tmp_path / 'my "best" pins.txt').write_text(old_file(old_entry(CONV, made.REFERENCE)))
    report = rerun(dump={"flags": f'xla_gpu_load_autotune_results_from: "{file}"\n'})
    assert str(file) in [pin.file for pin in report.pins]


def test_pins_excuse_no_other_flag(rerun):
    assert not passes(rerun(log=[f"{LOADS} --xla_gpu_autotune_level=0"]))


def test_a_file_of_pins_that_cannot_be_read(rerun, explain_log, tmp_path):
    rerun()
    (tmp_path / "pins.txt").write_text("results {")
    assert not passes(explain_log([VERBOSE], dump=tmp_path / "dump"))
    with pytest.raises(InputError, match=r"pins\.txt: .* damaged"):
        explain_log([VERBOSE], pins=tmp_path / "pins.txt")


@pytest.fixture
def baseline(explain_log, tmp_path):
    """The report from before the fix, with its kernel's id."""
    (hlo := tmp_path / "before.hlo").write_text(fusion_module())
    report = explain_log(Thread().block(made.samples("reference")), "before.log", dump=hlo)
    (file := tmp_path / "before.json").write_text("".join(render_json(report)))
    return file, report.kernels[0].id


def test_a_pin_in_the_new_format_is_found_by_its_comment(rerun, baseline):
    entry = made.new_entry("ab" * 16, tile())
    pin = f"# kernel: {baseline[1]}\n{entry}"
    assert states(rerun(pin)) == ["took_effect"]
    assert states(rerun(entry)) == ["unconfirmed"]
    assert states(rerun(pin, final=AS_CUBLAS)) == ["stale"]
    assert states(rerun(pin, tuned=made.new_entry("ab" * 16, tile(), codegen="78"))) == ["stale"]


def test_a_pinned_kernels_silence_is_not_gone(rerun, explain_log, baseline):
    def trends(report):
        changes = logwatch.compare(report, baseline[0])
        return [change.id for change in changes.gone], [change.reason for change in changes.pinned]

    for report, said in (
        (rerun(), "took effect"),
        (rerun(final=AS_CUBLAS), "stale"),
        (explain_log([LOADS, VERBOSE]), "perhaps"),
    ):
        gone, (reason,) = trends(report)
        assert not gone
        assert said in reason
    assert trends(rerun(old_entry(CONV, made.REFERENCE))) == ([baseline[1]], [])
    assert trends(explain_log([VERBOSE])) == ([baseline[1]], [])


@pytest.mark.parametrize(
    ("name", "state"),
    [("autotune.txt", "took_effect"), ("autotuner_1.dot.before.txt", "unconfirmed")],
)
def test_an_empty_autotune_log_is_no_lost_hlo(rerun, tmp_path, name, state):
    (tmp_path / "dump").mkdir()
    (tmp_path / "dump" / name).touch()
    assert states(rerun()) == [state]


def test_a_pin_is_not_spare_while_the_entry_that_it_replaces_is_in_use(rerun, tmp_path):
    (newer := tmp_path / "newer.txt").write_text(old_file(old_entry(fusion_key(), CUBLAS)))
    rerun()
    given = [tmp_path / "pins.txt", newer]
    (log := tmp_path / "step.log").write_text("step 1\n")
    report = logwatch.explain(log, dump=tmp_path / "dump", pins=given)
    assert (states(report), passes(report)) == (["took_effect", "stale"], False)
