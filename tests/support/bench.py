"""Helpers for the tests of `inferpool bench` and `inferpool compare`, and the microbenchmarks."""

import json

from support import run, run_cli

ONCE = ("--rounds", "1", "--idle", "0")


class _ReportedClock:
    """A timer for pytest-benchmark that shows times which were measured elsewhere, as in C."""

    _seconds = 0.0

    def read(self):
        return self._seconds

    def advance(self, seconds):
        self._seconds += seconds


CLOCK = _ReportedClock()


def run_json(command, *arguments, exit_code=0, **options):
    done = run_cli(command, "--json", *arguments, check=False, **options)
    assert done.returncode == exit_code, done.stdout + done.stderr
    return json.loads(done.stdout)


def entries_of(results, scenario=0):
    return {entry["name"]: entry for entry in results["scenarios"][scenario]["contenders"]}


def refusal(*arguments, **options):
    """What the command says when it turns its arguments down."""
    done = run_cli(*arguments, check=False, **options)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


OWN_MALLOC = """
void *__libc_malloc(unsigned long);
void *malloc(unsigned long size) { return __libc_malloc(size); }
"""


def build_library(path, source=OWN_MALLOC):
    run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source)


def save_model(path, text, weights=None, **options):
    """An ONNX file from the text form of a graph."""
    import onnx

    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>\n' + text)
    for name, array in (weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path, **options)
    return path
