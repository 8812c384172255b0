"""ONNX Runtime, MiniLM: three threads embed queries and batches of passages."""

from concurrent.futures import ThreadPoolExecutor

from _kit import minilm, tokens, traffic_is_over

model = minilm()
shapes = [(1, 12)] * 10 + [(24, 256), (1, 20), (16, 384)] + [(1, 16)] * 10 + [(48, 64)]
with ThreadPoolExecutor(3) as threads:
    list(threads.map(lambda shape: model.run(None, tokens(*shape))[0].mean(), shapes))
traffic_is_over()
