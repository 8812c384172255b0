"""Small TensorFlow and Keras workloads. Calling one sets it up and returns its step."""

import numpy as np

import inferpool
from inferpool._ffi import lib
from support.hooked import held_by


def held():
    return held_by("tensorflow")


def refuse_nth(nth, persist=False):
    lib.inferpool_private_refuse_nth(inferpool.default_pool()._handle, nth, persist)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, dtype="float32")


def as_bytes(results):
    import keras

    return [keras.ops.convert_to_numpy(result).tobytes() for result in results]


def conversions():
    import tensorflow as tf

    array = noise(300, 300)

    def step():
        variable = tf.Variable(array)
        variable.assign_add(array)
        parsed = tf.io.parse_tensor(tf.io.serialize_tensor(array), tf.float32)
        lengths = tf.strings.length(tf.constant(["a", "bc"]))
        return [tf.constant(array), tf.constant([[1.0, 2.0]] * 9), variable, parsed, lengths]

    return step


def _ops(matrix, batch, images, kernel):
    import tensorflow as tf

    return [
        tf.nn.relu(tf.nn.bias_add(matrix @ matrix, matrix[0])),
        batch @ batch,
        tf.einsum("bij,bkj->bik", batch, batch),
        tf.nn.softmax(matrix),
        tf.transpose(batch, [2, 0, 1]),
        tf.concat([matrix, matrix], 1),
        tf.reduce_sum(batch, 1),
        tf.nn.max_pool2d(tf.nn.conv2d(images, kernel, 1, "SAME"), 2, 2, "VALID"),
        tf.nn.depthwise_conv2d(images, kernel, [1, 1, 1, 1], "SAME"),
        tf.image.resize(images, [20, 20]),
    ]


def _operands():
    import tensorflow as tf

    shapes = [(128, 128), (4, 64, 64), (2, 16, 16, 8), (3, 3, 8, 8)]
    return [tf.constant(noise(*shape)) for shape in shapes]


def eager_ops():
    operands = _operands()
    return lambda: _ops(*operands)


def graph_ops():
    import tensorflow as tf

    operands, graph = _operands(), tf.function(_ops, autograph=False)
    return lambda: graph(*operands)


def xla_update_slice():
    import tensorflow as tf
    from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

    update = tf.function(dynamic_update_slice, jit_compile=True, autograph=False)
    operands = [tf.constant(noise(512, 512)), tf.ones((8, 8)), tf.constant([510, 3])]
    return lambda: [update(*operands)]


def dataset():
    import tensorflow as tf

    rows = tf.data.Dataset.from_tensor_slices(noise(2, 32)).map(tf.square).batch(2).prefetch(1)
    return lambda: list(rows)


def _classifier():
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [
            keras.Input((12, 12, 3)),
            layers.Conv2D(8, 3, activation="relu"),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dense(64, activation="relu"),
            layers.Dense(4, activation="softmax"),
        ]
    )


def keras_predict():
    model, images = _classifier(), noise(4, 12, 12, 3)
    return lambda: [model.predict(images, verbose=0)]


def keras_predict_on_batch():
    model, images = _classifier(), noise(4, 12, 12, 3)
    return lambda: [model.predict_on_batch(images)]


def keras_adam_step(jit_compile=False):
    model, images = _classifier(), noise(4, 12, 12, 3)
    model.compile("adam", "sparse_categorical_crossentropy", jit_compile=jit_compile)

    def step():
        model.train_on_batch(images, np.arange(4))
        return model.get_weights()

    return step


def keras_xla_adam_step():
    return keras_adam_step(jit_compile=True)


REPEATABLE = [conversions, eager_ops, graph_ops, xla_update_slice, dataset, keras_predict_on_batch]
WORKLOADS = [*REPEATABLE, keras_adam_step, keras_xla_adam_step]
