"""ONNX Runtime, MiniLM: six tenants in one process, each with a session of its own."""

from _kit import minilm, tokens, traffic_is_over

sessions = [minilm() for _ in range(6)]
for length in range(8, 72, 8):
    for session in sessions:
        session.run(None, tokens(2, length))
traffic_is_over()
