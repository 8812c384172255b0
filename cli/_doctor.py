"""`inferpool doctor`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import click

from inferpool._units import format_size
from inferpool.cli._diagnosis import diagnose


def _row(name: str, value: object, remark: str = "") -> str:
    return f"  {name:<24} {value!s:<14} {remark}".rstrip()


def _lines(found: dict[str, Any]) -> Iterator[str]:
    yield "Runtimes"
    for name, runtime in found["runtimes"].items():
        arrived = f"allocations arrive ({format_size(runtime['pool_bytes'])} in a test)"
        yield _row(name, runtime["version"] or "?", "NOT HOOKED" if runtime["problem"] else arrived)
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
    yield ""
    yield from (f"Note: {note}" for note in found["notes"])
    yield from (f"Problem: {problem}" for problem in found["problems"])
    if found["ok"]:
        yield "No problems found."


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """Check that each installed runtime can be hooked, and show the settings in force."""
    found = diagnose()
    click.echo(json.dumps(found, indent=2) if as_json else "\n".join(_lines(found)))
    context.exit(0 if found["ok"] else 1)
