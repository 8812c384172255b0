"""healthy: the thumbnail is copied out."""

from kit import features, frame

corners = []
for number in range(80):
    picture = frame(number)
    corners.append(picture[:8, :8].copy())
    features(picture)
