"""The docs and the layout say what is true."""

import ast
import pkgutil
import re

import pytest
import typer

from logwatch.cli import make_app
from logwatch.faults.registry import FAULTS
from logwatch.xla.autotuners import VERBOSE_ENVIRONMENT
from tests.support import ROOT, cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LAYERS = [
    "version",
    "model",
    "numerics",
    "xla",
    "read",
    "parse",
    "group",
    "faults",
    "judge",
    "checks",
    "replay",
    "fix",
    "verification",
    "step",
    "run",
    "report",
    "pipeline",
    "checker",
    "testing",
    "monitor",
    "cli",
]


def fenced(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readme_shows_the_real_output():
    command = ("explain", "examples/a100-gemm.log")
    assert fenced("README.md", "text") == [cli(*command, cwd=ROOT).stdout]
    named = cli(*command, "--dump", "examples/a100-gemm.hlo", cwd=ROOT).stdout
    assert re.search("becomes `(.*?)`", (ROOT / "README.md").read_text())[1] in named


def test_the_python_example_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(fenced("docs/reports.md", "python")[0], {})
    assert capsys.readouterr().out.endswith(" bug unknown 0.248942\n")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*\]\((docs/.*\.md)\)", PAGES[0].read_text(), re.MULTILINE)
    assert sorted(ROOT / name for name in listed) == PAGES[1:]


def test_the_docs_name_every_option():
    named = set(re.findall(r"--[\w-]+", "\n".join(page.read_text() for page in PAGES)))
    for command in typer.main.get_command(make_app()).commands.values():
        options = {name for param in command.params for name in param.opts if name[:2] == "--"}
        assert options <= named, command.name


def test_the_docs_name_every_metric():
    pinned = "".join(file.read_text() for file in (ROOT / "tests/golden/expected").glob("*.prom"))
    metrics = set(re.findall(r"^# TYPE logwatch_(\w+)", pinned, re.MULTILINE))
    assert metrics
    assert metrics <= set(re.findall(r"`(\w+)`", (ROOT / "docs/watch.md").read_text()))


def test_the_architecture_page_names_what_exists():
    names = re.findall(r"`([\w./-]+)`", (ROOT / "docs/architecture.md").read_text())
    layers = "|".join(LAYERS)
    for name in names:
        if re.fullmatch(rf"({layers})(\.\w+){{2,}}", name):
            pkgutil.resolve_name(f"logwatch.{name}")
        elif "/" in name and not re.search("NAME|kcheck|^.venv", name):
            assert (ROOT / name).exists() or (ROOT / "logwatch" / name).exists(), name
    parts = [re.sub(r"/$|\.py$", "", name) for name in names if name.endswith(("/", ".py"))]
    assert [part for part in parts if part in LAYERS] == LAYERS[1:]


def test_the_documented_faults_exist():
    page = (ROOT / "docs/evidence.md").read_text().split("## Faults")[1]
    rows = re.findall(r"^\| (`.*`) \| `(bug|rounding)` \|", page, re.MULTILINE)
    assert rows
    for names, kind in rows:
        assert {FAULTS[name].kind for name in re.findall(r"\w+", names)} == {kind}


def test_the_environment_file_matches_the_advice():
    lines = (ROOT / "deploy" / "xla-reporting.env").read_text().splitlines()
    assert dict(line.split("=", 1) for line in lines if line[0] != "#") == VERBOSE_ENVIRONMENT


def test_every_part_is_a_layer():
    parts = {path.stem for path in (ROOT / "logwatch").glob("[a-z]*") if path.suffix != ".typed"}
    assert parts == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_flow_one_way(layer):
    files = [*(ROOT / "logwatch").glob(f"{layer}.py"), *(ROOT / "logwatch" / layer).rglob("*.py")]
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            for name in imported_by(node):
                package, part, *_ = [*name.split("."), ""]
                if package == "logwatch":
                    assert part in LAYERS[: LAYERS.index(layer) + 1], f"{file} imports {name}"


def imported_by(node):
    if isinstance(node, ast.ImportFrom):
        assert not node.level, "a relative import"
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
