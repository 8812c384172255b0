"""outside_growth: embeddings too small for the pool are indexed for ever."""

from kit import features, frame

index = {}
for number in range(150):
    for row, vector in enumerate(features(frame(number))[:200]):
        index[number, row] = vector.copy()
