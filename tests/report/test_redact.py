"""`--redact`."""

import getpass
import json
import re
import socket

import pytest

import logwatch
from logwatch.report.redact import redacted
from tests.report.support import EXAMPLE_HLO, quick, rendered, written
from tests.support import EXAMPLE, cli, mixed_log
from tests.synthetic import wrappers

XLA = "E0105 10:00:00.000100    7012 buffer_comparator.cc:156] x"


@pytest.fixture(autouse=True)
def _this_machine(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "login-3.hpc.example")
    monkeypatch.setattr(getpass, "getuser", lambda: "ownname")
    monkeypatch.setenv("HOME", "/vol/people/ownname")


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ('source_file="/home/quill/m.py"', 'source_file="~/m.py"'),
        ("/Users/quill/a and /scratch/quill/quill_1.log", "~/a and /scratch/USER/USER_1.log"),
        (r"C:\Users\Ada Quill\a.log", r"~\a.log"),
        (r'"C:\\Users\\quill\\a.log" "\/home\/quill\/a"', r'"~\\a.log" "~\/a"'),
        ("/global/homes/q/quill/a /home1/01234/quill/b /root/c", "~/a ~/b ~USER2/c"),
        ("/home/quill/a /mnt/nfs/home/reed/a", "~/a ~USER2/a"),
        ("../../home/quill/a /tmp/pytest-of-reed/b", "../../home/USER/a /tmp/pytest-of-USER/b"),
        ("/vol/people/ownname/a on login-3", "~/a on HOST1"),
        ("/home/user/a is the user's", "~/a is the user's"),
        (f"Jan  5 10:00:01 tern python[81]: {XLA}", f"Jan  5 10:00:01 HOST1 python[81]: {XLA}"),
        (f"gpu-07: {XLA} gpu-07.log", f"HOST1: {XLA} HOST1.log"),
        (f"[tern3] {XLA}", f"[HOST1] {XLA}"),
        (f"[rank3]: {XLA}", f"[rank3]: {XLA}"),
        ("gpu-07:71:72 [3] NCCL INFO", "HOST1:71:72 [3] NCCL INFO"),
        ("(Worker pid=4, ip=203.0.113.9) x", "(Worker pid=4, ip=HOST1) x"),
        ('{"_HOSTNAME":"tern","pod_name":"t-0"}', '{"_HOSTNAME":"HOST1","pod_name":"HOST2"}'),
        ("quill@tern:~/a$ ssh n1.lab.example.edu n1", "USER@HOST1:~/a$ ssh HOST2 n1"),
        ("grpc://tern:8470 10.1.2.3", "grpc://HOST1:8470 HOST2"),
        ("/opt/homebrew/lib/a.py: if not xs[0]: machine='x86_64'", None),
        ("[ 12.345678] tern python[8]: x", "[ 12.345678] HOST1 python[8]: x"),
        ("/home/lab/q/quill/a /afs/x.ch/user/q/quill/b /labhome/quill/c", "~/a ~/b ~/c"),
        ("/home/quill/c/main.c /home/quill/x/lib/a.c", "~/c/main.c ~/x/lib/a.c"),
        (r"/mnt/c/Users/Ada Quill/a /home/CORP\quill/a", "~/a ~USER2/a"),
        ("quill@tern proj % ls", "USER@HOST1 proj % ls"),
        ("srun: error: tern: task 0: Killed", "srun: error: HOST1: task 0: Killed"),
        ("*** JOB 7 ON tern CANCELLED", "*** JOB 7 ON HOST1 CANCELLED"),
        (f"10:00:01 tern3 {XLA}\n(tern4) {XLA}", f"10:00:01 HOST1 {XLA}\n(HOST2) {XLA}"),
        (f"now in bf16 {XLA}\nstep12 {XLA}", None),
        ("cuDNN 9.1.0.70, driver 535.129.3, jit(f)/dot_general, ROOT %dot.1", None),
    ],
)
def test_what_is_replaced(text, clean):
    assert redacted(text) == (clean or text)


@pytest.mark.parametrize("form", ["text", "json", "markdown", "html"])
def test_no_name_is_left_in_any_field_of_any_form(tmp_path, form):
    home = tmp_path / "home" / "quill"
    hlo = EXAMPLE_HLO.read_text().replace("model.py", "/home/reed/model.py")
    dump = written(home / "dump" / "module.hlo", [hlo.replace("jit(step)", "jit(reed_step)")])
    written(home / "dump" / "tern.before_optimizations.txt", ["HloModule m", "%cut {"])
    lines = [*EXAMPLE.read_text().splitlines(), "Difference at 1 in /home/reed/x on gpu-07"]
    log = written(
        home / "tern-gpu-07.log",
        ["tern:71:72 [3] NCCL INFO", *wrappers.wrap(lines, wrappers.LABELS["journald"])],
    )
    heads = []
    report = logwatch.explain([log, home / "absent.log"], dump=dump.parent, on_head=heads.append)
    names = re.compile("quill|reed|gpu-07|(?<![a-z])tern")
    assert len(set(names.findall(rendered(report, form)))) == 4
    text = rendered(report, form, redact=True, heads=heads)
    assert not names.findall(text)
    # The cut file leaves the side open. What the dump did show is still told.
    assert report.kernels[0].verdict.evidence == "hlo"
    assert "matches this operation" in " ".join(text.split())
    assert "~" in text


def test_names_are_learnt_from_a_pipe_and_taken_out_of_its_lines():
    log = "tern:71:72 [3] NCCL INFO\n" + EXAMPLE.read_text().replace(
        "buffer_comp", "tern/buffer_comp"
    )
    text = cli("explain", "-", "--quick", "--redact", "--format=markdown", input=log).stdout
    assert "HOST1/buffer_comparator.cc" in text
    assert "tern/" not in text


def test_a_name_that_is_one_of_logwatchs_words_changes_no_verdict(tmp_path):
    log = written(tmp_path / "home" / "bug" / "home" / "reference" / "job.log", mixed_log())
    before, after = (json.loads(rendered(quick(log), "json", redact=flag)) for flag in (0, 1))
    assert after["findings"] == before["findings"]
    for old, new in zip(before["kernels"], after["kernels"], strict=True):
        assert (new["verdict"], new["risk_reason"]) == (old["verdict"], old["risk_reason"])
        assert "reference" not in new["first_seen"]["file"]
