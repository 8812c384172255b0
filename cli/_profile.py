"""`inferpool profile`: run a command on the pool and record it."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import click

from inferpool._errors import ConfigError
from inferpool._settings import validate
from inferpool.cli._launch import malloc_variables, replace_process
from inferpool.integrations._runtimes import parse_enable
from inferpool.profiler._header import ProfileError, clear_for_recording
from inferpool.profiler._marking import LAYERS_VARIABLE


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="inferpool.ipool",
    show_default=True,
    metavar="FILE",
    help="Where to record. An earlier profile is replaced; further processes write FILE.PID.",
)
@click.option("--malloc", is_flag=True, help="Also pool every large malloc, in any program.")
@click.option("--layers", is_flag=True, help="Note each PyTorch layer and ONNX Runtime operator.")
@click.argument("arguments", metavar="-- COMMAND...", nargs=-1, required=True)
def command(output: Path, malloc: bool, layers: bool, arguments: tuple[str, ...]) -> None:
    """Record a command's memory, for `inferpool report`."""
    path = output.absolute()
    validate({"trace": str(path)})
    enable = ",".join(parse_enable(os.environ.get("INFERPOOL_ENABLE", "")) or ()) or "1"
    variables = {"INFERPOOL_TRACE": str(path), "INFERPOOL_ENABLE": enable}
    if layers:
        variables[LAYERS_VARIABLE] = "1"
    if malloc:
        variables |= malloc_variables(arguments[0])
    # A mistyped command must not cost the earlier profile. replace_process reports the error.
    if shutil.which(arguments[0]):
        try:
            clear_for_recording(path)
        except ProfileError as error:
            raise ConfigError(f"inferpool: {error}") from error
    replace_process(arguments, variables)
