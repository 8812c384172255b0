"""Helpers that tests share."""

from pathlib import Path

from support.children import run, run_cli, run_python

__all__ = ["GIB", "KIB", "MIB", "PROJECT", "run", "run_cli", "run_python"]

PROJECT = Path(__file__).parents[2]
KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
