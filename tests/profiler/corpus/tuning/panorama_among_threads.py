"""oversized_request: one huge picture, while other clients are served."""

import time
from concurrent.futures import ThreadPoolExecutor

from kit import features, frame

import inferpool


def serve(number):
    with inferpool.mark("resize"):
        picture = frame(number, 3000 if number == 150 else 600)
        time.sleep(0.003)
        features(picture)


with ThreadPoolExecutor(6) as clients:
    list(clients.map(serve, range(250)))
