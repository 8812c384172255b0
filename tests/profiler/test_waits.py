"""Requests in a profile."""

from inferpool.profiler._text import render_text
from support.profiles import profiled


def test_a_request_is_a_mark_and_its_wait_is_reported(tmp_path):
    report = profiled(
        tmp_path,
        """
        from support.admission import Held, serve
        serve("unlimited", 1)
        inferpool.configure(limit="64MiB")
        first, second = Held("first", 8), Held("second", 16)
        first.end(), second.end()
        """,
    )
    marked = [(each["name"], each["added_bytes"] >> 20) for each in report["requests"]["largest"]]
    assert marked == [("second", 16), ("first", 8), ("unlimited", 1)]
    (wait,) = report["waits"]["longest"]
    assert wait["name"] == "second"
    assert 0 < wait["seconds"] == report["waits"]["seconds"] < report["seconds"]
    assert "Waits for memory (longest 1 of 1" in render_text(report)
