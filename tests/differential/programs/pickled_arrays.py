"""Arrays are pickled in band and out of band, copied and archived."""

import copy
import pickle
from zlib import crc32

import numpy as np

state = {"weights": np.arange(8_000_000.0), "names": np.array(["a", None, 3] * 20_000, object)}
for protocol in (4, 5):
    loaded = pickle.loads(pickle.dumps(state, protocol))
    print(crc32(loaded["weights"]), loaded["weights"].flags.writeable, loaded["names"][-3:])

buffers = []
header = pickle.dumps(copy.deepcopy(state), 5, buffer_callback=buffers.append)
print(crc32(pickle.loads(header, buffers=buffers)["weights"]))

np.savez("state.npz", weights=state["weights"])
with np.load("state.npz") as archive:
    print(crc32(archive["weights"]))
