"""An embedding service whose workers share one memory budget, and answer 413 or 503 beyond it.

pip install fastapi uvicorn huggingface-hub onnxruntime prometheus-client "tokenizers<1"
export ORT_DISABLE_TELEMETRY=1 PROMETHEUS_MULTIPROC_DIR=$(mktemp -d)
inferpool run --memory 1536MiB -- uvicorn --workers 4 embedding_service:app
curl -d '["a sentence"]' 127.0.0.1:8000/embed
curl 127.0.0.1:8000/metrics
"""

import asyncio
from typing import Annotated

from embedding_model import embed, tokenize
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from pydantic import Field, TypeAdapter, ValidationError
from tokenizers import Encoding

import inferpool
from inferpool.integrations.asgi import RefusalMiddleware
from inferpool.integrations.prometheus import Collector

# Bodies and tokens lie outside the pool, so they need bounds of their own.
MOST_BODY_BYTES = 256 << 10
MOST_TEXTS = 128
TEXTS = TypeAdapter(Annotated[list[str], Field(min_length=1, max_length=MOST_TEXTS)])

app = FastAPI(openapi_url=None)
app.add_middleware(RefusalMiddleware)
registry = CollectorRegistry()
registry.register(Collector())


def size_of(rows: list[Encoding]) -> int:
    """Roughly in proportion to memory: attention grows with the square of the length."""
    length = len(rows[0])
    return len(rows) * length * (length + 128)


@inferpool.request("embed", size=size_of, rerun=True)
async def embed_when_it_fits(rows: list[Encoding]) -> list[list[float]]:
    return await asyncio.to_thread(embed, rows)


async def read_texts(request: Request) -> list[str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BODY_BYTES:
            raise HTTPException(413, f"send at most {MOST_BODY_BYTES} bytes")
    try:
        texts: list[str] = TEXTS.validate_json(body)
    except ValidationError as error:
        wanted = f"send a JSON list of 1 to {MOST_TEXTS} strings"
        raise HTTPException(400, f"{wanted}: {error.errors()[0]['msg']}") from None
    return texts


@app.post("/embed")
async def post_embed(request: Request) -> Response:
    rows = await asyncio.to_thread(tokenize, await read_texts(request))
    return JSONResponse(await embed_when_it_fits(rows))


@app.get("/metrics")
def get_metrics() -> Response:
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
