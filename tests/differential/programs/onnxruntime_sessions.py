"""One session after another serves batches of different sizes, from two threads."""

from concurrent.futures import ThreadPoolExecutor
from zlib import crc32

import numpy as np
import onnx
import onnxruntime

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
attend (float[rows, 256] x) => (float[rows, 256] y) {
    keys = MatMul(x, weights)
    turned = Transpose(keys)
    scores = MatMul(x, turned)
    shares = Softmax(scores)
    y = MatMul(shares, x)
}
"""

random = np.random.default_rng(10)
for _ in range(3):
    model = onnx.parser.parse_model(GRAPH)
    weights = random.standard_normal((256, 256), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    requests = [{"x": random.random((rows, 256), np.float32)} for rows in (10, 2500, 300, 1200)]
    with ThreadPoolExecutor(2) as threads:
        print([crc32(y) for (y,) in threads.map(session.run, [None] * 4, requests)])
