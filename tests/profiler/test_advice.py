"""Settings, container sizes and savings, on recordings in made-up time and on real programs."""

import json
import random
import sys

import numpy as np
import pytest

from inferpool.profiler import _needs
from inferpool.profiler._analysis import analyse
from inferpool.profiler._records import Kind
from inferpool.profiler._text import render_text
from support import MIB, run_cli
from support.profiles import profiled, record, report_of
from support.scripted_profile import Script


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path / "run.ipool")


def trials_of(report):
    return {trial["name"]: trial for trial in report["trials"]}


def variables(trial):
    return {setting["name"]: setting["value"] for setting in trial["settings"]}


def four_at_once(script, seconds=1.0, can_wait=True, fit=None):
    """After one request alone, four threads at once: 40 MiB each, beside 20 MiB of weights."""
    script.block(0, None, 20 * MIB)
    script.request(1, 2, 40 * MIB, can_wait=can_wait)
    for thread in range(1, 5):
        script.request(10, 10 + seconds, 40 * MIB, thread=thread, can_wait=can_wait)
    return report_of(script.save(), fit)


def test_requests_that_overlap_need_less_memory_if_they_wait(script):
    report = four_at_once(script, fit=320 * MIB)
    assert report["fit"]["large"]["waits"] == 0
    ample, tight = report["trials"]
    figures = ("container_bytes", "peak_resident_bytes", "waits", "refusals")
    # The fourth may not take the part of the room that is kept for small requests.
    assert [ample[key] for key in figures] == [256 * MIB, 140 * MIB, 1, 0]
    assert [tight[key] for key in figures] == [144 * MIB, 60 * MIB, 3, 0]
    assert tight["longest_wait_seconds"] == pytest.approx(3, abs=0.05)


def test_a_small_request_beside_a_large_one_is_not_listed_first(script):
    script.request(1, 4, MIB, "small")
    script.request(2, 3, 30 * MIB, "large", thread=2)
    report = report_of(script.save())
    sizes = [(each["added_bytes"], each["own_bytes"]) for each in report["requests"]["largest"]]
    assert sizes == [(31 * MIB, MIB), (30 * MIB, 30 * MIB)]
    table = render_text(report).partition("Peak per request")[2]
    assert table.index("ms  large") < table.index("ms  small")


def test_work_that_cannot_wait_is_not_told_to(script):
    report = four_at_once(script, can_wait=False, fit=160 * MIB)
    assert list(trials_of(report)) == ["serve_all"]
    assert (report["fit"]["fits"], report["fit"]["smallest_bytes"]) == (False, 256 * MIB)
    assert "230.0 MiB cannot be made to wait" in render_text(report)


def test_a_size_at_which_requests_would_wait_too_long_does_not_fit(script):
    fit = four_at_once(script, seconds=20, fit=144 * MIB)["fit"]
    assert not fit["fits"]
    assert "too many come at once" in fit["obstacles"][0]
    assert fit["large"]["longest_wait_seconds"] == pytest.approx(20, abs=0.05)


@pytest.mark.parametrize(("seconds", "wait"), [(10, None), (20, "90s"), (100, "0s")])
def test_no_wait_comes_near_the_timeout_that_is_suggested(script, seconds, wait):
    report = four_at_once(script, seconds, fit=256 * MIB)
    assert variables(report).get("INFERPOOL_WAIT") == wait
    assert report["fit"]["command"].endswith(f"{wait or '256MiB'} -- COMMAND")


def test_the_size_of_a_piece_is_not_left_to_the_room_of_the_moment(script):
    for thread in 1, 2:
        script.call(1, 3, 300 * MIB, "64x256", "0 splittable", thread=thread)
    fit = report_of(script.save(), 576 * MIB)["fit"]
    assert (fit["splits"], fit["large"]["waits"]) == (2, 0)
    assert fit["command"] == "inferpool run --memory 576MiB --split 124MiB -- COMMAND"
    assert "--split" not in report_of(script.path, 1024 * MIB)["fit"]["command"]


def test_no_wait_of_minutes_is_suggested(script):
    for thread in range(1, 9):
        script.call(1, 21, 100 * MIB, "1x512", thread=thread)
    waits = [trial["longest_wait_seconds"] for trial in report_of(script.save())["trials"]]
    assert waits[0] < waits[1] <= 45


def test_small_requests_pass_the_large_ones_that_wait(script):
    for thread in 1, 2, 3:
        script.call(1, 3, 400 * MIB, "1x4096", thread=thread)
    for number in range(20):
        script.call(1.1 + number / 4, 1.2 + number / 4, MIB, "1x16", thread=4)
    fit = report_of(script.save(), 640 * MIB)["fit"]
    assert (fit["fits"], fit["command"]) == (True, "inferpool run --memory 640MiB -- COMMAND")
    assert [(fit[size]["count"], fit[size]["waits"]) for size in ("small", "large")] == [
        (20, 0),
        (3, 2),
    ]


