"""`inferpool run`."""

from __future__ import annotations

import os
import re

import click

from inferpool._core_settings import parse_switch, tidy
from inferpool._settings import validate
from inferpool.cli._launch import malloc_variables, replace_process
from inferpool.integrations._runtimes import parse_enable

_OWN_GROUP = "run-"


def _is_in_named_group() -> bool:
    """Whether the user has named a group, and not an outer `inferpool run --memory`."""
    name = tidy(os.environ.get("INFERPOOL_GROUP", ""))
    is_automatic = re.fullmatch(rf"{_OWN_GROUP}\d+-[0-9a-f]{{4}}", name)
    return name.lower() not in ("", "none", "default") and not is_automatic


def _names_a_store(text: str) -> bool:
    return tidy(text).lower() not in ("", "none") and parse_switch(text) is None


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--enable", metavar="LIST", help="Runtimes that must be hooked, such as torch,numpy.")
@click.option("--malloc", is_flag=True, help="Also pool every large malloc, in any program.")
@click.option(
    "--share-weights",
    is_flag=True,
    help="Map weights from one copy for all processes, kept unencrypted on disk.",
)
@click.option("--memory", metavar="SIZE", help="All that the command and its workers may hold.")
@click.option("--limit", metavar="SIZE", help="Hard cap on each process's pool, or auto.")
@click.option("--shared-limit", metavar="SIZE", help="Hard cap on all the group's pools together.")
@click.option("--group", metavar="NAME", help="Which processes share a ledger.")
@click.option("--wait", metavar="TIME", help="The longest that a request waits for room.")
@click.option("--split", metavar="auto|SIZE|off", help="Which batches run a few rows at a time.")
@click.option("--spill", metavar="FOLDER", help="Put blocks that do not fit on this disk.")
@click.option("--spill-limit", metavar="SIZE", help="The most that the group keeps there.")
@click.option("--prealloc", metavar="SIZE", help="Memory faulted in at first use and kept.")
@click.option("--max-cached", metavar="SIZE", help="Most unused memory kept warm.")
@click.option("--release-after", metavar="TIME", help="How long unused memory stays warm.")
@click.option("--oversize", metavar="FACTOR", help="Capacity of a new Tensor, or largest.")
@click.option("--huge-pages", metavar="auto|on|off")
@click.option("--move-pages", metavar="auto|on|off")
@click.option("--debug", flag_value="on", default=None, help="Guard blocks and poison frees.")
@click.option("--verbose", flag_value="on", default=None, help="Report at start and at exit.")
@click.argument("program", metavar="COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(
    program: tuple[str, ...],
    enable: str | None,
    malloc: bool,
    share_weights: bool,
    **options: str | None,
) -> None:
    """Run a command with the pool on, in it and in every Python that it starts.

    Each option but --malloc sets the INFERPOOL_* variable of the same name. With --memory
    the command gets a group of its own, unless one is named.
    """
    given = {name: value for name, value in options.items() if value}
    if share_weights and not _names_a_store(os.environ.get("INFERPOOL_SHARE_WEIGHTS", "")):
        given["share_weights"] = "on"
    validate(given)
    if "memory" in given and "group" not in given and not _is_in_named_group():
        given["group"] = f"{_OWN_GROUP}{os.getpid()}-{os.urandom(2).hex()}"
    runtimes = parse_enable(enable or os.environ.get("INFERPOOL_ENABLE", ""))
    variables = {f"INFERPOOL_{name.upper()}": value for name, value in given.items()}
    off = bool(enable) and runtimes is None
    variables["INFERPOOL_ENABLE"] = "0" if off else ",".join(runtimes or ()) or "1"
    if malloc:
        variables |= malloc_variables(program[0])
    replace_process(program, variables)
