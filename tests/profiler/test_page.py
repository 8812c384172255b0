"""The HTML page, in a real browser with no network."""

import shutil

import pytest

from inferpool._mark_notes import LAYER_DEPTH
from support import MIB, run_cli
from support.profiles import record
from support.scripted_profile import Script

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
        page = browser.new_page(viewport={"width": 1280, "height": 1400}, offline=True)
        page.set_default_timeout(120_000)  # on busy cores, drawing outlasts the usual 30 s
        yield page
        browser.close()


def visit(page, file):
    """What the page fetches and complains of, from now on."""
    requests, complaints = [], []
    page.route("http*://**", lambda route: route.abort())
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda line: line.type == "error" and complaints.append(line.text))
    page.goto(file.as_uri())
    page.wait_for_selector("#blocks .point")
    return requests, complaints


def test_one_page_has_every_worker_and_opens_on_the_worst(tmp_path, page):
    master = Script(tmp_path / "<img src=x onerror=window.broken=1>.ipool")
    for script, kept in (master, 0), (master.worker(101), MIB):
        script.survey(
            1, process=50 * MIB, proportional=40 * MIB, mapped=30 * MIB, inherited=20 * MIB
        )
        for number in range(40):
            need = (1 + number % 4) * 10 * MIB
            script.request(number, number + 0.5, need, f"</template>{NAME}", size=need)
            script.mark(number, number + 0.5, NAME, depth=LAYER_DEPTH)
            script.block(number + 0.6, None if kept else number + 0.7, MIB)
        script.save()
    file = tmp_path / "page.html"
    text = run_cli("report", master.path, "--html", file, "--fit", "128MiB").stdout
    requests, complaints = visit(page, file)

    assert "It does not fit in 128.0 MiB" in (answer := page.inner_text("#answer"))
    assert answer.split() == text.partition("Verdict:")[0].split()
    assert page.inner_text("h1") == "Tensor leak in process 101"
    assert "INFERPOOL_ENABLE=1" in page.inner_text("#settings").splitlines()
    assert page.evaluate("Math.max(...service.data[0].y)") == 40 + 79 + 2 * 40
    assert "mapped weights and other files" in page.locator("#outside .legend").text_content()
    highest = "Math.max(...timeline.data[0].y)"
    assert page.evaluate(highest) == 79
    page.select_option("#choice", label="100: healthy")
    assert page.evaluate(highest) == 40

    words = page.inner_text("body")
    assert f"The peak was set in {NAME}." in words
    assert f'How the need of "</template>{NAME}" grows' in words
    assert page.locator("img, a").count() == 0
    assert (requests, complaints) == ([file.as_uri()], [])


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

    requests, complaints = visit(page, file)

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
