"""The report's advice in words, for the terminal and the page alike."""

from __future__ import annotations

from inferpool._units import format_size
from inferpool.profiler._parts import PARTS
from inferpool.profiler._report import Data
from inferpool.profiler._sections import Section
from inferpool.profiler._verdicts.finding import MIB

_CHOICES = {
    "serve_all": "serve all (suggested)",
    "take_turns": "large ones wait",
    "refuse_oversized": "refuse the oversized",
}
# The opening names the peak's largest parts, down to this share of it.
_MOST_PARTS, _LEAST_SHARE_OF_PEAK = 4, 0.05


def opening(report: Data) -> Section | None:
    """The service's peak, its largest parts, and the one change that saves most."""
    service = report["service"]
    if not (total := service["peak_pss_bytes"]):
        return None
    meanings = dict(PARTS)
    if name := service["largest_call_at_peak"]:
        others = service["calls_at_peak"] - 1
        meanings["activations"] += f': "{name}"' + f" and {others} more" * bool(others)
    rows = [
        [format_size(part["bytes"]), f"{part['bytes'] / total:.0%}", meanings[part["part"]]]
        for part in service["parts"][:_MOST_PARTS]
        if part["bytes"] >= _LEAST_SHARE_OF_PEAK * total
    ]
    count = sum(bool(each["pss_bytes"]) for each in service["processes"])
    title = f"Peak: {format_size(total)} at {service['peak_seconds']:.2f} s"
    title += f", in {count} processes" * (count > 1) + " (PSS)"
    best = [each for each in report["savings"][:1] if each["bytes"]]
    remarks = [f"Saves most, about {format_size(each['bytes'])}: {each['option']}" for each in best]
    return Section(title, [], rows, {0, 1}, remarks)


def fit(report: Data) -> Section | None:
    if not (fitted := report["fit"]):
        return None
    title = f"It fits in {format_size(fitted['size_bytes'])}"
    if not fitted["fits"]:
        title = (
            f"It does not fit in {format_size(fitted['size_bytes'])}. The smallest size that does "
            f"is {fitted['smallest_bytes'] // MIB} MiB"
        )
    rows = [
        [
            name,
            *(f"{waits[key]:,}" for key in ("count", "waits")),
            *(f"{waits[key]:.2f} s" for key in ("p95_wait_seconds", "longest_wait_seconds")),
        ]
        for name in ("small", "large")
        if (waits := fitted[name])["count"]
    ]
    remarks = [*fitted["obstacles"]]
    remarks += [
        each["summary"] for each in report["savings"] if each["option"] == fitted["relies_on"]
    ]
    if fitted["splits"]:
        remarks.append(f"Calls that would be split: {fitted['splits']:,}.")
    if any(each["refusals"] for each in (report, *report["other_processes"])):
        remarks.append("What was refused in the recording is not provided for.")
    remarks.append(fitted["command"])
    if command := fitted["spill_command"]:
        remarks += ["Or keep to the size, and put what does not fit on a disk. That is slower:"]
        remarks += [command]
    headings = ["requests", "count", "wait", "p95", "longest"]
    return Section(title, headings, rows, {1, 2, 3, 4}, remarks)


def settings_to_paste(report: Data) -> list[str]:
    """Lines for an env file. Each comment has its own line, or it would become part of a value."""
    lines = [
        line
        for setting in report["settings"]
        for line in (f"# {setting['reason']}", f"{setting['name']}={setting['value']}")
    ]
    if lines and report["needs_malloc"]:
        lines.append("# and start it as it was recorded: inferpool run --malloc -- COMMAND")
    return lines


def container_to_paste(report: Data) -> list[str]:
    size = report["container_bytes"] // MIB
    return [f"docker run --memory={size}m", f"resources: {{limits: {{memory: {size}Mi}}}}"]


def trials(report: Data) -> Section | None:
    if not report["trials"]:
        return None
    rows = [
        [
            _CHOICES[trial["name"]],
            format_size(trial["peak_resident_bytes"]),
            f"{trial['waits']:,}",
            f"{trial['longest_wait_seconds']:,.2f} s" if trial["waits"] else "-",
            f"{trial['refusals']:,}",
            f"{trial['container_bytes'] // MIB} MiB",
            " ".join(f"{setting['name']}={setting['value']}" for setting in trial["settings"]),
        ]
        for trial in report["trials"]
    ]
    headings = ["choice", "pool peak", "waits", "longest", "refusals", "container", "settings"]
    remarks = ["Waits err long if requests were slowed by sharing the cores."]
    remarks *= any(trial["waits"] for trial in report["trials"])
    if report["trials"][0]["refusals"]:
        remarks.append("What was refused in the recording is refused in the replay too.")
    title = "Predicted by replaying the recording"
    return Section(title, headings, rows, {1, 2, 3, 4, 5}, remarks)


def savings(report: Data) -> Section | None:
    found = report["savings"]
    rows = [
        [
            format_size(each["bytes"])
            if each["bytes"]
            else f"up to {format_size(each['most_bytes'])}",
            each["option"],
        ]
        for each in found
    ]
    remarks = [f"{each['option'].rstrip(':')}: {each['summary']}" for each in found]
    return Section("Savings, each by itself", [], rows, {0}, remarks) if found else None


def scalings(report: Data) -> list[Section]:
    size = report["fit"]["memory_bytes"] if report["fit"] else report["container_bytes"]
    return [_scaling(each, size) for each in report["scalings"]]


def _scaling(scaling: Data, size: int) -> Section:
    rows = [[_size(row["size"]), format_size(row["need_bytes"])] for row in scaling["measured"]]
    room = scaling["limit_bytes"] - scaling["standing_bytes"]
    remarks = [
        f"Need = {_formula(scaling)}, within {max(scaling['error'], 0.01):.0%} for those seen.",
        f"{size // MIB} MiB leaves a request {format_size(room)}, which fits {_fitting(scaling)}.",
    ]
    title = f'How the need of "{scaling["request"]}" grows'
    if scaling["model_bytes"]:
        title += f" (a model of {format_size(scaling['model_bytes'])})"
    return Section(title, [scaling["by"], "need"], rows, {0, 1}, remarks)


def _size(axes: list[float]) -> str:
    return "x".join(f"{axis:.12g}" for axis in axes)


def _fitting(fit: Data) -> str:
    size = _size(fit["fits"])
    if fit["by"] == "size":
        return f"a size of {size}"
    alone = f", or one input of length {fit['longest']:.12g}" if fit["longest"] else ""
    return f"a batch of {fit['fits'][0]} ({size}){alone}"


def _formula(fit: Data) -> str:
    each, length = (" x batch", "length") if fit["by"] == "shape" else ("", "size")
    terms = {
        "constant": "",
        "per_item": each,
        "linear": f"{each} x {length}",
        "quadratic": f"{each} x {length}^2",
    }
    factors = ((fit[f"{term}_bytes"], words) for term, words in terms.items())
    formula = " + ".join(_factor(factor) + words for factor, words in factors if factor)
    if len(axes := fit["length_axes"]) > 1:
        formula += f" (length is the product of axes {', '.join(map(str, axes))})"
    return formula


def _factor(size: float) -> str:
    return f"{size:.3g} B" if size < 1000 else format_size(size)