@pytest.mark.parametrize("is_splittable", [True, False])
def test_a_batch_fits_in_less_only_if_it_can_be_split(script, is_splittable):
    script.call(1, 2, 10 * MIB, "1x256")
    script.call(3, 4, 640 * MIB, "64x256", "0 splittable" if is_splittable else "0")
    report = report_of(script.save(), 256 * MIB)
    fit, savings = report["fit"], [(each["option"], each["bytes"]) for each in report["savings"]]
    if is_splittable:
        assert (fit["fits"], fit["splits"]) == (True, 1)
        assert savings == [("INFERPOOL_SPLIT=64MiB", pytest.approx(580 * MIB, rel=0.01))]
    else:
        assert (fit["fits"], fit["smallest_bytes"], savings) == (False, 768 * MIB, [])
        assert '64x256" needs 640.0 MiB and cannot be split' in fit["obstacles"][0]


def test_the_result_of_a_split_call_must_fit_beside_a_piece(script):
    script.call(1, 2, 800 * MIB, "16x256", "0 splittable")
    script.block(1.1, 3, 160 * MIB)
    smallest = report_of(script.save(), MIB)["fit"]["smallest_bytes"]
    assert (50 + 160 + 100) * MIB < smallest < 400 * MIB


def test_room_is_left_for_a_master_that_wrote_no_profile(tmp_path):
    def container(first_pid):
        first = Script(tmp_path / "run.ipool", first_pid)
        for each in first, first.worker(102):
            load_and_serve(each, [])
        return report_of(first.path)["container_bytes"]

    assert container(101) - container(100) == 32 * MIB  # a script's parent is process 100


def test_a_request_that_cannot_fit_is_served_by_the_command_that_spills(tmp_path):
    source = """
        for mib in 1, 1, 120:
            with inferpool.request("work", size=mib):
                assert np.ones(mib * MIB, "u1").all()
    """
    record(tmp_path, source)
    assert report_of(tmp_path / "run.ipool", 32 * MIB)["fit"]["spill_command"] is None
    report = report_of(tmp_path / "run.ipool", 128 * MIB)
    assert not report["fit"]["fits"]
    for key in "command", "spill_command":
        assert report["fit"][key] in render_text(report)
        run_cli(*report["fit"][key].split()[1:-1], sys.executable, tmp_path / "app.py")


def test_coroutines_on_one_thread_are_not_taken_for_one_long_request(script):
    for number in range(50):
        script.request(number, number + 1.5, 10 * MIB)
    script.request(2, 3, 10 * MIB, "other", thread=2)
    assert [trial["waits"] for trial in report_of(script.save())["trials"]] == [0]


@pytest.mark.parametrize("can_wait", [True, False])
def test_the_oversized_request_is_served_and_refusing_it_is_a_choice(script, can_wait):
    for number in range(40):
        script.request(number, number + 0.5, (200 if number == 25 else 4) * MIB, can_wait=can_wait)
    report = report_of(script.save())
    trials = trials_of(report)
    assert variables(report) == {"INFERPOOL_MEMORY": "288MiB", "INFERPOOL_ENABLE": "1"}
    assert [trial["refusals"] for trial in trials.values()] == [0, 1]
    assert trials["refuse_oversized"]["container_bytes"] == 80 * MIB


def test_what_was_refused_is_still_counted_as_refused(script):
    script.add(0, Kind.BOUNDS, 60 * MIB)
    for number in range(5):
        script.request(number, number + 0.5, 50 * MIB)
    script.add(2.2, Kind.REFUSE, b=100 * MIB)
    script.add(2.3, Kind.REFUSE, b=100 * MIB)
    (trial,) = report_of(script.save())["trials"]
    assert trial["refusals"] == 1


def test_needs_match_a_plain_count_across_batches(script, monkeypatch):
    monkeypatch.setattr(_needs, "_BLOCKS_PER_BATCH", 7)
    draw, expected = random.Random(1), []
    for thread in 1, 2, 3:
        for number in range(10):
            begin, end = number + thread / 4, number + thread / 4 + 0.8
            script.mark(begin, end, "onnxruntime run x=1", thread=thread)
            births = [draw.uniform(begin - 0.1, end) for _ in range(12)]
            blocks = [(born, born + draw.random(), draw.randrange(1, MIB)) for born in births]
            for block in blocks:
                script.block(*block, thread=thread)
            own = [block for block in blocks if block[0] > begin]
            expected.append(max(sum(s for b, d, s in own if b <= t < d) for t in births))
    analysis = analyse(script.save())
    profile = analysis.profile
    calls = analysis.work.calls.outermost(profile.marks)
    changes = np.diff(profile.live, prepend=0, append=0)
    needs, *_ = _needs.measure_needs(profile, profile.marks.where(calls.row), changes)
    assert needs.tolist() == expected
    assert changes.cumsum().min() == changes.sum() == 0


