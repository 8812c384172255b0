"""`inferpool compare`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from inferpool.bench._suite.contenders import Contender, choose
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.family import Method
from inferpool.bench._suite.user_command import UserCommand
from inferpool.cli._measuring import (
    Destinations,
    anything_failed,
    measure_and_show,
    measuring_options,
    reporting_errors,
)


def _choose_for_any_command(names: list[str]) -> list[Contender]:
    chosen = []
    for contender in choose(names):
        if contender.only_for == "onnxruntime":
            if contender.name in names:
                raise BenchError(f"{contender.name} is set in code, so only `bench` can run it")
        elif names or not contender.only_for:
            chosen.append(contender)
    return chosen


@click.command("compare", context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@measuring_options
def command(
    words: tuple[str, ...],
    contenders: list[str],
    rounds: int,
    peers: tuple[Path, ...],
    timeout: float | None,
    as_json: bool,
    output: Path | None,
    chart_file: Path | None,
) -> None:
    """Run your own command under the default allocator, the pool and each peer.

    The command runs many times, so it must end by itself and be safe to repeat.
    """
    destinations = Destinations(as_json, output, chart_file)
    method = Method(rounds=rounds, timeout=timeout, peer_folders=peers)
    with reporting_errors():
        destinations.check()
        chosen = _choose_for_any_command(contenders)
        results = measure_and_show(
            lambda scratch: [UserCommand(words, chosen, method, scratch)], method, destinations
        )
    sys.exit(int(anything_failed(results, contenders)))
