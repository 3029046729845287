"""What users see, pinned byte for byte: reports, metrics and kernel ids.

Each folder in ``inputs`` is a job: ``job.log``, and ``dump.*`` if it has a dump. All are synthetic,
made by this project's generators, format examples and failing test suites.
``results`` holds saved JSON of ``replay`` (on CPU workers that pose as a GPU) and of ``verify``.
Their text is laid out from those files, because fresh figures differ between processors.
After a change that is meant, ``scripts/test tests/golden --update-golden`` rewrites ``expected``.
Read the difference before you commit it, and put it in the changelog.
"""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

import logwatch
from logwatch.model.replay import ReplayReport
from logwatch.model.verification import Verification
from logwatch.report.forms import Form
from logwatch.report.render import lay_out
from logwatch.report.text import lay_out_text
from logwatch.report.view.replay import replay_view
from logwatch.report.view.step import step_view
from logwatch.report.view.verification import verification_view
from tests.step import results
from tests.support import EXAMPLE, ROOT, cli

HERE = Path(__file__).parent
JOBS = sorted(path.name for path in (HERE / "inputs").iterdir())
#: These have no dump, and values that no search would explain, so the search is only a cost.
QUICK = ("mixed", "ranks", "xla-verifier", "autotune-legacy")
#: The series that do not depend on the clock or on the release.
STEADY = re.compile(r"(?!.*(_seconds|build_info))")


@pytest.fixture
def pinned(request):
    """Hold a text against its file in ``expected``."""

    def check(name, text):
        path = HERE / "expected" / name
        text = text.replace(logwatch.__version__, "VERSION")
        if request.config.getoption("--update-golden"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        assert text == path.read_text(), f"{name} has changed. If that is meant: --update-golden"

    return check


def output(*arguments, cwd, status=0):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("LOGWATCH_")}
    result = cli(*arguments, cwd=cwd, env=environment)
    assert result.returncode == status, result.stderr
    return result.stdout


def rounded(text):
    """Return JSON with six digits a number, as processors differ in the last ones."""
    data = json.loads(text, parse_float=lambda digits: float(f"{float(digits):.6g}"))
    return json.dumps(data, indent=1) + "\n"


def markup_of(page):
    """Return a page's markup with one tag on each line, and without its style sheet and script.

    Runs of white space outside ``pre`` become one space, and a figure's coordinates whole numbers.
    """
    page = re.sub(r"(?s)<(style|script)>.*?</\1>|sha256-[\w+/=]+", "", page)
    page = re.sub(r' (?:d|x|y)="[^"]*"', lambda found: _digits(found[0], ".0f"), page)
    page = re.sub(r' data-error="[^"]*"', lambda found: _digits(found[0], ".6g"), page)
    # Spellings that a browser reads alike.
    page = re.sub(r'(?<=["\w]) +(?="?>)', "", page.replace("&#39;", "'"))
    parts = re.split(r"(?s)(<pre\b.*?</pre>|<[^>]*>)", page)
    lines = (part if part.startswith("<pre") else " ".join(part.split()) for part in parts)
    return "".join(f"{line}\n" for line in lines if line)


def _digits(text, form):
    return re.sub(r"\d+\.\d+", lambda number: format(float(number[0]), form), text)


def options_of(folder):
    dumps = [f"--dump={path.name}" for path in folder.glob("dump.*")]
    return ["job.log", *dumps, *["--quick"] * (folder.name in QUICK)]


@pytest.mark.parametrize("job", JOBS)
def test_explain(pinned, job):
    folder = HERE / "inputs" / job
    command = ("explain", *options_of(folder))
    pinned(f"{job}.json", rounded(output(*command, "--format=json", cwd=folder)))
    pinned(f"{job}.txt", output(*command, cwd=folder))


