"""tensor_leak: a thumbnail is a view, and pins its picture."""

import numpy as np
from kit import features


def main():
    corners = []
    for number in range(80):
        picture = np.full((512, 512), number, np.float32)  # blamed
        corners.append(picture[:8, :8])
        features(picture)


main()
