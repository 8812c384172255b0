"""healthy: a KV cache in pages, all freed with the answer."""

import numpy as np

import inferpool


def answer():
    pages = []
    for _ in range(200):
        with inferpool.mark("token"):
            pages.append(np.ones((12, 32, 64), np.float32))
            pages[-1].sum(axis=0)


with inferpool.mark("answer"):
    answer()
