"""The side-by-side page, in a real browser. Skipped where Chromium is not on the path."""

import shutil

import numpy as np
import pytest

import tapec


def loss(x):
    label = "</code><script>document.title = 'ran'</script> $title"  # <img src=x onerror=alert(1)>
    s = 0.0
    for i in range(len(x)):
        s = s + np.sin(x[i]) * s + x[i]
    return s * len(label)


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if path is None:
        pytest.skip("needs Chromium")
    with api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser, tmp_path):
    file = tmp_path / "loss.html"
    tapec.grad(loss, backend="numpy").explain(np.ones(3)).write_html(file)
    page, requests = browser.new_page(viewport={"width": 1200, "height": 700}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    yield page
    page.close()
    assert requests == [file.as_uri()]


def lit(page, pane):
    return [text.strip() for text in page.locator(f"#{pane} .lit code").all_inner_texts()]


def test_pointing_lights_the_counterparts_both_ways(page):
    page.locator("#source .row", has_text="s = s + np.sin").hover()
    assert any(line.startswith("dx[i] +=") for line in lit(page, "adjoint"))
    assert not any(line.startswith(("for ", "return ")) for line in lit(page, "adjoint"))
    page.locator("#adjoint .row", has_text="dx[i] +=").hover()
    (line,) = lit(page, "source")
    assert line.startswith("s = s + np.sin(x[i]) * s + x[i]")
    page.locator("h1").hover()
    assert lit(page, "source") == lit(page, "adjoint") == []


def test_a_click_holds_the_line(page):
    page.locator("#source .row", has_text="s = s + np.sin").click()
    page.locator("#source .row", has_text="return s").hover()
    assert any(line.startswith("dx[i] +=") for line in lit(page, "adjoint"))


def test_sides_are_side_by_side_and_highlighted(page):
    left, right = (page.locator(pane).bounding_box() for pane in ("#source", "#adjoint"))
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] <= right["x"] + 1
    colour = "element => getComputedStyle(element).color"
    plain = page.locator("#adjoint code").first.evaluate(colour)
    assert page.locator("#adjoint .keyword").first.evaluate(colour) != plain


def test_source_text_stays_text(page):
    assert page.title() == "grad of loss"
    assert page.locator("script").count() == 1
    assert page.locator("img").count() == 0
    assert "<script>document.title = 'ran'</script> $title" in page.inner_text("#source")
