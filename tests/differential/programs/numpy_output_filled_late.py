"""An output is made early, and filled only after a larger temporary has gone."""

import numpy as np

spectrogram = np.empty((60_000, 400), "float32")
frames = np.ones((60_000, 400))
energy = frames.sum(axis=1, keepdims=True)
del frames
spectrogram[:] = energy
print(spectrogram.mean())
