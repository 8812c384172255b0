"""Keras on TensorFlow fits a small network from a tf.data pipeline, and predicts."""

from zlib import crc32

import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(11)
tf.config.experimental.enable_op_determinism()
images = np.random.default_rng(11).random((256, 64, 64, 3), np.float32)
batches = tf.data.Dataset.from_tensor_slices((images, images.mean((1, 2)))).batch(64)
layers = keras.layers
model = keras.Sequential([layers.Conv2D(32, 3), layers.GlobalMaxPooling2D(), layers.Dense(3)])
model.compile("sgd", "mse")
print(model.fit(batches, shuffle=False, verbose=0).history)
print(crc32(model.predict(images, verbose=0)))
