"""outside_growth: uvicorn serves an app that remembers each body; SIGTERM ends it."""

import os
import signal
import socket
import threading
from http.client import HTTPConnection

import numpy as np
import uvicorn
from kit import features

bodies = []


async def app(scope, receive, send):
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message["body"], message["more_body"]
    bodies.append(body)
    features(np.frombuffer(body, np.uint8))
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


def call(port):
    connection = HTTPConnection("127.0.0.1", port)
    for _ in range(200):
        connection.request("POST", "/", b"x" * 400_000)
        connection.getresponse().read()
    os.kill(os.getpid(), signal.SIGTERM)


listener = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=call, args=[listener.getsockname()[1]]).start()
uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="error")).run([listener])
