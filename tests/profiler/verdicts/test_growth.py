"""Growth outside the pool and by copy-on-write, on a synthetic clock."""

import pytest

from support import MIB
from support.story import Story, kinds


def titles(findings):
    return [finding.title for finding in findings]


@pytest.mark.parametrize("surveys", [True, False])
def test_a_heap_that_grows_with_the_requests(tmp_path, surveys):
    story = Story(tmp_path)
    story.surveys = surveys
    for _ in story.requests(60):
        story.heap += MIB
    (finding,) = story.exits()
    assert (finding.kind, finding.size) == ("outside_growth", pytest.approx(42 * MIB, abs=2 * MIB))
    assert "this allocator will not help" in finding.summary
    assert ("libc's heap, in use" in finding.summary) == surveys


def test_a_heap_that_fragments_gets_the_advice_for_that(tmp_path):
    story = Story(tmp_path)
    for _ in story.requests(60):
        story.heap += MIB
        story.heap_free += MIB
    (finding,) = story.exits()
    assert "MALLOC_ARENA_MAX" in finding.advice[0]


@pytest.mark.parametrize(("importing", "verdict"), [(False, "outside_growth"), (True, "healthy")])
def test_growth_while_the_pool_is_idle(tmp_path, importing, verdict):
    story = Story(tmp_path)
    story.allocate(MIB)
    for _ in range(60):
        story.heap += MIB
        story.wait(0.05)
        if importing:
            story.imports()
    assert kinds(story.exits()) == [verdict]


@pytest.mark.parametrize("is_trimmed", [True, False])
def test_a_heap_that_is_freed_later(tmp_path, is_trimmed):
    story = Story(tmp_path)
    for _ in story.requests(60):
        story.heap += MIB
    story.heap -= 60 * MIB * is_trimmed
    story.heap_free += 60 * MIB * (not is_trimmed)
    story.wait(1)
    assert kinds(story.exits()) == ["healthy"]


def test_mapped_weights_that_are_read_bit_by_bit(tmp_path):
    story = Story(tmp_path)
    for _ in story.requests(60):
        story.mapped += 10 * MIB
    assert kinds(story.exits()) == ["healthy"]


@pytest.mark.parametrize("surveys", [True, False])
def test_a_block_of_the_pool_that_is_written_bit_by_bit(tmp_path, surveys):
    story = Story(tmp_path)
    story.surveys = surveys
    story.serve(5)
    story.allocate(100 * MIB)
    story.unwritten = 100 * MIB
    for _ in story.requests(50):
        story.unwritten -= 2 * MIB
    assert kinds(story.exits()) == ["healthy"]


@pytest.mark.parametrize(
    ("steps", "each", "faults", "title"),
    [
        (40, 2, True, "Growth by copy-on-write"),
        (1, 150, True, "Growth by copy-on-write"),
        (40, 2, False, "Growth by copy-on-write"),
        (1, 40, True, "Healthy"),
        (1, 200, False, "Healthy"),
    ],
    ids=["bit by bit", "at once", "by a worker", "one collection", "the other process ends"],
)
def test_pages_that_a_fork_shared_become_private(tmp_path, steps, each, faults, title):
    story = Story(tmp_path, inherited=200 * MIB)
    for number in story.requests(50):
        if number < steps:
            story.inherited -= each * MIB
            story.heap += each * MIB
            story.faulted += each * MIB * faults
    assert titles(story.exits()) == [title]


@pytest.mark.parametrize(
    ("generations", "each", "faults", "is_recorded", "title"),
    [
        (30, 1, 1, True, "Healthy"),
        (30, 1, 0, False, "Healthy"),
        (1, 8, 0, True, "Healthy"),
        (1, 8, 0, False, "Growth by copy-on-write"),
        (1, 8, 1, True, "Growth by copy-on-write"),
    ],
)
def test_a_master_answers_only_for_what_no_worker_can(
    tmp_path, generations, each, faults, is_recorded, title
):
    story = Story(tmp_path)
    story.heap = 200 * MIB
    story.serve(10)
    for _ in range(generations):
        story.forks(is_recorded=is_recorded)
        for _ in range(10):
            story.inherited -= each * MIB
            story.heap += each * MIB
            story.faulted += each * MIB * faults
            story.wait(0.025)
    story.wait(3)
    assert titles(story.exits()) == [title]


@pytest.mark.parametrize(("each", "title"), [(10, "Healthy"), (40, "Growth by copy-on-write")])
def test_a_collection_in_an_exit_handler_is_no_growth(tmp_path, each, title):
    story = Story(tmp_path, inherited=300 * MIB)
    story.serve(50)
    for _ in range(4):
        story.inherited -= each * MIB
        story.heap += each * MIB
        story.faulted += each * MIB
        story.wait(0.25)
    assert titles(story.exits()) == [title]


@pytest.mark.parametrize("goes_on", [False, True])
def test_what_a_parent_builds_before_it_forks_is_no_growth(tmp_path, goes_on):
    story = Story(tmp_path)
    story.free(story.allocate(MIB))
    for step in range(240):
        if step == 200:
            story.forks(is_recorded=True)
        story.heap += MIB * (step < 200 or goes_on)
        story.wait(0.025)
    assert titles(story.exits()) == ["Growth outside the pool" if goes_on else "Healthy"]
