"""The trace for Perfetto."""

import json

from inferpool.profiler._analysis import analyse
from inferpool.profiler._export import export_lines
from inferpool.profiler._records import Kind
from support import MIB
from support.scripted_profile import Script

NAME = '"}]},\\\n<img src=x>\u2028\x00é'


def test_workers_share_a_clock_slices_nest_and_names_stay_text(tmp_path):
    script = Script(tmp_path / "run.ipool")
    script.request(1, 4, 8 * MIB, NAME)
    script.mark(2, 3, "inner", depth=1)
    script.mark(3.5, 5, "coroutine")
    script.add(1, Kind.WAIT, 10**9 // 2, text=NAME)
    restarted = script.worker(100, start=10)
    restarted.request(1, 2, 3 * MIB)
    restarted.add(1.5, Kind.REFUSE, b=MIB)
    restarted.save()
    events = json.loads("".join(export_lines(analyse(script.save()))))["traceEvents"]

    def of(phases):
        chosen = (event for event in events if event["ph"] in phases)
        return [(event["pid"], event["name"], event["ts"] / 1e6) for event in chosen]

    assert of("X") == [(100, NAME, 1), (100, "inner", 2), (101, "work", 11)]
    assert of("b") == [(100, "coroutine", 3.5), (100, f"wait: {NAME}", 0.5)]
    assert [time for *_, time in of("e")] == [5, 1]
    assert (101, "refusal", 11.5) in of("i")
    live = [event for event in events if event["name"] == "live"]
    assert {(each["pid"], each["args"]["MiB"]) for each in live} >= {(100, 8), (101, 3)}
