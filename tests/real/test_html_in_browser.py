import pytest

from infercheck.reports.html import render_html
from tests.real.browser import chromium
from tests.reports import examples

BRIGHTNESS = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture
def page_of(tmp_path):
    def write(result):
        (tmp_path / "report.html").write_text(render_html(result), encoding="utf-8")
        return tmp_path / "report.html"

    return write


@pytest.mark.parametrize("hostile", [False, True])
@pytest.mark.parametrize("make", examples.ALL.values())
def test_loads_offline_without_errors_and_fits_a_phone(tab, page_of, make, hostile):
    page = page_of(examples.with_text(make(), examples.HOSTILE) if hostile else make())
    tab.open(page, width=375)
    tab.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert tab.evaluate("document.body.innerText").startswith(make().verdict.upper())
    assert tab.evaluate("document.documentElement.scrollWidth") <= 375
    assert tab.evaluate("[window.ran ?? 0, document.images.length, document.scripts.length]") == [0, 0, 1]
    assert ("<script>window.ran=1</script>" in tab.evaluate("document.body.innerText")) == hostile
    assert tab.seen("Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled") == []
    assert {event["request"]["url"] for event in tab.seen("Network.requestWillBeSent")} <= {page.as_uri(), "data:,"}


def test_a_cell_opens_its_finding(tab, page_of):
    tab.open(page_of(examples.full_probe()))
    tab.click("a.mark.waived")
    assert "Validate the body" in tab.evaluate("document.querySelector('details[open]:target').innerText")
    assert tab.evaluate("document.querySelector(':target h3').innerText") == "4. An error in a 200"


def test_the_button_copies_the_exact_command(tab, page_of):
    command = """curl -d '{"a": "<b>&amp;  \u65e5"}' \\\n  http://localhost"""
    tab.open(page_of(examples.probe(examples.finding(curl=command))))
    tab.call("Browser.grantPermissions", permissions=["clipboardReadWrite", "clipboardSanitizedWrite"])
    tab.click("button.copy")
    assert tab.evaluate("navigator.clipboard.readText()") == command


def test_follows_the_systems_theme_until_switched(tab, page_of):
    tab.open(page_of(examples.sweep()), scheme="dark")
    assert tab.evaluate(BRIGHTNESS) < 50
    tab.click("#theme")
    assert tab.evaluate(BRIGHTNESS) > 200


def test_charts_are_drawn_across_their_plot(tab, page_of):
    tab.open(page_of(examples.load()))
    width = "document.querySelector('{}').getBoundingClientRect().width"
    assert tab.evaluate(width.format(".charts path")) > 0.9 * tab.evaluate(width.format(".charts figure")) - 60
