import gc
import itertools
from pathlib import Path

import numpy as np
import pytest

import inferpool
from support import MIB, run
from support.tensorflow_forks import forked
from support.tensorflow_work import (
    REPEATABLE,
    WORKLOADS,
    as_bytes,
    held,
    keras_predict,
    noise,
    refuse_nth,
)

pytestmark = pytest.mark.large


def raises_at_limit(step):
    """Whether the step failed, which it may do only as a refusal."""
    import tensorflow as tf

    try:
        step()
    except tf.errors.ResourceExhaustedError as error:
        if not inferpool.is_limit_error(error):
            raise
        return True
    return False


def each_refusal(step, persist=False):
    """Refuse the step's first request, then its second, and so on. Yields whether it raised."""
    for nth in itertools.count(1):
        refusals = inferpool.stats().refusals
        refuse_nth(nth, persist)
        raised = raises_at_limit(step)
        refuse_nth(0)
        if inferpool.stats().refusals == refusals:
            return
        yield raised


def settled_bytes():
    gc.collect()
    return held()


def refuse_each_request(workload):
    inferpool.install("tensorflow")
    step = workload()
    expected = as_bytes(step())
    step()
    before = settled_bytes()
    assert any(list(each_refusal(step)))
    refuse_nth(1, persist=True)
    assert raises_at_limit(step)
    refuse_nth(0)
    results = as_bytes(step())
    if workload in REPEATABLE:
        assert results == expected
    else:
        assert all(np.isfinite(np.frombuffer(weights, "float32")).all() for weights in results)
    assert settled_bytes() == pytest.approx(before, abs=256)  # TensorFlow keeps some scalars
    inferpool.default_pool().check()


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.__name__)
def test_any_request_can_be_refused(forks, workload):
    forks.call(refuse_each_request, workload)


@forked
def test_keras_predicts_again_after_a_refusal():
    inferpool.install("tensorflow")
    step = keras_predict()
    expected = as_bytes(step())
    refuse_nth(1, persist=True)
    assert raises_at_limit(step)
    refuse_nth(0)
    assert as_bytes(step()) == expected


@forked
def test_a_refusal_while_a_graph_is_built_is_not_remembered():
    import tensorflow as tf

    inferpool.install("tensorflow")
    matrix, graphs = tf.constant(noise(64, 64)), []

    def build_and_run():
        graphs.append(tf.function(lambda x: x + tf.ones((64, 64)) * 2, autograph=False))
        graphs[-1](matrix)

    outcomes = []
    for raised in each_refusal(build_and_run, persist=True):
        outcomes.append(raised)
        np.testing.assert_array_equal(graphs[-1](matrix), noise(64, 64) + 2)
    assert any(outcomes)


@forked
def test_variables_survive_a_refused_xla_update():
    import tensorflow as tf

    inferpool.install("tensorflow")
    variable = tf.Variable(tf.ones((512, 512)))

    @tf.function(jit_compile=True, autograph=False)
    def update():
        variable.assign_add(tf.ones_like(variable))
        return variable @ variable

    update()
    before, outcomes = held(), []
    for raised in each_refusal(update):
        outcomes.append(raised)
        assert held() == before
        intruder = tf.fill((512, 512), -1.0)  # would take the variable's block, were it free
        assert (variable.numpy() == 2).all()
        del intruder
    assert outcomes
    assert all(outcomes)


@forked
def test_an_oversized_request_raises_and_the_next_works():
    import tensorflow as tf

    def dense(rows):
        return tf.nn.relu(tf.nn.bias_add(rows @ tf.ones((1, 4096)), tf.ones(4096)))

    inferpool.configure(limit="32MiB")
    inferpool.install("tensorflow")
    graphs = [tf.function(dense, jit_compile=jit, autograph=False) for jit in (False, True)]
    for form in (dense, *graphs):
        with pytest.raises(tf.errors.ResourceExhaustedError) as caught:
            form(tf.ones((4097, 1)))
        assert inferpool.is_limit_error(caught.value), caught.value
        assert (form(tf.ones((8, 1))).numpy() == 2).all()
    assert inferpool.stats().peak_resident_bytes <= 32 * MIB


@forked
def test_other_failures_are_no_limit_errors():
    import tensorflow as tf

    inferpool.install("tensorflow")
    outer_sum = tf.function(lambda x: x + tf.transpose(x), jit_compile=True, autograph=False)
    inferpool.configure(limit="64MiB")
    assert raises_at_limit(lambda: outer_sum(tf.ones((8192, 1))))
    inferpool.uninstall()
    for beyond_any_machine in (
        lambda: tf.fill((2**24, 2**24), 1.0),
        lambda: outer_sum(tf.ones((2**23, 1))),
    ):
        with pytest.raises(tf.errors.ResourceExhaustedError) as caught:
            beyond_any_machine()
        assert not inferpool.is_limit_error(caught.value)


@forked
def test_the_hook_and_constants_hold_at_a_tiny_limit():
    import tensorflow as tf

    inferpool.configure(limit=1)
    inferpool.install("tensorflow")
    constant = tf.constant([1.0] * 1000)
    assert held() >= 4000
    assert inferpool.stats().overdrawn_bytes > 0
    assert raises_at_limit(lambda: constant + constant)
    inferpool.configure(limit="64MiB")
    assert ((constant + constant).numpy() == 2).all()


def run_a_careless_op(library):
    import tensorflow as tf

    source = Path(__file__).with_name("careless_op.cpp")
    flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
    run(["c++", "-shared", "-fPIC", "-w", "-DNDEBUG", source, *flags, "-o", library])
    inferpool.configure(limit=1)
    inferpool.install("tensorflow")
    sevens = tf.load_op_library(str(library)).sevens()
    assert held() >= 4096
    assert (sevens.numpy() == 7).all()


def test_a_custom_op_overdraws(servers, tmp_path):
    servers("0").call(run_a_careless_op, tmp_path / "careless_op.so")
