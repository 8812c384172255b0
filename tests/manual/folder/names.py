"""What the manual's Python examples leave to the reader."""

import numpy as np

import inferpool

inputs = {"x": np.ones((3, 256), "float32")}
requests = [inputs, {"x": np.ones((40, 256), "float32")}]
text = request = "a sentence"
passages = [text, text]
number = 1
tokenize = use = list
model = too_large = len

__all__ = ["inferpool", "inputs", "model", "number", "passages", "request", "requests", "text"]
__all__ += ["tokenize", "too_large", "use"]
