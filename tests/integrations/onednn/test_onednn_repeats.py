"""A product that is run again skips Python's checks, and must be judged and computed alike."""

import ml_dtypes
import numpy as np
import pytest

import inferpool
from inferpool.integrations import onednn
from support import run_python

POOL = inferpool.Pool()
RANDOM = np.random.default_rng(0)


@pytest.fixture
def checked(monkeypatch):
    """Grows with each call that went the long way."""
    calls, run = [], onednn._run
    monkeypatch.setattr(onednn, "_run", lambda *a, **k: calls.append(1) or run(*a, **k))
    return calls


def values(*shape, dtype="float32"):
    return RANDOM.integers(-5, 6, shape).astype(dtype)


def pooled(array):
    tensor = POOL.empty(array.shape, array.dtype)
    tensor.numpy()[...] = array
    return tensor


def room(dtype="float32", capacity=4096):
    return POOL.empty(0, dtype, capacity=capacity)


@pytest.mark.parametrize("dtype", ["float32", ml_dtypes.bfloat16, "int8"])
@pytest.mark.parametrize("wrap", [np.asarray, np.asfortranarray, pooled])
def test_other_arrays_of_the_same_form_are_not_checked_again(checked, dtype, wrap):
    for _ in range(4):
        a, b, bias = values(3, 7, dtype=dtype), values(7, 5, dtype=dtype), values(5)
        out = onednn.matmul(wrap(a), wrap(b), wrap(bias), "relu", room())
        expected = np.maximum(a.astype(float) @ b.astype(float) + bias, 0)
        np.testing.assert_array_equal(out, expected)
    assert len(checked) <= 1


def test_each_difference_between_calls_counts():
    a, b = values(4, 4, dtype="int8"), values(4, 4, dtype="int8")
    wide = values(4, 8, dtype="int8")
    variants = [
        *({"a": each} for each in (a, a.T, a[::-1], a[:2], a.view("uint8"), a[None])),
        *({"a": each} for each in (wide[:, ::2], wide[:, :4], np.broadcast_to(a[0], (4, 4)))),
        *({"a_scale": each} for each in (0.5, 2, 2.0, np.float32(3), np.array(4.0, "float32"))),
        *({"b_scale": np.full(4, n, dtype)} for n in (1, 2) for dtype in ("float32", "float64")),
        *({name: n} for name in ("a_zero_point", "b_zero_point") for n in (1, 2)),
        *({"activation": each} for each in ("relu", "gelu")),
        *({"bias": each} for each in (values(4), values(8)[::2])),
    ]
    out = room()
    for variant in variants * 3:
        arguments = {"a": a, "b": b} | variant
        expected = onednn.matmul(**arguments).numpy()
        np.testing.assert_array_equal(onednn.matmul(**arguments, out=out), expected, strict=True)


def test_scales_that_change_in_place_are_read_again():
    a, scales, out = np.ones((2, 2), "int8"), np.ones(2, "float32"), room()
    for one in (np.ones(1, "float32"), scales, scales.astype(float)):
        for value in (1, 2, 3):
            one[:] = value
            assert onednn.matmul(a, a, out=out, b_scale=one).numpy()[0, 0] == 2 * value


def test_a_known_call_with_a_wrong_argument_is_refused():
    a, b, out = pooled(values(8, 8)), values(8, 8), POOL.empty((8, 8), "float32")
    released = pooled(b)
    released.release()
    for error, arguments in [
        (inferpool.CapacityError, (a, b, None, None, room(capacity=64))),
        (ValueError, (a, b, None, None, a)),
        (ValueError, (a, out.numpy(), None, None, out)),
        (ValueError, (released, b, None, None, out)),
        (ValueError, (a, b, None, None, released)),
        (TypeError, (a, b, None, None, room("int8"))),
        (TypeError, (a, b, None, None, np.empty((8, 8), "float32"))),
        (TypeError, (a, b.view("int32"), None, None, out)),
        (TypeError, (a, b.view(">f4"), None, None, out)),
    ]:
        onednn.matmul(a, b, out=out)
        with pytest.raises(error):
            onednn.matmul(*arguments)


def test_a_refused_scratchpad_raises_and_nothing_stays_pinned(checked):
    small, a = inferpool.Pool(limit="128KiB"), pooled(values(16, 4096, dtype="uint8"))
    b = np.ones((4096, 16), "uint8")  # which are widened to float32 on any CPU
    onednn.matmul(a, b, out=room())
    out = small.empty(0, "float32", capacity=4096)
    with pytest.raises(inferpool.PoolLimitError):
        onednn.matmul(a, b, out=out)
    assert (len(checked), out.shape) == (1, (0,))
    for tensor in (a, out):
        tensor.resize(tensor.capacity + 1)


@pytest.mark.large
def test_pytorchs_tensors_and_its_thread_count():
    run_python("""
        import pytest, torch
        import inferpool
        from inferpool.integrations import onednn

        calls, run = [], onednn._run
        onednn._run = lambda *a, **k: calls.append(1) or run(*a, **k)
        out = inferpool.Pool().empty(0, "float32", capacity="1MiB")

        def check(a, b):
            assert torch.equal(torch.from_dlpack(onednn.matmul(a, b, out=out)), a @ b)

        def values():
            return torch.randint(-5, 5, (65, 64)).float()[1:]

        for threads in (1, 2):
            torch.set_num_threads(threads)
            for _ in range(3):
                check(values(), torch.nn.Parameter(values().T))
            assert len(calls) == threads
        for _ in range(2):
            check(values().T, values())
            check(values(), values())
        for unreadable in (values().to("meta"), values().to_sparse(), values().int()):
            with pytest.raises((BufferError, TypeError)):
                onednn.matmul(unreadable, values(), out=out)
        try:
            check(torch._neg_view(values()), values())
        except BufferError:
            pass
    """)
