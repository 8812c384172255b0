"""One report for all workers."""

import pytest

from inferpool.profiler._records import Kind
from inferpool.profiler._text import render_text
from support import MIB
from support.profiles import report_of
from support.scripted_profile import Script


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path / "run.ipool")


def serve(script, kept=0, need=8 * MIB):
    for number in range(40):
        script.request(number, number + 0.5, need, can_wait=False)
        if kept:
            script.block(number + 0.1, None, kept)
    return script.save()


def test_the_verdict_is_the_worst_workers_and_so_are_the_details(script):
    serve(script)
    serve(script.worker(101), kept=MIB)
    serve(script.worker(102), kept=2 * MIB)
    serve(script.worker(103), need=300 * MIB)
    report = report_of(script.path)
    assert (report["verdict"], report["pid"]) == ("tensor_leak", 100)
    assert [finding["pid"] for finding in report["findings"]] == [102, 101]
    assert [each["pid"] for each in report["service"]["processes"]] == [102, 101, 103, 100]
    text = render_text(report)
    assert "\n\nVerdict: tensor leak in process 102 and 1 more\n" in text
    assert "In process 102:\n\nMemory at peak: 138.0 MiB" in text


def test_an_idle_master_does_not_decide(script):
    script.save()
    serve(script.worker(101))
    assert report_of(script.path)["verdict"] == "healthy"


@pytest.mark.parametrize("damage", [lambda data: data[:60], lambda data: bytes(16) + data[16:]])
def test_a_worker_whose_file_cannot_be_read_is_named(script, damage):
    lost = serve(script.worker(101), kept=MIB)
    lost.write_bytes(damage(lost.read_bytes()))
    report = report_of(serve(script))
    assert report["unreadable_files"] == [str(lost)]
    assert str(lost) in render_text(report)


def test_what_forks_share_counts_once(script):
    script.block(0, None, 400 * MIB)
    family = [script, *(script.worker(pid, inherited=400 * MIB) for pid in (101, 102, 103))]
    for each in family:
        each.survey(
            0, process=450 * MIB, proportional=150 * MIB, inherited=400 * MIB, pool=400 * MIB
        )
        serve(each)
    report = report_of(script.path)
    assert report["service"]["peak_rss_bytes"] == 4 * 458 * MIB
    assert report["service"]["peak_pss_bytes"] == 4 * 158 * MIB
    (trial,) = report["trials"]
    assert trial["peak_resident_bytes"] == 432 * MIB
    assert report["container_bytes"] == 704 * MIB


def test_the_report_begins_with_the_peak_its_parts_and_the_best_change(script):
    for each in script, script.worker(101):
        each.block(0, None, 200 * MIB, runtime="torch")
        for number in range(1, 9):
            each.call(number, number + 0.5, 40 * MIB, "2x64")
        each.save()
    assert render_text(report_of(script.path)).splitlines()[:5] == [
        "Peak: 580.0 MiB at 1.00 s, in 2 processes (PSS)",
        "  400.0 MiB  69%  weights and other long-lived blocks",
        "  100.0 MiB  17%  Python, imports and what else start-up left outside the pools",
        '   80.0 MiB  14%  tensors of the work under way: "torch call Bert (ids) 2x64" and 1 more',
        "  Saves most, about 200.0 MiB: INFERPOOL_SHARE_WEIGHTS=on",
    ]


def test_an_unusual_request_that_is_little_of_the_services_peak_is_no_finding(script):
    script.request(25.6, 25.9, 29 * MIB)
    assert report_of(serve(script, need=MIB))["verdict"] == "oversized_request"
    serve(script.worker(101), need=546 * MIB)
    report = report_of(script.path)
    assert (report["verdict"], report["service"]["processes"][0]["pid"]) == ("healthy", 101)


def test_refusing_the_oversized_needs_less_for_forks_too(script):
    script.block(0, None, 400 * MIB)
    serve(script)
    for pid in 101, 102:
        worker = script.worker(pid, inherited=400 * MIB)
        worker.survey(0, process=450 * MIB, proportional=150 * MIB, inherited=400 * MIB)
        if pid == 101:
            worker.request(25.6, 25.9, 600 * MIB, can_wait=False)
        serve(worker)
    everything, refusing = report_of(script.path)["trials"]
    assert (refusing["name"], refusing["refusals"]) == ("refuse_oversized", 1)
    assert refusing["container_bytes"] < everything["container_bytes"] - 600 * MIB


def test_a_restart_is_not_a_second_worker(script):
    alone = report_of(serve(script))
    serve(script.worker(101, start=86400))
    both = report_of(script.path)
    assert (both["settings"], both["container_bytes"]) == (
        alone["settings"],
        alone["container_bytes"],
    )


def test_blocks_that_were_never_written_do_not_hide_what_is_outside_the_pool(script):
    script.survey(0, process=50 * MIB)
    script.add(1, Kind.ALLOCATE, 4096, 400 * MIB)
    script.add(1.1, Kind.SAMPLE, 400 * MIB, 50 * MIB)
    assert report_of(script.save())["at_peak"]["outside_bytes"] == 50 * MIB


def test_what_lies_outside_the_pool_is_broken_down(script):
    script.survey(39, process=58 * MIB, pool=8 * MIB, mapped=30 * MIB, code=15 * MIB, shared=MIB)
    report = report_of(serve(script))
    assert report["outside"]["parts"]["other"]["bytes"] == 5 * MIB
    assert "Outside the pool: 50.0 MiB" in (text := render_text(report))
    assert "mapped weights and other files  30.0 MiB" in text


@pytest.mark.parametrize(
    ("used", "growth", "words"),
    [(990, 1, "ran out of memory"), (100, 850, "ran out of memory"), (100, 1, "was not short")],
)
def test_a_killed_worker_is_named_and_memory_is_blamed_only_if_it_was_short(
    script, used, growth, words
):
    serve(script, need=2000 * MIB)
    killed = script.worker(101, ending="unfinished")
    killed.add(41, Kind.ROOM, 1000 * MIB, used * MIB)
    killed.block(41.5, None, growth * MIB)
    serve(killed)
    text = " ".join(render_text(report_of(script.path)).split())
    assert "did not close its profile" in text
    assert words in text
