"""healthy: eight equal threads at once, in a program with no marks."""

import threading

from kit import frame


def serve(together):
    picture = frame(1, 1600)
    together.wait()
    picture.sum()


for count in [1] * 150 + [8] + [1] * 50:
    together = threading.Barrier(count)
    clients = [threading.Thread(target=serve, args=[together]) for _ in range(count)]
    for client in clients:
        client.start()
    for client in clients:
        client.join()
