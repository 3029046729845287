"""The watcher reads a dump's winners as ``explain`` does."""

import pytest

import logwatch
from tests.monitor.support import append
from tests.support import encode
from tests.synthetic.results import REFERENCE, conv_dump, conv_log

pytestmark = pytest.mark.usefixtures("no_search", "judge_in_process")


def test_a_winner_clears_a_kernel_until_it_is_tuned_again(rig):
    dump = rig.folder / "dump"

    def risks():
        explained = logwatch.explain(rig.log, dump=[dump] * dump.exists()).kernels[0].at_risk
        (watched,) = rig.settle().by("at_risk", "kernel_info")
        return explained, watched

    append(rig.log, encode(conv_log()))
    rig.start(dump=[str(dump)], quick=False)
    assert risks() == ("yes", "yes")
    conv_dump(dump, REFERENCE)
    rig.settle()
    assert risks() == ("no", "no")
    append(rig.log, encode(conv_log()))
    assert risks() == ("yes", "yes")
