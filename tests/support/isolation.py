"""Calling a test file's function in a process of its own, since a hook lasts as long as that."""

import functools
import multiprocessing
import os
import pickle
import runpy
import signal
import sys
import tempfile
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from subprocess import PIPE

from support.children import run_python, started

TIMEOUT_SECONDS = 500


def fresh_interpreter(folder):
    source = "import sys, support.isolation; support.isolation.answer(sys.argv[1])"
    done = run_python(source, folder, check=False, timeout=TIMEOUT_SECONDS)
    return done.returncode, done.stdout + done.stderr


class ForkServer:
    """Imports slow modules once, runs nothing, and forks for each call."""

    def __init__(self, *modules, env=None):
        command = [sys.executable, "-X", "faulthandler", "-m", __name__, "pytest", *modules]
        self._stack = ExitStack()
        self._server = self._stack.enter_context(
            started(command, env=env, stdin=PIPE, stdout=PIPE, text=True)
        )

    def fork(self, folder):
        print(folder, file=self._server.stdin, flush=True)
        exit_code = int(self._server.stdout.readline())
        return exit_code, (folder / "output").read_text(errors="replace")

    def close(self):
        self._stack.close()


def call_in(start, function, arguments=(), keywords=None, afterwards=None):
    """The result of a module-level function, and what it printed. Fails if it raises or crashes.

    `start` is `fresh_interpreter` or a server's `fork`. The child calls `afterwards` last.
    """
    request = (function.__code__.co_filename, function.__name__, arguments, keywords, afterwards)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "request").write_bytes(pickle.dumps(request))
        exit_code, output = start(folder)
        assert exit_code == 0, f"exit {exit_code}\n{output[-10_000:]}"
        return pickle.loads((folder / "result").read_bytes()), output


def isolated(test, start, *, afterwards=None, silent=False):
    """`test` with its body in a child, to which its parameters and fixtures are pickled."""

    @functools.wraps(test)
    def launch(**keywords):
        _, output = call_in(start, test, keywords=keywords, afterwards=afterwards)
        print(output, end="")
        assert not (silent and output)

    launch.body = test
    return launch


def answer(folder):
    path, name, arguments, keywords, afterwards = pickle.loads(Path(folder, "request").read_bytes())
    function = runpy.run_path(path)[name]
    result = getattr(function, "body", function)(*arguments, **keywords or {})
    if afterwards:
        afterwards()
    Path(folder, "result").write_bytes(pickle.dumps(result))


def _answer_in_fork(folder):
    output = os.open(Path(folder, "output"), os.O_WRONLY | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    signal.alarm(TIMEOUT_SECONDS)
    answer(folder)


def _serve(modules):
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for module in modules:
        import_module(module)
    for line in sys.stdin:
        child = multiprocessing.get_context("fork").Process(
            target=_answer_in_fork, args=[line.rstrip("\n")]
        )
        child.start()
        child.join()
        print(child.exitcode, file=replies, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1:])
