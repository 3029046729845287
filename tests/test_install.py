"""Installed outside the checkout, from a wheel or a git URL, logwatch does the same job."""

import json
import shutil
import subprocess
import sys
import zipfile

import pytest

import logwatch
from tests.support import EXAMPLE, ROOT

pytestmark = [pytest.mark.install, pytest.mark.long_file]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the project, so that building leaves nothing in the checkout."""
    copy = tmp_path_factory.mktemp("source") / "project"
    shutil.copytree(
        ROOT,
        copy,
        ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__"),
    )
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """Built by way of the source archive, which checks that too."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source)
    return next(folder.glob("*.whl"))


@pytest.fixture
def git_url(source):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    identity = (
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    )
    for command in (("init",), ("add", "."), (*identity, "commit", "-m", "Copy")):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


def test_the_wheel_holds_every_module_and_format_under_one_name(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    modules = {str(path.relative_to(ROOT)) for path in (ROOT / "logwatch").rglob("*.py")}
    formats = {f"logwatch/parsers/{path.name}" for path in (ROOT / "parsers").glob("*.*")}
    pages = {str(path.relative_to(ROOT)) for path in (ROOT / "logwatch/report/html").glob("*.*")}
    assert names == modules | pages | formats | {"logwatch/py.typed"}


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """The bin folder of an empty environment. The first install gives it the dependencies."""
    folder = tmp_path_factory.mktemp("env")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin"


@pytest.mark.parametrize("origin", ["wheel", "git_url"])
def test_a_fresh_install_explains_the_example(request, scripts, tmp_path, origin):
    pip = (sys.executable, "-m", "pip", "--python", scripts / "python")
    if (scripts / "logwatch").exists():
        run(*pip, "uninstall", "--yes", "xla-logwatch")
    assert not (scripts / "logwatch").exists()
    run(*pip, "install", "--no-compile", request.getfixturevalue(origin))
    (tmp_path / "parsers.py").write_text("raise SystemExit('the job has a parsers module too')")
    expected = logwatch.explain(EXAMPLE).to_dict()
    for command in ([scripts / "logwatch"], [scripts / "python", "-m", "logwatch"]):
        assert (
            json.loads(run(*command, "explain", EXAMPLE, "--format", "json", cwd=tmp_path))
            == expected
        )
