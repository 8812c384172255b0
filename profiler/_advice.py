"""The report's advice in words, for the terminal and the page alike."""

from __future__ import annotations

from inferpool._units import format_size
from inferpool.profiler._report import Data
from inferpool.profiler._sections import Section
from inferpool.profiler._verdicts.finding import MIB

_CHOICES = {
    "serve_all": "serve all (suggested)",
    "take_turns": "take turns",
    "refuse_oversized": "refuse the oversized",
}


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
    remarks = [f"{saving['option']}: {saving['summary']}" for saving in report["savings"]]
    return Section("What else would help", [], [], set(), remarks) if remarks else None


def scaling(report: Data) -> Section | None:
    if not (fit := report["scaling"]):
        return None
    rows = [[_size(row["size"]), format_size(row["need_bytes"])] for row in fit["measured"]]
    remarks = [
        f"Need = {_formula(fit)}, within {max(fit['error'], 0.01):.0%} for those seen.",
        f"A limit of {format_size(fit['limit_bytes'])} leaves a request "
        f"{format_size(max(fit['limit_bytes'] - fit['standing_bytes'], 0))}, which fits "
        f"{_fitting(fit)}.",
    ]
    title = f'How the need of "{fit["request"]}" grows'
    return Section(title, [fit["by"], "need"], rows, {0, 1}, remarks)


def _size(axes: list[float]) -> str:
    return "x".join(f"{axis:.12g}" for axis in axes)


def _fitting(fit: Data) -> str:
    size = _size(fit["fits"])
    return f"a size of {size}" if fit["by"] == "size" else f"a batch of {fit['fits'][0]} ({size})"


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
