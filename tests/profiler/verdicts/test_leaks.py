"""What is a leak and what only looks like one, on a synthetic clock."""

import random
from collections import deque

import pytest

from support import KIB, MIB
from support.story import SECOND, Story, kinds

LEAK, CACHE = "app.py:7 in leak", "app.py:8 in cache"


def blamed(findings):
    return [(finding.kind, finding.site and finding.site.line) for finding in findings]


def expected(leaks, line=LEAK):
    return [("tensor_leak", line) if leaks else ("healthy", None)]


either_way = pytest.mark.parametrize("leaks", [False, True], ids=["alone", "beside a small leak"])


@pytest.mark.parametrize(("pause", "leaks"), [(0.05, True), (0.5, False)])
def test_a_free_counts_if_the_program_goes_on(tmp_path, pause, leaks):
    story = Story(tmp_path)
    story.free(*[story.allocate(MIB, LEAK) for _ in story.requests(40)])
    story.wait(pause)
    assert blamed(story.exits()) == expected(leaks)


@either_way
@pytest.mark.parametrize("line", [LEAK, CACHE], ids=["one line", "two lines"])
def test_a_kv_cache_that_goes_with_its_answer(tmp_path, leaks, line):
    story, layers = Story(tmp_path), []
    for token in story.requests(200):
        before, layers = layers, [story.allocate((token + 1) * 64 * KIB, line) for _ in range(4)]
        story.free(*before)
        if leaks:
            story.allocate(10_000 + token, LEAK)
    story.free(*layers)
    story.wait(0.5 * leaks)
    assert blamed(story.exits()) == expected(leaks)


@either_way
@pytest.mark.parametrize("bound", [10, 100, 170])
@pytest.mark.parametrize("line", [LEAK, CACHE], ids=["one line", "two lines"])
def test_a_bounded_cache(tmp_path, leaks, bound, line):
    story, cache = Story(tmp_path), deque()
    for _ in story.requests(200):
        cache.append(story.allocate(MIB, line))
        if len(cache) > bound:
            story.free(cache.popleft())
        if leaks:
            story.allocate(10_000, LEAK)
    assert blamed(story.exits()) == expected(leaks)


@either_way
def test_models_that_are_dropped(tmp_path, leaks):
    story, models = Story(tmp_path), []
    for number in story.requests(100):
        if number % 10 == 0:
            models.append(story.allocate(90 * MIB, CACHE))
        if leaks:
            story.allocate(20_000, LEAK)
    story.free(*models)
    story.wait(1)
    assert blamed(story.exits()) == expected(leaks)


def test_a_cache_that_is_emptied_and_is_refilling_at_a_kill(tmp_path):
    story, cache = Story(tmp_path), []
    for _ in story.requests(299):
        cache.append(story.allocate(MIB))
        if len(cache) == 100:
            story.free(*cache)
            cache.clear()
    assert kinds(story.findings()) == ["healthy"]


def test_a_cache_that_was_full_before_the_recording(tmp_path):
    story = Story(tmp_path, prior=200 * MIB)
    for _ in story.requests(100):
        story.allocate(MIB)
        story.free_prior(MIB)
    assert kinds(story.findings()) == ["healthy"]


def test_leaks_in_random_requests_are_found_and_memos_of_few_keys_are_not(tmp_path):
    found = {"leak": 0, "memo": 0}
    for seed in range(10):
        chance, leak, memo, keys = random.Random(seed), Story(tmp_path), Story(tmp_path), set()
        for _ in leak.requests(300):
            if chance.random() < 1 / 7:
                leak.allocate(MIB)
        found["leak"] += kinds(leak.findings()) == ["tensor_leak"]
        for _ in memo.requests(300):
            if (key := chance.randrange(60)) not in keys:
                keys.add(key)
                memo.allocate(MIB)
        found["memo"] += kinds(memo.findings()) == ["tensor_leak"]
    assert found["leak"] >= 9
    assert found["memo"] <= 1


def test_loading_is_no_leak_even_where_it_is_most_of_the_bytes(tmp_path):
    story = Story(tmp_path)
    for _ in range(100):
        story.allocate(MIB)
    for _ in range(300):
        story.free(story.allocate(KIB))
    assert kinds(story.exits()) == ["healthy"]


@pytest.mark.parametrize("is_ring", [False, True])
@pytest.mark.parametrize(
    ("size", "passing", "rest", "leaks"),
    [(MIB, 1, 20, False), (MIB, 1, 1, True), (MIB, 9, 20, True), (MIB // 8, 0, 20, True)],
    ids=["a master that preloads", "no rest", "work without marks", "too slow for a load"],
)
def test_a_process_that_only_loads(tmp_path, is_ring, size, passing, rest, leaks):
    story = Story(tmp_path)
    for _ in range(400):
        story.free(*[story.allocate(size) for _ in range(passing)])
        story.allocate(size, LEAK)
        story.heap += size
        story.wait(0.025)
    story.wait(rest)
    kept = [(second, min(second, 10) * 40 * size) for second in range(1, 10 + rest)]
    digests = [(second * SECOND, *[live] * 5, live * (1 + passing), 0) for second, live in kept]
    findings = kinds(story.findings(digests * is_ring))
    assert findings == (["tensor_leak", "outside_growth"] if leaks else ["healthy"])


def test_a_slow_request_hides_no_leak(tmp_path):
    story, chance = Story(tmp_path), random.Random(0)

    def serve(count):
        for _ in story.requests(count):
            story.allocate(100 * KIB + chance.randrange(KIB), LEAK)

    serve(80)
    with story.mark(thread=2):
        working = story.allocate(8 * MIB, LEAK, thread=2)
        serve(18)
        story.free(working)
    serve(2)
    assert blamed(story.findings())[:1] == expected(True)


@pytest.mark.parametrize(
    ("live", "outside", "verdict"),
    [(MIB, 0, "tensor_leak"), (0, MIB, "outside_growth"), (0, 0, "healthy")],
)
def test_a_flight_recording_is_judged_by_its_digests(tmp_path, live, outside, verdict):
    story = Story(tmp_path)
    story.begin_at(301)
    for _ in story.requests(20):
        story.allocate(MIB, LEAK)  # all that the ring shows of an answer under way
    digests = [
        (second * SECOND, second * live, 0, 0, 0, second * outside, second * 50 * MIB, 0)
        for second in range(1, 301)
    ]
    assert blamed(story.findings(digests)) == [(verdict, LEAK if live else None)]


def test_a_flight_recording_finds_a_leak_of_small_blocks_in_its_digests(tmp_path):
    story = Story(tmp_path)
    story.wait(20)
    digests = [(second * SECOND, *[second * MIB] * 4, 0, 0, 0) for second in range(1, 20)]
    assert kinds(story.findings(digests)) == ["tensor_leak"]
