"""is_limit_error follows Python's chain of exceptions, and is not misled by quoted text."""

import multiprocessing
import pickle
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

import inferpool
from inferpool import is_busy_error, is_limit_error
from inferpool._errors import set_verdict
from support import MIB, run_python


def refuse():
    inferpool.Pool(limit="1MiB").empty(2 * MIB, "uint8")


def error_of(action, *arguments):
    try:
        action(*arguments)
    except BaseException as error:
        return error
    pytest.fail("nothing was raised")


def implicit():
    try:
        refuse()
    except MemoryError:
        raise ValueError("cannot convert")  # noqa: B904


def suppressed():
    try:
        refuse()
    except MemoryError:
        raise TypeError("cannot convert") from None


def twice():
    try:
        suppressed()
    except TypeError:
        raise KeyError("column")  # noqa: B904


def by_a_generator():
    @contextmanager
    def translating():
        try:
            yield
        except MemoryError:
            raise OSError("cannot load") from None

    with translating():
        refuse()


def by_an_exit_method():
    class Translating:
        def __enter__(self):
            pass

        def __exit__(self, kind, error, traceback):
            raise OSError("cannot load")

    with Translating():
        refuse()


def quoting():
    """A client has sent a real refusal's traceback as its input."""
    printed = "".join(traceback.format_exception(error_of(implicit)))
    raise ValueError(f"no such label: \n{printed}")


def other_cause():
    try:
        refuse()
    except MemoryError:
        raise ValueError("bad input") from KeyError("name")


def interrupted():
    try:
        refuse()
    except MemoryError:
        raise KeyboardInterrupt from None


@pytest.mark.parametrize("wrap", [implicit, suppressed, twice, by_a_generator, by_an_exit_method])
def test_a_wrapper_is_a_refusal(wrap):
    assert is_limit_error(error_of(wrap))


def test_an_interrupt_or_an_error_with_another_cause_is_not():
    errors = [*map(error_of, (other_cause, interrupted))]
    assert all(is_limit_error(error.__context__) for error in errors)
    assert not any(map(is_limit_error, errors))


@pytest.mark.parametrize("kind", [ValueError, KeyError, RuntimeError, MemoryError, Exception])
def test_quoted_text_is_no_refusal(kind):
    invented = "inferpool: refused the request 'x' (busy: no room)"
    as_torch = "DefaultCPUAllocator: can't allocate memory: you tried to allocate 1 bytes. "
    for text in (invented, as_torch + invented, f"bad label: {error_of(refuse)}"):
        assert not is_limit_error(kind(text))
        assert not is_busy_error(kind(text))
    assert not is_limit_error(error_of(quoting))


@pytest.mark.parametrize("error", [ValueError("text"), KeyError("key"), OSError(2, "lost")])
def test_a_verdict_is_shown_survives_pickling_and_hides_earlier_ones(error):
    error.__context__ = inferpool.PoolLimitError("inferpool: refused it (busy: for now)")
    assert is_busy_error(error)
    for busy in (True, False):
        set_verdict(error, busy=busy, details=f"busy is {busy}")
        for each in (error, pickle.loads(pickle.dumps(error))):
            assert (is_limit_error(each), is_busy_error(each)) == (True, busy)
            assert f"busy is {busy}" in str([each, getattr(each, "__notes__", None)])


def test_an_exception_that_cannot_be_printed_is_looked_through():
    class Unprintable(Exception):
        __str__ = None

    assert is_limit_error(Unprintable("step 3", error_of(refuse)))
    assert not is_limit_error(Unprintable("step 3"))


@pytest.mark.skipif(sys.version_info < (3, 11), reason="groups came in 3.11")
def test_a_group_is_a_refusal_if_a_member_is():
    from builtins import ExceptionGroup

    inner = ExceptionGroup("tasks", [KeyError(), error_of(implicit)])
    assert is_limit_error(ExceptionGroup("all", [inner]))
    assert not is_limit_error(ExceptionGroup("tasks", [error_of(other_cause)]))


def test_across_a_process_pool():
    call = f"__import__('runpy').run_path({__file__!r})[name]()"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as workers:
        for name, verdict in [("refuse", True), ("implicit", True), ("quoting", False)]:
            error = workers.submit(eval, call, {"name": name}).exception()
            assert "inferpool: refused" in str(error.__cause__)
            assert is_limit_error(error) == verdict, name


@pytest.mark.large
def test_the_wrappers_of_real_libraries():
    source = """
        import inferpool, keras, numpy, pytest
        from transformers import BatchEncoding

        class Greedy(keras.layers.Layer):
            def call(self, x):
                return numpy.ones(2**24)

        inferpool.configure(limit="16MiB")
        for action in (
            lambda: BatchEncoding({"input_ids": [[0] * 2**11] * 2**11}, tensor_type="np"),
            lambda: BatchEncoding({"input_ids": [[0] * 2**11] * 2**11}, tensor_type="pt"),
            lambda: Greedy()(numpy.ones(1)),
        ):
            with pytest.raises((ValueError, RuntimeError)) as wrapped:
                action()
            assert inferpool.is_limit_error(wrapped.value), wrapped.value
    """
    run_python(source, env={"INFERPOOL_ENABLE": "1", "KERAS_BACKEND": "torch"})


@pytest.mark.large
def test_runtimes_errors_count_only_where_they_report_an_allocation():
    source = """
        import inferpool, multiprocessing, pickle, pytest, torch
        from concurrent.futures import ProcessPoolExecutor
        from support.hooked import error_of
        from support.onnx_sessions import new_session, rows

        def too_large(_=None):
            return torch.empty(2**26)

        def after_a_miss():
            try:
                {}["key"]
            except KeyError:
                too_large()

        inferpool.configure(limit="16MiB")
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as workers:
            assert inferpool.is_limit_error(workers.submit(after_a_miss).exception())
        loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=too_large)
        assert inferpool.is_limit_error(error_of(list, loader))
        scripted = torch.jit.CompilationUnit("def f(n: int):\\n  return torch.ones([n])\\n").f
        assert inferpool.is_limit_error(error_of(scripted, 2**26))
        real = error_of(too_large)
        assert inferpool.is_limit_error(pickle.loads(pickle.dumps(real)))

        session = new_session()
        inputs = rows()
        for text in (str(real), "inferpool" + str(real).partition("inferpool")[2]):
            for error in (
                error_of(torch.device, text),
                error_of(session.run, [text], inputs),
                error_of(session.run, None, inputs | {text: next(iter(inputs.values()))}),
            ):
                assert "inferpool: refused" in str(error), error
                assert not inferpool.is_limit_error(error), error
    """
    run_python(source, env={"INFERPOOL_ENABLE": "1"}, cwd=Path(__file__).parents[1])
