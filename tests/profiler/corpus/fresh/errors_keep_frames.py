"""tensor_leak: one request in seven fails, and its stored exception holds its arrays."""

import random

import numpy as np
from kit import features

import inferpool

failures, chance = [], random.Random(5)


def handle(number):
    picture = np.full((700, 700), number, np.float32)  # blamed
    if chance.random() < 1 / 7:
        raise ValueError("no face found")
    return features(picture).sum()


for number in range(300):
    try:
        with inferpool.mark("detect"):
            handle(number)
    except ValueError as error:
        failures.append(error)
