"""The format files: logwatch's own, and those that users add."""

import pytest
import typer
from typer.testing import CliRunner

from benchmarks import make_log
from logwatch import FormatError
from logwatch.cli.check_format import check_format_command
from logwatch.parse import catalog as catalog_module
from logwatch.parse.catalog import load_catalog
from logwatch.parse.examples import differences
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("no_search")

CATALOG = load_catalog()
EXAMPLES = [
    pytest.param(example, id=f"{file}-{number}")
    for file, spec in CATALOG.formats.items()
    for number, example in enumerate(spec.example)
]
MINIMAL = """
version = 1
source = "mine"
anchors = ["BAD ELEMENT"]
[[line]]
role = "sample"
pattern = 'BAD ELEMENT (?P<index>%{INDEX}) (?P<candidate>%{NUMBER}) (?P<reference>%{NUMBER})'
"""


@pytest.mark.parametrize("example", EXAMPLES)
def test_example_gives_its_expected_fields(example):
    assert differences(example, CATALOG) == []


def test_every_format_has_examples_and_sound_rules():
    assert all(spec.example for spec in CATALOG.formats.values())
    for rule in CATALOG.rules:
        rule.check()


def test_ordinary_training_output_holds_no_literal():
    """Each hit sends its line to the parser, so an everyday phrase as a cue slows every log."""
    noise = "".join(make_log.NOISE)
    assert [literal for literal in CATALOG.literals if literal in noise] == []


@pytest.fixture
def add_format(tmp_path):
    def write(text):
        (tmp_path / "mine").mkdir()
        (tmp_path / "mine" / "mine.toml").write_text(text)
        return tmp_path / "mine"

    return write


def test_the_documented_format_reads_its_log(add_format, explain_log):
    text = (ROOT / "docs" / "formats.md").read_text().split("```toml\n")[1].split("```")[0]
    folder = add_format(text)
    example = next(iter(load_catalog([folder]).formats.values())).example[0]
    (kernel,) = explain_log(example.log, parsers=folder).kernels
    assert (kernel.source, kernel.name, kernel.kept_side) == ("mytuner", "softmax_7", "reference")
    assert kernel.error.max_abs == 2.5
    assert explain_log(example.log).kernels == []


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("version = 1", "version = 2", "version"),
        ("version = 1", "version = ", "not valid TOML"),
        ('"sample"', '"simple"', "line.0.role"),
        ("role =", "colour = 1\nrole =", "colour"),
        ('["BAD ELEMENT"]', '["B"]', "anchors.0"),
        ('["BAD ELEMENT"]', "[]", "needs a cue"),
        ("%{INDEX}", "%{PLACE}", "unknown macro"),
        ("(?P<index>", "((?P<index>", "bad pattern"),
        ("?P<index>", "", "needs all of the groups"),
        ("role =", 'set = { kept = "both" }\nrole =', "must set kept"),
        ('"sample"', '"detail"', "needs a group"),
        ('"sample"', '"quoted"', "needs a decoder"),
        ("anchors =", 'decoder = "plain"\nanchors =', "cannot go with a decoder"),
        ("anchors =", 'decoder = "os"\nanchors =', "decoder 'os', which logwatch does not have"),
        ("anchors =", 'decoder = "array_repr"\nanchors =', "does not have"),
        ("anchors =", 'decoder = "..os"\nanchors =', "decoder"),
    ],
)
def test_a_wrong_format_file_is_named_with_the_cause(add_format, old, new, cause):
    with pytest.raises(FormatError, match=rf"mine\.toml: .*{cause}"):
        load_catalog([add_format(MINIMAL.replace(old, new))])


def test_a_stated_type_outranks_the_one_that_short_values_suggest(add_format, explain_log):
    typed = MINIMAL.replace("ELEMENT (", "ELEMENT (?P<dtype>\\w+) (")
    log = [f"BAD ELEMENT float32 {i} {7.5 + i / 16} {5.03125 + i / 16}" for i in range(8)]
    (kernel,) = explain_log(log, parsers=add_format(typed)).kernels
    assert kernel.dtype == "f32"


def test_a_folder_without_formats_is_an_error(tmp_path):
    with pytest.raises(FormatError, match=r"holds no \.toml"):
        load_catalog([tmp_path])
    with pytest.raises(FormatError, match="no such folder"):
        load_catalog([tmp_path / "absent"])


