"""A process that ends of its own accord is told from a killed one, and ends as it would have."""

import signal

import pytest

from inferpool.profiler._reader import read_profile
from support.hooked import ARRAY_OFFSET
from support.profiles import record

TERMINATED = -signal.SIGTERM


@pytest.mark.parametrize(
    ("last_words", "code", "ending"),
    [
        ("signal.raise_signal(signal.SIGTERM)", TERMINATED, "terminated"),
        ("os.kill(os.getpid(), 15)", TERMINATED, "terminated"),
        ("os._exit(status=3)", 3, "complete"),
        ("raise KeyboardInterrupt", -signal.SIGINT, "complete"),
        (
            "signal.signal(15, lambda *_: os.kill(os.getpid(), 9)); signal.raise_signal(15)",
            -9,
            None,
        ),
        (
            "signal.pthread_sigmask(0, [15]); signal.raise_signal(15); signal.raise_signal(9)",
            -9,
            None,
        ),
    ],
    ids=["raise", "kill", "_exit", "interrupt", "handled, then killed", "blocked, then killed"],
)
def test_endings(tmp_path, last_words, code, ending):
    done = record(tmp_path, "import signal; np.ones(MIB)\n" + last_words, check=False)
    profile = read_profile(tmp_path / "run.ipool")
    assert (done.returncode, profile.ending) == (code, ending or "unfinished")
    assert (profile.exit_time is None) == (ending is None)
    assert profile.blocks.size[-1] == (8 << 20) + ARRAY_OFFSET


def test_the_program_finds_its_signals_and_calls_as_they_were(tmp_path):
    source = """
        import pickle, signal
        caught = int(open("/proc/self/status").read().split("SigCgt:")[1].split()[0], 16)
        print(caught >> 14 & 1, signal.getsignal(15), signal.raise_signal.__name__)
        print(pickle.loads(pickle.dumps(os._exit)) is os._exit)
        class Holder:
            kill = os.kill
        Holder().kill(os.getpid(), 0)
        for call, *arguments in (os._exit, "x"), (os.kill, 1 << 70, 0), (signal.raise_signal, 999):
            try:
                call(*arguments)
            except Exception as error:
                print(repr(error))
    """
    plain = record(tmp_path, source, env={"INFERPOOL_TRACE": "", "INFERPOOL_ENABLE": ""})
    assert record(tmp_path, source).stdout == plain.stdout
    assert plain.stdout.count("Error") == 3
