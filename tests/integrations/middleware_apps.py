"""The applications that test_middleware.py serves."""

import queue
import threading

import fastapi
import flask
import numpy as np
from fastapi.responses import PlainTextResponse, StreamingResponse

import inferpool
from inferpool.integrations import asgi, wsgi

releases = queue.Queue()


def fill(mib):
    return str(np.ones(mib << 20, np.uint8).sum())


def refused_beside_another():
    is_holding, may_end = threading.Event(), threading.Event()

    def hold():
        with inferpool.request("holder"):
            kept = np.ones(24 << 20, np.uint8)
            is_holding.set()
            may_end.wait()
            del kept

    holder = threading.Thread(target=hold)
    holder.start()
    is_holding.wait()
    try:
        with inferpool.request("second"):
            return fill(24)
    finally:
        may_end.set()
        holder.join()


WORK = {
    "small": lambda: fill(1),
    "large": lambda: fill(64),
    "busy": refused_beside_another,
    "quoting": lambda: float("inferpool: refused the request 'x' (busy: no room)"),
    "wait": lambda: releases.get(timeout=90),
    "release": lambda: str(releases.put("released")),
}


def chunks(route, work):
    if route == "late":
        yield "first"
    yield WORK[work]()


def new_fastapi_app():
    app = fastapi.FastAPI(openapi_url=None)

    @app.get("/{route}/{work}")
    def serve(route: str, work: str):
        if route == "plain":
            return PlainTextResponse(WORK[work]())
        return StreamingResponse(chunks(route, work))

    return app


def new_flask_app():
    app = flask.Flask(__name__)

    @app.get("/<route>/<work>")
    def serve(route, work):
        return WORK[work]() if route == "plain" else chunks(route, work)

    return app


fastapi_added = new_fastapi_app()
# This kind of middleware ends a failed stream in good order before it raises.
fastapi_added.middleware("http")(lambda request, call_next: call_next(request))
fastapi_added.add_middleware(asgi.RefusalMiddleware)

fastapi_wrapped = asgi.RefusalMiddleware(new_fastapi_app())

flask_plain = new_flask_app()
flask_plain.wsgi_app = wsgi.RefusalMiddleware(flask_plain.wsgi_app)

flask_all = new_flask_app()
flask_all.register_error_handler(Exception, lambda error: (str(error), 500))
flask_all = wsgi.RefusalMiddleware(flask_all)
