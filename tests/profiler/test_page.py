"""The HTML page, in a real browser with no network."""

import shutil

import pytest

from support import run_cli
from support.profiles import record

pytestmark = pytest.mark.large

NAME = "</script><img src=x onerror=window.broken=1><a href='x'>$title & co</a><!--"
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "install chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield browser.new_page(viewport={"width": 1280, "height": 1400}, offline=True)
        browser.close()


def test_the_page_draws_zooms_and_keeps_names_as_text(tmp_path, page):
    source = f"""
        weights = np.ones(20 * MIB, "u1")
        allocate = compile("x = np.ones(size, 'u1')", "<b>bold<b>.py", "exec")
        for number in range(20):
            with inferpool.mark({NAME!r} if number == 12 else "usual"):
                size = (90 if number == 12 else 4) * MIB
                exec(allocate)
                time.sleep(0.01)
                del x
    """
    record(tmp_path, source, env={"INFERPOOL_LIMIT": "200MiB"})
    file = tmp_path / "page.html"
    run_cli("report", tmp_path / "run.ipool", "--html", file)

    requests, complaints = [], []
    page.route("http*://**", lambda route: route.abort())
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda line: line.type == "error" and complaints.append(line.text))
    page.goto(file.as_uri())
    page.wait_for_selector("#blocks .point")

    assert page.inner_text("h1") == "One oversized request"
    legend = page.locator("#timeline .legendtext").all_text_contents()
    assert legend[:4] == ["live", "resident", "process", "limit"]
    peaks = page.evaluate("timeline.data.map((curve) => Math.max(...curve.y))")
    assert (round(peaks[0]), peaks[3]) == (110, 200)

    assert NAME in page.inner_text(".finding")
    assert "<b>bold<b>.py" in page.locator("#blocks .ytick").first.text_content()
    page.locator("#blocks .point").first.hover(force=True)
    assert NAME in page.wait_for_selector("#blocks .hovertext").text_content()
    assert page.locator("img, .finding a, td a, #blocks a").count() == 0
    assert page.evaluate("window.broken") is None

    span = "timeline.layout.xaxis.range[1] - timeline.layout.xaxis.range[0]"
    whole = page.evaluate(span)
    plot = page.locator("#timeline .nsewdrag")
    plot.drag_to(
        plot, source_position={"x": 300, "y": 150}, target_position={"x": 500, "y": 150}, force=True
    )
    assert page.evaluate(span) < whole / 3

    assert (requests, complaints) == ([file.as_uri()], [])
