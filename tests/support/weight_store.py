"""Looking at a weight store from outside."""

from pathlib import Path

from inferpool.integrations.weights import _outcomes


def why_not_shared():
    return _outcomes.latest_reason


def mapped_bytes(store, pid="self"):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    ranges = (line.split()[0].split("-") for line in lines if f" {store}/" in line)
    return sum(int(end, 16) - int(start, 16) for start, end in ranges)


def entries(store):
    return sorted(path.parent for path in Path(store).glob("v1/*/entry.json"))
