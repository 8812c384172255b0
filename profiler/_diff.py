"""What changed between two reports."""

from __future__ import annotations

import json
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from inferpool._units import format_size
from inferpool.profiler._header import MAGIC, ProfileError
from inferpool.profiler._report import Data, analyse, build_report, is_fault
from inferpool.profiler._sections import Section
from inferpool.profiler._text import printable, table

_VERSION = 1
_MOST_ORIGINS = 10

_FIGURES = {
    "peak_pss_bytes": "all processes (PSS)",
    "peak_process_bytes": "process peak",
    "peak_live_bytes": "pool live",
    "long_lived_bytes": "long-lived at peak",
    "activation_bytes": "activations at peak",
    "outside_bytes": "outside the pool at peak",
    "median_added_bytes": "median request",
    "container_bytes": "container size",
    "refusals": "refusals",
    "waits": "waits",
}


class Summary(NamedTuple):
    file: str
    verdict: str
    faults: set[str]
    figures: dict[str, int]
    origins: Counter[str]


def load_summary(path: Path) -> Summary:
    """Summarize a profile, or a report saved from --json by this or an earlier release."""
    try:
        with path.open("rb") as file:
            start = file.read(len(MAGIC))
            if start == MAGIC:
                return summarize(build_report(analyse(path)))
            saved = start + file.read()
    except OSError as error:
        raise ProfileError(f"cannot read {path}: {error.strerror}") from error
    try:
        return summarize(json.loads(saved))._replace(file=str(path))
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}: {error.msg}" if saved else "it is empty"
        raise ProfileError(f"{path} is neither a profile nor JSON ({problem})") from error
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ProfileError(
            f"{path} is neither a profile nor a whole report from `inferpool report --json`"
        ) from error


def summarize(report: Data) -> Summary:
    """The figures to compare. Those about the peak come from the process with most live bytes."""
    processes = [report, *report["other_processes"]]
    detailed = [each for each in processes if "at_peak" in each]
    largest = max(detailed, key=lambda each: each["peak_live_bytes"])
    found = {
        **largest["at_peak"],
        **largest["requests"],
        **report.get("service", {}),
        **{key: max(each[key] for each in processes) for key in list(_FIGURES)[1:3]},
        "container_bytes": report["container_bytes"],
        "refusals": sum(each["refusals"] for each in detailed),
        "waits": sum(each["waits"]["count"] for each in detailed if "waits" in each),
    }
    origins: Counter[str] = Counter()
    for origin in largest["at_peak"].get("origins", []):
        origins[_place(origin)] += int(origin["bytes"])
    return Summary(
        file=str(report["file"]),
        verdict=str(report["verdict"]),
        faults={str(finding["verdict"]) for finding in report["findings"] if is_fault(finding)},
        figures={key: int(found[key]) for key in _FIGURES if found.get(key) is not None},
        origins=origins,
    )


def _place(origin: Data) -> str:
    """Runtime, file and function. Folders and line numbers differ between a program's versions."""
    line = re.sub(r"^.*/|:[0-9]+(?= in )", "", origin["line"] or "")
    return f"{origin['runtime']} {line}".strip()


def compare(old: Summary, new: Summary) -> Data:
    places = list(new.origins | old.origins) if old.origins and new.origins else []
    places = [place for place in places if new.origins[place] != old.origins[place]]
    places.sort(key=lambda place: -abs(new.origins[place] - old.origins[place]))
    return {
        "version": _VERSION,
        "old": {"file": old.file, "verdict": old.verdict},
        "new": {"file": new.file, "verdict": new.verdict},
        "appeared": sorted(new.faults - old.faults),
        "disappeared": sorted(old.faults - new.faults),
        "figures": {
            key: {"old": old.figures[key], "new": figure}
            for key, figure in new.figures.items()
            if key in old.figures
        },
        "origins": [
            {"origin": place, "old": old.origins[place], "new": new.origins[place]}
            for place in places[:_MOST_ORIGINS]
        ],
    }


def render_diff(diff: Data) -> str:
    old, new = diff["old"], diff["new"]
    lines = [
        f"Verdict: {old['verdict']} -> {new['verdict']}",
        *(
            f"{key.title()}: {', '.join(diff[key])}"
            for key in ("appeared", "disappeared")
            if diff[key]
        ),
    ]
    figures = [
        [*_change(pair, key.endswith("_bytes")), _FIGURES[key]]
        for key, pair in diff["figures"].items()
    ]
    origins = [[*_change(pair, True), pair["origin"]] for pair in diff["origins"]]
    headings, numeric = ["old", "new", "change", "", ""], {0, 1, 2, 3}
    parts = [
        list(map(printable, lines)),
        table(Section(f"{old['file']} -> {new['file']}", headings, figures, numeric)),
        table(Section("Live at peak, by origin", headings, origins, numeric)) if origins else [],
    ]
    return "\n\n".join("\n".join(part) for part in parts if part)


def _change(pair: Data, is_size: bool) -> list[str]:
    old, new = pair["old"], pair["new"]
    word = format_size if is_size else "{:,}".format
    share = f"{(new - old) / old:+.0%}" if old else ""
    return [word(old), word(new), ("+" if new > old else "") + word(new - old), share]
