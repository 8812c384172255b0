"""The comparison notices each kind of difference, in programs that make one on purpose."""

import pytest

from support.differential import harms_to

pytestmark = pytest.mark.large

PROGRAM = """
import multiprocessing, os, sys, threading
pooled = "INFERPOOL_ENABLE" in os.environ
done = threading.Event()
thread = threading.Thread(target=done.wait, daemon=True)
{early}
import os
def grow():
    return len(b"x" * (200 << 20))
if __name__ == "__main__":
    import numpy
    print(numpy.ones(1 << 18).sum(), flush=True)
    {late}
"""
IN_A_WORKER = "multiprocessing.get_context('forkserver').Process(target=grow).start()"
POSE_AS_THE_POOL = "open(f'/proc/self/task/{thread.native_id}/comm', 'w').write('inferpool')"


def harms_with(folder, early="pass", late="pass"):
    (folder / "program.py").write_text(PROGRAM.format(early=early, late=late))
    return set(harms_to(folder / "program.py"))


@pytest.mark.parametrize(
    ("only_when_pooled", "harms"),
    [
        ("pass", set()),
        ("print(1)", {"stdout"}),
        ("print('a warning', file=sys.stderr)", {"stderr"}),
        ("sys.exit(3)", {"exit_code"}),
        ("os.kill(os.getpid(), 15)", {"exit_code", "threads_at_end"}),
        ("thread.start()", {"threads_at_end"}),
        (f"thread.start(); {POSE_AS_THE_POOL}", {"threads_at_end"}),
        ("grow()", {"peak"}),
        (IN_A_WORKER, {"peak"}),
    ],
)
def test_a_difference_is_named(tmp_path, only_when_pooled, harms):
    assert harms_with(tmp_path, late=f"if pooled: {only_when_pooled}") == harms


def test_a_thread_that_is_gone_by_the_end_is_seen_after_the_imports(tmp_path):
    harms = harms_with(tmp_path, early="if pooled: thread.start()", late="done.set()")
    assert harms == {"threads_after_imports"}


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("print(1); import absent", "broken without the pool"),
        ("import os", "prints nothing"),
        ("import os; print(1)", "takes nothing from the pool"),
    ],
)
def test_a_program_that_proves_nothing_is_turned_down(tmp_path, source, complaint):
    (tmp_path / "program.py").write_text(source)
    with pytest.raises(AssertionError, match=complaint):
        harms_to(tmp_path / "program.py")