def test_a_runaway_pattern_leaves_its_line_unparsed(add_format, explain_log, monkeypatch):
    monkeypatch.setattr(catalog_module, "PATTERN_TIMEOUT", 0.05)
    runaway = MINIMAL + "[[line]]\nrole = 'opens'\npattern = 'BAD ELEMENT (a|aa)+(a|aa)+b$'\n"
    report = explain_log(
        [f"BAD ELEMENT {'a' * 5000}bc", "BAD ELEMENT 1 2 3"], parsers=add_format(runaway)
    )
    assert (report.totals.unparsed, report.totals.samples) == (1, 1)


def documented(number):
    return (ROOT / "docs" / "formats.md").read_text().split("```toml\n")[number].split("```")[0]


def check(*paths):
    app = typer.Typer(rich_markup_mode=None)
    app.command()(check_format_command)
    return CliRunner().invoke(app, list(map(str, paths)))


def test_the_documented_format_with_only_maxima_gets_its_test_s_name(add_format, explain_log):
    folder = add_format(documented(2))
    assert check(folder).exit_code == 0
    example = next(iter(load_catalog([folder]).formats.values())).example[0]
    (kernel,) = explain_log(example.log, parsers=folder).kernels
    assert (kernel.source, kernel.comparisons, kernel.error.max_abs) == ("mycheck", 1, 0.25)
    assert "test_scan" in kernel.name


def test_a_user_s_format_takes_the_place_of_a_built_in_one(add_format, explain_log):
    text = """
        version = 1
        source = "mine"
        anchors = ["max abs error"]
        [[line]]
        role = "closes"
        pattern = '(?P<name>[a-z]+): max abs error = (?P<max_abs>%{NUMBER})'
    """
    (kernel,) = explain_log("scan: max abs error = 0.5\n", parsers=add_format(text)).kernels
    assert (kernel.source, kernel.name, kernel.comparisons) == ("mine", "scan", 1)
    assert kernel.error.max_abs == 0.5


def test_patterns_that_do_not_suit_their_decoder_leave_the_line_unparsed(add_format, explain_log):
    text = MINIMAL.replace('"sample"', '"opens"').replace(
        "anchors", 'decoder = "verifier"\nanchors'
    )
    totals = explain_log("BAD ELEMENT 1 2 3\n", parsers=add_format(text)).totals
    assert (totals.comparisons, totals.unparsed) == (0, 1)


def test_the_check_passes_logwatch_s_own_files_and_the_documented_one(add_format, monkeypatch):
    result = check(ROOT / "parsers")
    assert (result.exit_code, result.stdout.count(": ok, ")) == (0, len(CATALOG.formats))
    monkeypatch.chdir(add_format(documented(1)))
    assert check("mine.toml").stdout == "mine.toml: ok, 1 example\n"


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        (
            'config = "wide"',
            'config = "slim"',
            "comparison 1, config: expected 'slim', found 'wide'",
        ),
        ('config = "wide"', 'tile = "4"', "comparison 1, tile: expected '4', found nothing"),
        ("[[3, 7.5, 5]]", "[[3, 7.5, nan]]", "expected [[3, 7.5, nan]], found [[3, 7.5, 5.0]]"),
        ("is 7.5,", "is big,", "line 1 holds an anchor but fits no pattern"),
        ("expect = [{", "expect = [{}, {", "comparisons: expected 2, found 1 (starting at line 1)"),
        ("expect =", 'environment = { device = "A10" }\nexpect =', "environment, device"),
    ],
)
def test_the_check_says_which_example_and_field_differ(add_format, old, new, problem):
    result = check(add_format(documented(1).replace(old, new)))
    assert result.exit_code == 1
    assert "mine.toml: example 1: " in result.stdout
    assert problem in result.stdout


def test_the_check_of_a_file_without_examples_and_of_bad_input(add_format, tmp_path):
    folder = add_format(MINIMAL)
    assert (check(folder).exit_code, "no [[example]]" in check(folder).stdout) == (1, True)
    (folder / "mine.toml").write_text(MINIMAL.replace("(?P<index>", "((?P<index>"))
    causes = {folder: "bad pattern", tmp_path: "no .toml file", tmp_path / "absent.toml": "absent"}
    for path, cause in causes.items():
        result = check(path)
        assert (result.exit_code, result.stdout) == (2, "")
        assert cause in result.stderr
