import numpy as np

import inferpool
from inferpool.integrations import onednn

weights = np.ones((256, 128), "float32")
out = inferpool.Pool().empty(0, "float32", capacity="1MiB")  # allocated once
for batch in (1, 64, 7, 2048):
    onednn.matmul(np.ones((batch, 256), "float32"), weights, activation="gelu", out=out)
    print(out.numpy().shape, hex(out.address))  # a new shape each time, at the same address
