"""Helpers that tests share."""

from support.children import run, run_cli, run_python

__all__ = ["GIB", "KIB", "MIB", "run", "run_cli", "run_python"]

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
