"""Running functions in fresh TensorFlow processes, for the price of one import.

A hook lasts as long as its process and must precede the first op. So a server imports TensorFlow,
runs nothing, and forks once for each function.
"""

import contextlib
import faulthandler
import os
import pickle
import runpy
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

TIMEOUT_SECONDS = 500


class Forks:
    def __init__(self, **env):
        self._server = subprocess.Popen(
            [sys.executable, "-m", __name__],
            env=os.environ | {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "2"} | env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def close(self):
        self._server.communicate()

    def call(self, function, *arguments):
        """The result of a module-level function. Fails if it raises, crashes or frees wrongly."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            request = (function.__code__.co_filename, function.__name__, arguments, folder)
            pickle.dump(request, self._server.stdin)
            self._server.stdin.flush()
            exit_code = int(self._server.stdout.readline())
            log = (folder / "log").read_text(errors="replace")
            assert exit_code == 0, f"exit {exit_code}\n{log[-5000:]}"
            complaints = [line for line in log.splitlines() if line.startswith("inferpool:")]
            assert not complaints
            return pickle.loads((folder / "result").read_bytes())


def forked(test):
    """Run the body of a test in a fork from the `forks` fixture."""

    def run(forks):
        forks.call(test)

    run.__name__, run.body = test.__name__, test
    return run


def _run_and_exit(path, name, arguments, folder):
    exit_code = 1
    try:
        log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT)
        os.dup2(log, 1)
        os.dup2(log, 2)
        faulthandler.enable()
        signal.alarm(TIMEOUT_SECONDS)
        function = runpy.run_path(path)[name]
        result = getattr(function, "body", function)(*arguments)
        (folder / "result").write_bytes(pickle.dumps(result))
        exit_code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(exit_code)


def _serve():
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    import keras  # noqa: F401
    import pytest  # noqa: F401
    import tensorflow  # noqa: F401

    with contextlib.suppress(EOFError):
        while True:
            request = pickle.load(sys.stdin.buffer)
            child = os.fork()
            if child == 0:
                _run_and_exit(*request)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=replies, flush=True)


if __name__ == "__main__":
    _serve()
