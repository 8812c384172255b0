"""is_limit_error sees through a wrapper, but not through an accident in a handler."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import pytest

import inferpool
from inferpool import is_limit_error
from support import MIB, run_python


def refuse():
    inferpool.Pool(limit="1MiB").empty(2 * MIB, "uint8")


def error_of(action, *arguments):
    try:
        action(*arguments)
    except BaseException as error:
        return error
    pytest.fail("nothing was raised")


def while_handling(action):
    try:
        refuse()
    except MemoryError:
        action()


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


def validate():
    raise ValueError("a fallback's own complaint")


def accident():
    try:
        refuse()
    except MemoryError:
        {}["missing"]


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


def test_an_error_that_only_happens_meanwhile_is_not():
    errors = [*map(error_of, (accident, other_cause, interrupted))]
    errors.append(error_of(while_handling, validate))
    while_handling(lambda: errors.append(error_of(validate)))
    assert all(is_limit_error(error.__context__) for error in errors)
    assert not any(map(is_limit_error, errors))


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
    assert not is_limit_error(ExceptionGroup("tasks", [error_of(accident)]))


def test_across_a_process_pool():
    call = f"__import__('runpy').run_path({__file__!r})[name]()"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as workers:
        for name, verdict in [("refuse", True), ("implicit", True), ("accident", False)]:
            error = workers.submit(eval, call, {"name": name}).exception()
            assert "inferpool: refused" in str(error.__cause__)
            assert is_limit_error(error) == verdict, name


@pytest.mark.large
def test_the_wrappers_of_real_libraries():
    source = """
        import inferpool, keras, numpy, pytest
        from sklearn.linear_model import Ridge
        from sklearn.model_selection import cross_val_score
        from transformers import BatchEncoding

        class Greedy(keras.layers.Layer):
            def call(self, x):
                return numpy.ones(2**24)

        class GreedyRidge(Ridge):
            def fit(self, x, y):
                numpy.ones(2**24)

        inferpool.configure(limit="16MiB")
        for action in (
            lambda: BatchEncoding({"input_ids": [[0] * 2**11] * 2**11}, tensor_type="np"),
            lambda: BatchEncoding({"input_ids": [[0] * 2**11] * 2**11}, tensor_type="pt"),
            lambda: Greedy()(numpy.ones(1)),
            lambda: cross_val_score(GreedyRidge(), numpy.eye(10), numpy.ones(10)),
        ):
            with pytest.raises((ValueError, RuntimeError)) as wrapped:
                action()
            assert inferpool.is_limit_error(wrapped.value), wrapped.value
    """
    run_python(source, env={"INFERPOOL_ENABLE": "1", "KERAS_BACKEND": "torch"})
