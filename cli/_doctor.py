"""`inferpool doctor`."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import Any

import click

from inferpool._units import format_size
from inferpool.cli._census import take_census
from inferpool.cli._diagnosis import diagnose

_MOST_ROWS = 8


def _row(name: str, value: object, remark: str = "") -> str:
    return f"  {name:<24} {value!s:<14} {remark}".rstrip()


def _lines(found: dict[str, Any]) -> Iterator[str]:
    yield "Runtimes"
    for name, runtime in found["runtimes"].items():
        arrived = f"allocations arrive ({format_size(runtime['pool_bytes'])} in a test)"
        yield _row(name, runtime["version"] or "?", "NOT HOOKED" if runtime["problem"] else arrived)
    for name, runtime in found["other_runtimes"].items():
        state = "on the pool, through malloc" if runtime["on_pool"] else "NOT ON THE POOL"
        yield _row(name, runtime["version"] or "?", state)
    yield "Settings"
    for name, setting in found["settings"].items():
        yield _row(f"INFERPOOL_{name.upper()}", setting["value"], setting["source"])
    system = found["system"]
    limit = system["cgroup_limit_bytes"]
    yield "System"
    yield _row("memory", format_size(system["physical_bytes"]))
    yield _row("cgroup limit", "none" if limit is None else format_size(limit))
    yield _row("huge pages", system["huge_page_mode"])
    yield _row("page moves", "work" if system["page_moves"] else "unavailable")
    if group := found["group"]:
        yield "Group"
        yield _row("ledger", group["ledger"])
        yield _row("processes", group["processes"])
        for kind in ("resident", "cached", "overdrawn"):
            yield _row(kind, format_size(group[f"{kind}_bytes"]))
    if weights := found["weights"]:
        yield "Shared weights"
        yield _row("store", weights["folder"])
        yield _row("entries", weights["entries"], format_size(weights["bytes"]))
        yield from (_row("shared", source) for source in weights["shared"])
    yield ""
    for name, runtime in found["other_runtimes"].items():
        if runtime["advice"]:
            yield f"Note: {name}: {runtime['advice']}"
    yield from (f"Note: {note}" for note in found["notes"])
    yield from (f"Problem: {problem}" for problem in found["problems"])
    if found["ok"]:
        yield "No problems found."


def _census_lines(found: dict[str, Any]) -> Iterator[str]:
    for title, key in (("Arrived in the pool", "arrived"), ("Missed the pool", "missed")):
        rows = list(found[key].items())
        if rows:
            yield title
        for name, row in rows[:_MOST_ROWS]:
            yield _row(name, format_size(row["bytes"]), f"in {row['count']:,}")
        if rows[_MOST_ROWS:]:
            yield f"  and {len(rows) - _MOST_ROWS} more"
    yield ""
    if found["share"] is None:
        yield "No allocation of 64 KiB or more was seen."
    else:
        # Rounded down, so that 100% means all.
        percent = math.floor(found["share"] * 1000) / 10
        yield f"{percent:g}% of the bytes in allocations of 64 KiB or more arrived in the pool."
    yield from (f"Note: {note}" for note in found["notes"])
    yield from (f"Problem: {problem}" for problem in found["problems"])


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option("--malloc", is_flag=True, help="Run the command as `run --malloc` does.")
@click.argument("program", metavar="[MODEL.onnx | COMMAND...]", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def command(context: click.Context, as_json: bool, malloc: bool, program: tuple[str, ...]) -> None:
    """Check that each installed runtime can be hooked, and show the settings in force.

    With a command, run that with the pool on, and show what share of its large allocations arrived.
    With an ONNX model, tell whether its batches can be split, or what stands in the way.
    """
    if malloc and not program:
        raise click.UsageError("--malloc needs a command to run")
    if len(program) == 1 and program[0].lower().endswith((".onnx", ".ort")) and not malloc:
        # It imports NumPy, whose hook would make this process a member of the group.
        from inferpool.cli._model_diagnosis import diagnose_model, model_lines

        found, lines = diagnose_model(program[0]), model_lines
    elif program:
        found, lines = take_census(program, malloc=malloc, quiet=as_json), _census_lines
    else:
        found, lines = diagnose(), _lines
    click.echo(json.dumps(found, indent=2) if as_json else "\n".join(lines(found)))
    context.exit(0 if found["ok"] else 1)
