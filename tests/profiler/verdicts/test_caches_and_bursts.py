"""Retained cache and what makes a peak, on a synthetic clock."""

from contextlib import ExitStack

import pytest

from support import MIB
from support.profiles import report_of
from support.story import Story, kinds


@pytest.mark.parametrize(
    ("window", "held", "is_released", "verdict"),
    [
        (2, 2.2, True, "healthy"),
        (2, 1, False, "healthy"),
        (6, 6.5, True, "healthy"),
        (60, 65, True, "healthy"),
        (2, 8, True, "retained_cache"),
        (3600, 20, False, "retained_cache"),
    ],
)
def test_a_cache_is_retained_only_past_its_time(tmp_path, window, held, is_released, verdict):
    story = Story(tmp_path, release_after=window)
    story.serve(3, 200 * MIB)
    story.cache = 200 * MIB
    story.wait(held)
    story.cache *= not is_released
    story.wait(0.5)
    assert kinds(story.findings()) == [verdict]


@pytest.mark.parametrize(
    ("setting", "remedy"),
    [
        ({"release_after": 10**9}, ("INFERPOOL_RELEASE_AFTER", "2s")),
        ({"prealloc": 96 * MIB}, ("INFERPOOL_PREALLOC", "0")),
    ],
)
def test_the_setting_that_retains_is_named(tmp_path, setting, remedy):
    story = Story(tmp_path, **setting)
    story.serve(1, 80 * MIB)
    story.cache = 96 * MIB
    story.wait(10)
    (finding,) = story.findings()
    assert remedy[0] in finding.summary
    assert remedy in [(each["name"], each["value"]) for each in report_of(story.path)["settings"]]


def test_one_release_on_time_after_another(tmp_path):
    story = Story(tmp_path)
    for size in range(800, 100, -100):
        story.cache = (size + 100) * MIB
        story.serve(1, size * MIB)
        story.wait(2)
    assert kinds(story.findings()) == ["healthy"]


@pytest.mark.parametrize("layout", ["threads", "coroutines", "handed to workers"])
@pytest.mark.parametrize(
    ("sizes", "culprit"),
    [([20] * 8, None), ([20, 20, 600, 20], "request 2"), ([20, 590, 600], "request 2")],
    ids=["equals", "one giant", "two giants"],
)
def test_requests_that_overlap(tmp_path, layout, sizes, culprit):
    story = Story(tmp_path)
    story.serve(100, 20 * MIB)
    with ExitStack() as under_way:
        for number, size in enumerate(sizes):
            thread = 10 + number
            marking = thread if layout == "threads" else 1
            under_way.enter_context(story.mark(f"request {number}", marking))
            block = story.allocate(size * MIB, thread=1 if layout == "coroutines" else thread)
            under_way.callback(story.free, block)
    story.serve(30, 20 * MIB)
    (finding,) = story.exits()
    assert finding.kind == ("oversized_request" if culprit else "healthy")
    assert finding.request == culprit


@pytest.mark.parametrize(
    ("when", "mib", "verdict"),
    [(0, 200, "loading_peak"), (20, 200, "outside_spike"), (0, 20, "healthy"), (20, 20, "healthy")],
)
def test_memory_outside_the_pool_that_makes_much_of_the_peak(tmp_path, when, mib, verdict):
    story = Story(tmp_path)
    story.serve(when)
    story.heap += mib * MIB
    story.wait(0.1)
    story.heap -= mib * MIB
    story.wait(0.1)
    story.serve(20)
    (finding,) = story.exits()
    assert finding.kind == verdict
    assert finding.size == pytest.approx(mib * MIB * (verdict != "healthy"), abs=4 * MIB)
