"""Reports that only a GPU can give, and the exit status."""

import pytest

from gpu_check import criteria
from gpu_check.job import JobResult
from gpu_check.outcomes import Outcome, Results


def replay(conclusion, error=None):
    side = {"tile": "block_m: 16", "logged_values": True}
    return {"name": "dot", "error": error, "conclusion": conclusion, "candidate": side}


@pytest.mark.parametrize(
    ("second", "status"),
    [
        (replay({"kind": "rounding"}), "held"),
        (replay({"kind": "bug", "reason": ""}), "failed"),
        (replay({"kind": "undetermined", "reason": ""}), "failed"),
        (replay(None), "failed"),
        (replay(None, "it crashed"), "failed"),
    ],
)
def test_a_replay_holds_only_if_every_fusion_ran_on_the_gpu_and_is_sound(second, status):
    report = {"replays": [replay({"kind": None}), second]}
    assert criteria.replay_outcome(report, is_for_gpu=True).status == status


@pytest.mark.parametrize(
    ("read", "unparsed", "kind", "status"),
    [(2, 0, "rounding", "held"), (1, 0, "rounding", "failed"), (2, 1, "rounding", "failed"),
     (2, 0, "bug", "failed")],
)  # fmt: skip
def test_explain_must_read_all_and_raise_no_alarm(read, unparsed, kind, status):
    kernel = {"name": "dot", "at_risk": "no", "verdict": {"kind": kind, "reason": ""}}
    report = {"totals": {"comparisons": read, "unparsed": unparsed}, "kernels": [kernel]}
    assert criteria.explain_outcome(report, 2).status == status


@pytest.mark.parametrize(
    ("states", "status"),
    [(["took_effect"], "held"), (["took_effect", "unconfirmed"], "failed"), ([], "failed")],
)
def test_every_pin_must_be_confirmed(states, status):
    pins = [{"state": state, "reason": ""} for state in states]
    assert criteria.confirm_outcome({"pins": pins}).status == status


@pytest.mark.parametrize(
    ("platform", "ran", "exit_status"), [("gpu", True, 0), ("gpu", False, 3), ("cpu", True, 3)]
)
def test_only_a_run_on_a_gpu_can_hold(platform, ran, exit_status):
    results = Results(JobResult("1", "1", "3.12", platform, "H100", "", ran, 0, 0))
    for step in ("mismatch", "explain", "fix", "check-step", "replay"):
        assert results.exit_status() == 3
        results.add(step, "", Outcome("held", ""), 0)
    assert results.exit_status() == exit_status
    assert ("NOT GPU EVIDENCE" in results.table()) == bool(exit_status)