@pytest.mark.parametrize("job", ["mixed", "autotune-profiles", "pytest-numpy", "fault-bias-twice"])
@pytest.mark.parametrize(("suffix", "form"), [("md", "markdown"), ("all.txt", "text")])
def test_longer_forms(pinned, job, suffix, form):
    folder = HERE / "inputs" / job
    text = output("explain", *options_of(folder), "--all", f"--format={form}", cwd=folder)
    pinned(f"{job}.{suffix}", text)


@pytest.mark.parametrize(
    "job", ["mixed", "autotune-profiles", "pytest-numpy", "fault-bias-twice", "silent"]
)
def test_page(pinned, job):
    folder = HERE / "inputs" / job
    page = output("explain", *options_of(folder), "--format=html", cwd=folder)
    pinned(f"{job}.html.txt", markup_of(page))


@pytest.mark.parametrize(
    ("suffix", "form"), [("txt", "text"), ("md", "markdown"), ("html.txt", "html")]
)
def test_changes_and_several_logs(pinned, tmp_path, suffix, form):
    inputs, baseline = HERE / "inputs", tmp_path / "good.json"
    for job in ("ranks", "xla-verifier", "mlx", "silent"):
        shutil.copy(inputs / job / "job.log", tmp_path / f"{job}.log")
    with (tmp_path / "silent.log").open("a") as log:
        log.write("Difference at 7, in a form that XLA never printed\n")
    output("explain", "ranks.log", "xla-verifier.log", "--quick", "-o", baseline, cwd=tmp_path)
    logs = ("ranks.log", "mlx.log", "silent.log", "absent.log")
    options = ("--quick", "--baseline=good.json", f"--format={form}")
    text = output("explain", *logs, *options, cwd=tmp_path, status=2)
    pinned(f"changes.{suffix}", markup_of(text) if form == "html" else text)


def test_the_text_of_replay(pinned):
    report = ReplayReport.model_validate_json((HERE / "results" / "replay.json").read_text())
    pinned("replay.txt", lay_out_text(replay_view(report)))


def test_the_text_of_verify(pinned):
    result = Verification.model_validate_json((HERE / "results" / "verify.json").read_text())
    pinned("verify.txt", lay_out_text(verification_view(result)))


@pytest.mark.parametrize(
    ("suffix", "form"), [("txt", Form.TEXT), ("md", Form.MARKDOWN), ("html.txt", Form.HTML)]
)
def test_the_report_of_check_step(pinned, suffix, form):
    text = lay_out(step_view(results.affected(), form), form)
    pinned(f"check-step.{suffix}", markup_of(text) if form is Form.HTML else text)


def test_the_real_log_with_its_hlo(pinned):
    command = ("explain", EXAMPLE.name, "--dump", EXAMPLE.with_suffix(".hlo").name)
    pinned("a100.json", rounded(output(*command, "--format=json", cwd=EXAMPLE.parent)))
    pinned("a100.txt", output(*command, cwd=EXAMPLE.parent))


def test_metrics(pinned, tmp_path):
    shutil.copytree(HERE / "inputs", tmp_path / "jobs", ignore=shutil.ignore_patterns("dump.*"))
    settings = ("--once", "--quick", "--state=state", "--textfile=m.prom")
    output("watch", "jobs", "--run-pattern=([^/]+)/job.log$", *settings, cwd=tmp_path)
    lines = filter(STEADY.match, (tmp_path / "m.prom").read_text().splitlines())
    digits = (re.sub(r"(?<= )\d\S*$", lambda n: f"{float(n[0]):.6g}", line) for line in lines)
    pinned("metrics.prom", "\n".join(sorted(digits)) + "\n")


@pytest.mark.parametrize(("kernel", "status"), [("naive", 1), ("online", 0)])
def test_verify(pinned, kernel, status):
    """Only the conclusions: the figures depend on the processor's exponential function."""
    text = output(
        "verify", f"examples/softmax.py:{kernel}", "--format=json", cwd=ROOT, status=status
    )
    result = json.loads(text)
    gates = [f"{name}: {gate['status']}" for name, gate in result["gates"].items()]
    pinned(f"verify-{kernel}.txt", "\n".join([*result, *gates, ""]))
