"""The HTML report in headless Chromium."""

import json

import pytest
from playwright.sync_api import expect

import logwatch
from tests.report.support import EXAMPLE_HLO, MARKUP, many_kernels, quick, rendered, written
from tests.support import CONV_HLO, EXAMPLE, Thread, mixed_log

ROWS = "#table > tbody:visible"


@pytest.fixture
def show(visit, tmp_path):
    def shown(report, fragment="", **options):
        (file := tmp_path / "report.html").write_text(rendered(report, "html"))
        return visit(file.as_uri() + fragment, **options)

    return shown


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    log = tmp_path_factory.mktemp("page") / "job.log"
    return quick(written(log, [*mixed_log(), *many_kernels(30)]))


def ids(page):
    return page.locator(ROWS).evaluate_all("rows => rows.map(row => row.id)")


def test_the_example_is_told_in_full_in_both_schemes(show):
    report = logwatch.explain(EXAMPLE, dump=EXAMPLE_HLO)
    page = show(report, color_scheme="light")
    expect(page.locator("h1")).to_contain_text("At risk: no.")
    expect(page.locator("figure svg:visible")).to_have_count(3)
    expect(page.locator("figure").first).to_contain_text("True value")
    assert page.locator(".lines").text_content() == EXAMPLE.read_text()
    assert page.locator("[data-key=hlo] pre").text_content() == report.kernels[0].hlo
    colours = []
    for media in ({}, {"color_scheme": "dark"}, {"media": "print"}):
        page.emulate_media(**media)
        colours.append(page.evaluate("getComputedStyle(document.body).color"))
    assert colours[0] == colours[2] != colours[1]


def test_sorting_and_filtering(show, mixed):
    page = show(mixed)
    usual = [kernel.id for kernel in mixed.kernels]
    sizes = {k.id: 1e308 if k.error.non_finite else k.error.max_rel for k in mixed.kernels}
    unknown = [id_ for id_ in usual if sizes[id_] is None]
    known = [id_ for id_ in usual if id_ not in unknown]
    for expected in (sorted(known, key=sizes.get, reverse=True), sorted(known, key=sizes.get)):
        page.click("th.error button")
        assert ids(page) == expected + unknown
    page.click("th.error button")
    assert ids(page) == usual
    page.click("th.seen button")
    assert ids(page) == [k.id for k in sorted(mixed.kernels, key=lambda k: k.first_seen.line)]
    page.click(".chips .yes")
    assert set(ids(page)) == {k.id for k in mixed.kernels if k.at_risk == "yes"}
    page.fill("#find", "CONVFORWARD bug")
    assert ids(page) == [k.id for k in mixed.kernels if k.hlo]
    page.fill("#find", "no such words")
    expect(page.locator("#nothing")).to_be_visible()


def test_the_keyboard_opens_a_kernel_and_copies_its_next_step(show, mixed):
    page = show(mixed, permissions=["clipboard-read", "clipboard-write"])
    kernel = next(k for k in mixed.kernels if k.next_steps[0].startswith("Find the kernel"))
    page.keyboard.type(f"/{kernel.id}")
    page.locator("th.seen button").focus()
    for key in ("Tab", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#said")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "\n".join(kernel.next_steps)
    # As over plain HTTP.
    page.evaluate("() => { navigator.clipboard.writeText = undefined }")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    assert page.evaluate("navigator.clipboard.readText()") == (
        "XLA_FLAGS='--xla_dump_to=xla_dump --xla_dump_hlo_pass_re=triton-gemm-rewriter'"
    )


def test_a_link_opens_its_kernel_by_id_or_alias(show, mixed):
    last, aliased = mixed.kernels[-1], next(k for k in mixed.kernels if k.aliases)
    page = show(mixed, f"#{last.id}")
    expect(page.locator(f"#{last.id} article")).to_be_in_viewport()
    page.fill("#find", last.id)
    page.evaluate("name => { location.hash = name }", aliased.aliases[0])
    expect(page.locator(f"#{aliased.id} article")).to_be_in_viewport()
    page.evaluate("location.hash = 'k0000000000'")
    expect(page.locator("#absent")).to_contain_text("no kernel k0000000000")


def test_markup_in_a_log_a_file_name_and_hlo_shows_as_text(show, tmp_path):
    name = "<img src=x onerror=alert(1)>\"'\u202e.log"
    log = written(tmp_path / name, [*EXAMPLE.read_text().splitlines(), "Difference at 1"])
    # Of a log's lines, only a message's own free text is quoted.
    metadata = f', metadata={{op_name="{MARKUP}"}}'
    conv = Thread().conv([(0, 1.0, 2.0)], CONV_HLO.format(n=1) + metadata)
    others = written(tmp_path / "others.log", ["Red zone modified", *conv])
    hlo = EXAMPLE_HLO.read_text().replace("jit(step)", MARKUP).replace("model.py", MARKUP)
    report = logwatch.explain(
        [log, tmp_path / f"no {name}"], dump=written(tmp_path / "m.hlo", [hlo])
    )
    [kernel] = report.kernels
    report.kernels += quick(others, written(tmp_path / "more.log", many_kernels(3))).kernels
    page = show(report, f"#{kernel.id}")
    for part in ("[data-key=hlo] pre", "dl >> nth=0"):
        expect(page.locator(f"#{kernel.id} {part}")).to_contain_text(MARKUP)
    convolution = page.locator("#table > tbody", has_text="convForward")
    convolution.locator(".name button").click()
    expect(convolution.locator(".lines")).to_contain_text(MARKUP)
    expect(page.locator("#unparsed")).to_contain_text("<img src=x onerror=alert(1)>")
    expect(page.locator(f"#{kernel.id} .seen")).to_contain_text(name.replace("\u202e", "\\u202e"))
    expect(page.locator("#inputs .trouble")).to_contain_text("no such file")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)


def test_a_phone_needs_no_sideways_scrolling_and_paper_gets_every_kernel(show, mixed):
    page = show(mixed, viewport={"width": 340, "height": 700})
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(page.locator("article:visible")).to_have_count(len(mixed.kernels))
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    expect(page.locator("article:visible")).to_have_count(0)


def test_without_scripts_every_kernel_is_open(show, mixed):
    page = show(mixed, java_script_enabled=False)
    assert page.locator("article:visible").count() == len(mixed.kernels)


def test_a_silent_log_and_a_baseline(show, tmp_path):
    (baseline := tmp_path / "good.json").write_text(json.dumps(quick(EXAMPLE).to_dict()))
    report = quick(written(tmp_path / "job.log", ["step=1"]))
    report.changes = logwatch.compare(report, baseline)
    page = show(report)
    expect(page.locator("#answer")).to_contain_text("export TF_CPP_MIN_LOG_LEVEL=0")
    expect(page.locator("#kernels")).to_be_hidden()
    expect(page.locator("#changes tbody")).to_contain_text("gonek6431bb5fe5")
    expect(page.locator("#changes")).to_contain_text("gone when its job did not report")