def test_each_models_need_is_fitted_to_batch_and_length(script):
    def need(batch, length):
        return batch * (8192 * length + 100 * length**2)

    shapes = [(1, 16), (4, 64), (2, 512), (8, 128), (16, 32), (8, 256), (1, 384)]
    for number, (batch, length) in enumerate(shapes):
        shape = f"{batch}x{length}"
        script.call(number, number + 0.4, need(batch, length), shape, "1000")
        script.call(number + 0.5, number + 0.9, batch * length * 16384, shape, "2000")
    report = report_of(script.save(), 256 * MIB)
    first, second = report["scalings"]
    assert (first["linear_bytes"], first["quadratic_bytes"]) == pytest.approx((8192, 100))
    assert (second["linear_bytes"], second["quadratic_bytes"]) == pytest.approx((16384, 0))
    assert "8.0 KiB x batch x length + 100 B x batch x length^2" in render_text(report)
    room = report["fit"]["room_bytes"]
    assert need(*first["fits"]) <= room < need(first["fits"][0] + 1, 512)
    assert 0.9 * room < need(1, first["longest"]) <= room


def test_need_is_fitted_to_a_size_only_if_it_follows_it(tmp_path):
    def fit(needs):
        script = Script(tmp_path / "run.ipool")
        for number, need in enumerate(needs):
            script.request(number, number + 0.5, need * MIB, size=100 * (number + 1))
        return report_of(script.save())["scaling"]

    assert fit([10, 20, 30, 40, 50])["longest"] in range(500, 600)
    assert fit([50, 2, 40, 1, 30]) is None
    assert fit([50] * 5) is None


def savings_of(path):
    return {saving["option"]: saving for saving in report_of(path)["savings"]}


def load_and_serve(script, sizes):
    for size in sizes:
        script.block(0, None, size * MIB, runtime="torch")
    for number in range(1, 9):
        script.request(number, number + 0.5, MIB)
    return script.save()


def test_sharing_weights_is_advised_for_copies_that_are_held_at_once(script):
    load_and_serve(script, [60, 30, 30])
    load_and_serve(script.worker(101, start=100), [60, 30, 30])
    load_and_serve(script.worker(102), [55, 45])
    load_and_serve(script.worker(103, inherited=120 * MIB), [])
    assert not savings_of(script.path)
    load_and_serve(script.worker(104), [60, 30, 30])
    assert savings_of(script.path)["INFERPOOL_SHARE_WEIGHTS=on"]["least_bytes"] == 120 * MIB


def test_preloading_saves_all_but_one_copy_of_what_workers_import(script):
    for pid in 100, 101, 102, 103:
        each = Script(script.path.with_name("run.ipool" + f".{pid}" * (pid > 100)), pid)
        each.add(0.1, Kind.IMPORT)
        each.block(0.2, 0.3, MIB)
        load_and_serve(each, [])
    report = report_of(script.path, 160 * MIB)
    assert report["savings"][0]["bytes"] == pytest.approx(3 * 50 * MIB, rel=0.1)
    assert report["fit"]["command"] == "inferpool run --memory 160MiB -- gunicorn --preload ..."


def test_malloc_is_advised_only_where_libc_keeps_what_was_freed(script):
    heap = {"process": 200 * MIB, "libc_resident": 150 * MIB}
    script.survey(0.5, **heap, libc_used=150 * MIB)
    script.survey(3, **heap, libc_used=30 * MIB, libc_free=120 * MIB)
    script.survey(4, **heap, libc_used=150 * MIB)
    assert not savings_of(load_and_serve(script, []))
    script.survey(5, **heap, libc_used=30 * MIB, libc_free=120 * MIB)
    assert savings_of(script.save())["inferpool run --malloc"]["most_bytes"] == 120 * MIB
    script.block(1, 2, MIB, runtime="malloc")
    assert not savings_of(script.save())
    assert "inferpool run --malloc -- COMMAND" in render_text(report_of(script.path))


WORKERS = """
import json, multiprocessing, threading
def serve(barrier):
    @inferpool.request("work", size=lambda mib: mib)
    def work(mib):
        x = np.ones(mib * MIB, "u1")
        if not os.environ.get("INFERPOOL_MEMORY"):
            barrier.wait()
        return (x + 1).sum()
    weights, failures = np.ones(8 * MIB, "u1"), []
    threading.excepthook = failures.append
    threads = [threading.Thread(target=lambda: list(map(work, [16, 2, 8, 16]))) for _ in range(2)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    sys.exit(len(failures))
barrier = multiprocessing.Barrier(4)
workers = [multiprocessing.Process(target=serve, args=[barrier]) for _ in range(2)]
[worker.start() for worker in workers], [worker.join() for worker in workers]
print(json.dumps([worker.exitcode for worker in workers]))
"""


def test_real_workers_are_all_served_under_each_choice_that_says_so(tmp_path):
    trials = trials_of(profiled(tmp_path, WORKERS))
    assert trials["take_turns"]["container_bytes"] < trials["serve_all"]["container_bytes"]
    for trial in trials["serve_all"], trials["take_turns"]:
        folder = tmp_path / trial["name"]
        folder.mkdir()
        done = record(folder, WORKERS, env={"INFERPOOL_ENABLE": None} | variables(trial))
        assert json.loads(done.stdout) == [0, 0]
        assert trial["refusals"] == 0
        # The libraries' part of PSS changes with how many other tests' processes map them.
        peak = report_of(folder / "run.ipool")["service"]["peak_pss_bytes"]
        assert peak < trial["container_bytes"] + 12 * MIB
