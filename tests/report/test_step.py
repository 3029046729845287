"""The report of ``check-step`` in its four forms, the page in headless Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from logwatch.model.step import Cure, LeafResult, Operation, Place
from logwatch.report.figures.drawing import WIDTH
from logwatch.report.figures.leaves import leaf_figures
from logwatch.report.forms import Form
from logwatch.report.json import result_json
from logwatch.report.markdown_limit import LIMIT
from logwatch.report.render import lay_out
from logwatch.report.view.step import step_view
from tests.step import results

ROWS = "#table > tbody:visible"
HOSTILE = "<img src=x onerror=alert(1)>|@me\x1b[2J```"


def shown(result, form=Form.TEXT):
    return lay_out(step_view(result, form), form)


@pytest.fixture
def show(visit, tmp_path):
    def opened(result, **options):
        (file := tmp_path / "step.html").write_text(shown(result, Form.HTML))
        return visit(file.as_uri(), **options)

    return opened


def hostile():
    return results.affected(
        name=HOSTILE,
        source_lines=[HOSTILE],
        place=Place([HOSTILE], [HOSTILE], [HOSTILE], HOSTILE),
        cures=[Cure("barrier", HOSTILE, HOSTILE, True)],
        trusted=[Operation(HOSTILE, HOSTILE, HOSTILE)],
    ).model_copy(update={"leaves": [results.leaf(HOSTILE, 99.0, reason=HOSTILE)]})


@pytest.mark.parametrize("form", [Form.TEXT, Form.MARKDOWN])
def test_the_answer_leads_and_the_outputs_the_line_and_the_cures_follow(form):
    text = shown(results.affected(), form)
    in_order = [
        *("Affected: yes.", "out[1]['head']", "out[1]['embed']", "out[0]['head']", "out[3]"),
        *("model.py:55", "optimization_barrier(y)", "--no_fusion", "Turn fast math off"),
        *("A callback was not run again.", "pallas_call"),
    ]
    assert sorted(in_order, key=text.index) == in_order
    assert "out[0]['embed']" not in text
    assert "--no_fast_math" not in text


def test_only_paths_under_the_working_directory_are_shortened(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    lines = [f"{tmp_path}/model.py:5", f"/a{tmp_path}/b.py:6"]
    cures = [Cure("barrier", f"Put it at {lines[0]}.", "y = barrier(y)", True)]
    words = shown(results.affected(source_lines=lines, cures=cures), Form.MARKDOWN)
    assert "`model.py:5`" in words
    assert words.count(tmp_path.parent.name) == 1


def test_changes_that_failed_are_only_counted_beside_one_that_works():
    failed = [Cure("setting", f"Turn off pass {n}", "", False) for n in range(9)]
    assert "pass 8" in shown(results.affected(cures=failed))
    cured = results.affected(cures=[results.affected().cures[0], *failed])
    assert "9 other changes did not help" in shown(cured)
    assert "pass 8" in shown(cured, Form.HTML)


def test_json_is_strict_though_a_ratio_is_infinite():
    parsed = json.loads(result_json(results.affected()), parse_constant=pytest.fail)
    assert parsed == results.affected().to_dict()


def test_an_output_that_was_not_measured_shows_no_figures():
    unknown = LeafResult("out", "float32", (8,), "unknown", "It depends on a callback.")
    result = results.result([unknown], affected="unknown")
    assert re.search(r"out +- +- +- +unknown", shown(result))
    assert not leaf_figures([unknown])


@pytest.mark.parametrize("form", [Form.TEXT, Form.MARKDOWN, Form.HTML])
def test_a_step_without_outputs(form):
    assert "0 outputs." in shown(results.result([], affected="unknown"), form)


def test_thousands_of_outputs_fit_a_screen_and_an_issue():
    result = results.large(5000)
    assert len(shown(result).splitlines()) < 60
    assert "and 492 more" in shown(result)
    assert len(shown(result, Form.MARKDOWN)) < LIMIT // 10


@pytest.mark.parametrize("result", [results.affected(), results.healthy(), results.large(300)])
def test_every_mark_lies_within_its_figure(result):
    for figure in leaf_figures(result.leaves):
        for x, y in re.findall(r"M(\S+) ([^a-zA-Z]+)", "".join(figure.paths.values())):
            assert 0 <= float(x) <= WIDTH
            assert 0 <= float(y) <= figure.height


def test_a_wrong_output_lies_above_a_right_one_with_the_same_yardstick():
    for figure in leaf_figures([results.leaf("a"), results.leaf("b", 100.0)]):
        wrong, right = (re.match(r"M\S+ ([\d.]+)", figure.paths[s]) for s in ("wrong", "within"))
        assert float(wrong[1]) + 100 < float(right[1])


def test_the_users_text_stays_text(show):
    assert "\x1b" not in shown(hostile()) + shown(hostile(), Form.MARKDOWN)
    page = show(hostile())
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator(".row .name")).to_contain_text("<img src=x onerror=alert(1)>")


def test_the_page_plots_the_outputs_and_opens_each(show):
    page = show(results.affected(), viewport={"width": 390, "height": 800})
    expect(page.locator("h1")).to_contain_text("Affected: yes.")
    expect(page.locator("figure svg:visible")).to_have_count(3)
    expect(page.locator(".legend").first).to_have_text("Within rounding (2)Wrong (3)")
    expect(page.locator("figcaption").last).to_contain_text("1 that could not be measured")
    page.get_by_role("button", name="out[1]['embed']").click()
    expect(page.locator(".open article")).to_contain_text("159")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_page_filters_and_sorts_thousands_of_outputs(show):
    result = results.large(2000)
    page = show(result)
    page.get_by_role("button", name="Wrong 200").click()
    expect(page.locator("#shown")).to_have_text("200 of 2,000")
    page.get_by_role("button", name="Rounding", exact=True).click()
    coarsest = max(result.off_leaves, key=lambda leaf: leaf.yardstick.rms)
    expect(page.locator(ROWS).first).to_contain_text(coarsest.path)
    page.fill("#find", "[1999]")
    expect(page.locator(ROWS)).to_have_count(1)
