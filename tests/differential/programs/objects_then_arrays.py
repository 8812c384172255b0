"""Documents are parsed into arrays one by one, and each is dropped once it has been."""

import numpy as np

documents = [bytes([number % 256]) * 100_000 for number in range(3000)]
for index, document in enumerate(documents):
    documents[index] = np.frombuffer(document, np.uint8) + 1
print(sum(int(array[0]) for array in documents))
