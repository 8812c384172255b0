"""Scenarios on Keras with TensorFlow behind it."""

from __future__ import annotations

import os

from inferpool.bench._suite.scenario import Scenario, Setup, Workload
from inferpool.bench._suite.scenarios.inputs import floats


def _resnet(setup: Setup) -> Workload:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import keras
    import tensorflow

    keras.utils.set_random_seed(0)
    model = keras.applications.ResNet50(weights=None, include_top=False, pooling="avg")
    # One trace serves every batch size, so that no request is timed compiling.
    predict = tensorflow.function(
        lambda images: model(images, training=False),
        input_signature=[tensorflow.TensorSpec((None, 224, 224, 3))],
    )
    predict.get_concrete_function()
    shapes = [(batch, 224, 224, 3) for batch in (8, 4, 16, 8, 1, 16, 8)]
    return Workload(shapes, (1, 224, 224, 3), floats, lambda images: predict(images).numpy())


SCENARIOS = (
    Scenario(
        "keras-resnet",
        "Keras on TensorFlow, ResNet-50 with seeded weights; batch 1-16 at 224x224",
        "tensorflow",
        _resnet,
        needs=("tensorflow", "keras"),
    ),
)
