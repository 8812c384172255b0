"""Reading profiles: whole, in chunks, cut short, damaged, and as version 1 wrote them."""

import json
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferpool.profiler import _columns
from inferpool.profiler._header import NO_LIMIT, Header, ProfileError
from inferpool.profiler._page import render_page
from inferpool.profiler._reader import read_profile
from inferpool.profiler._records import Kind
from inferpool.profiler._report import analyse, build_report
from inferpool.profiler._ring import SEGMENT_BYTES
from inferpool.profiler._text import render_text
from inferpool.profiler._timeline import thin
from support import MIB
from support.profiles import report_of, write_events
from support.synthetic_profile import write_synthetic

SAMPLE = Path(__file__).with_name("version-1.ipool")
SAMPLE_2 = SAMPLE.with_name("version-2.ipool")

events = st.lists(st.tuples(st.integers(0, 6), st.integers(-50, 100)), max_size=60)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("reader") / "run.ipool"


@given(events, st.integers(0, 200), st.integers(1, 70))
def test_live_bytes_agree_with_a_dict_at_any_chunk_size(scratch, events, prior, chunk):
    write_events(scratch, events, prior)
    live, expected = {}, [prior]
    for address, size in events:
        if size >= 0:
            live[address] = size
        elif live.pop(address, None) is None:
            prior = max(prior - ~size, 0)
        expected.append(prior + sum(live.values()))
    profile = read_profile(scratch, chunk)
    assert profile.live.tolist() == expected
    assert sorted(profile.blocks.live_at(len(events)).size) == sorted(live.values())
    peak = report_of(scratch)["at_peak"]
    assert peak["long_lived_bytes"] + peak["activation_bytes"] == max(expected)


@given(events, st.lists(st.tuples(st.integers(0, 60), st.integers(0, 60)), max_size=30))
def test_peaks_of_overlapping_ranges(scratch, events, pairs):
    write_events(scratch, events)
    profile = read_profile(scratch)
    begin, end = np.sort(np.array(pairs, int).reshape(-1, 2).clip(0, len(events))).T
    expected = [profile.live[a : b + 1].max() for a, b in zip(begin, end, strict=True)]
    assert profile.peak_live_between(begin, end).tolist() == expected


def test_version_1_stays_readable():
    report = report_of(SAMPLE)
    assert (report["verdict"], report["ending"]) == ("oversized_request", "complete")
    assert report["limit_bytes"] == 256 * MIB
    assert report["requests"]["count"] == 8
    block = report["at_peak"]["largest_blocks"][0]
    assert (block["bytes"], block["runtime"]) == (64 * MIB, "numpy")
    assert (block["line"], block["request"]) == ("app.py:5 in <module>", "request 5")


def test_version_2_stays_readable():
    report, profile = report_of(SAMPLE_2), read_profile(SAMPLE_2)
    assert (report["verdict"], report["ending"]) == ("tensor_leak", "terminated")
    assert report["findings"][0]["line"] == "app.py:9 in <module>"
    assert (report["requests"]["count"], report["limit_bytes"]) == (20, 256 * MIB)
    last = profile.breakdowns.where(-1)
    assert (last.pool, last.python) == (38 * MIB, 8 * MIB)
    assert last.private < last.proportional < last.process
    assert profile.last_room.used < profile.last_room.limit


def test_a_truncated_file_is_read_as_far_as_it_goes(scratch):
    whole, data = read_profile(SAMPLE).live, SAMPLE.read_bytes()
    lengths = []
    for size in range(128, len(data), 53):
        scratch.write_bytes(data[:size])
        live = read_profile(scratch).live
        assert live.tolist() == whole[: len(live)].tolist()
        assert "truncated" in render_text(report_of(scratch))
        lengths.append(len(live))
    assert lengths == sorted(lengths)
    assert lengths[-1] > len(whole) - 4


@pytest.mark.parametrize("chunk", [3, 10_000])
def test_a_hole_or_a_cut_is_named_in_a_file_that_was_never_closed(scratch, chunk):
    data = SAMPLE_2.read_bytes()
    scratch.write_bytes(data[:4096])
    assert read_profile(scratch, chunk).ending == "truncated"
    scratch.write_bytes(data[:4096] + bytes(4096) + data[8192:])
    assert read_profile(scratch, chunk).ending == "damaged"


def as_ring(data):
    """The front of a flight recording with 40 digests, and the start of its one segment."""
    header = Header(0, 1, 0, 0, 0, 0, 0, 0, NO_LIMIT, ring_segments=3).pack()
    digests = np.arange(1, 41)[:, None] * [1, MIB, MIB, MIB, MIB, MIB, MIB, 0]
    start = np.array([Kind.SEGMENT, 100, 0, 5])
    return header + digests.astype("<i8").tobytes(), start.astype("<i8").tobytes() + data[128:]


@pytest.mark.parametrize("kind", ["version 1", "version 2", "ring"])
@settings(max_examples=70)
@given(st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.binary(min_size=1, max_size=8))))
def test_damage_gives_a_report_or_a_message(scratch, kind, damage):
    front, data = b"", (SAMPLE if kind == "version 1" else SAMPLE_2).read_bytes()
    if kind == "ring":
        front, data = as_ring(data)
    data = bytearray(front + data)
    for place, noise in damage:
        start = 20 + int(place * (len(data) - 28))
        data[start : start + len(noise)] = noise
    data[len(front) : len(front)] = bytes(-len(front) % SEGMENT_BYTES)
    scratch.write_bytes(data)
    analysis = analyse(scratch)
    report = build_report(analysis, 64 << 20)
    assert "Verdict: " in render_text(report)
    assert report["title"] in render_page(report, analysis.profile, "")
    assert json.loads(json.dumps(report, allow_nan=False)) == report


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty: no process used the pool"),
        (b"id,lower,upper,size\n", "is not an inferpool profile"),
        (b"inferpool tr", "cut off inside its header"),
        (b"inferpool trace\n\3" + bytes(200), "format version 3"),
    ],
)
def test_a_wrong_file_is_named(scratch, contents, message):
    scratch.write_bytes(contents)
    with pytest.raises(ProfileError, match=message):
        read_profile(scratch)


def test_thinning_keeps_every_extreme():
    values = np.full(100_003, 50)
    values[[17, 55_555, 100_002]] = 99, 1, 98
    rows = thin(values, buckets=100)
    assert len(rows) < 1500
    assert {17, 55_555, 100_002} <= set(rows.tolist())


@pytest.mark.parametrize("has_room", [True, False])
def test_columns_on_disk_give_the_same_report(monkeypatch, tmp_path, has_room):
    expected = [report_of(sample) for sample in (SAMPLE, SAMPLE_2)]
    monkeypatch.setattr(_columns, "MOST_IN_MEMORY", 0)
    monkeypatch.setattr(_columns, "BATCH_ROWS", 7)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path if has_room else tmp_path / "missing"))
    assert [report_of(sample) for sample in (SAMPLE, SAMPLE_2)] == expected
    assert read_profile(SAMPLE).live.base.flags.owndata != has_room


def test_ten_times_the_events_take_far_less_than_ten_times_the_memory(monkeypatch, scratch):
    monkeypatch.setattr(_columns, "MOST_IN_MEMORY", 1000)
    peaks = []
    for events in 300_000, 3_000_000:
        write_synthetic(scratch, events)
        tracemalloc.start()
        report = report_of(scratch)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert (report["events"], report["verdict"]) == (events, "healthy")
    assert peaks[1] < 2 * peaks[0]
