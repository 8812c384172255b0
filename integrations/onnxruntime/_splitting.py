"""Finding the model that a session was made from, when one of its runs is to be split."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from inferpool.integrations.onnxruntime._records import SessionRecord
from inferpool.integrations.onnxruntime._run_options import may_have_adapters
from inferpool.integrations.splitting._batch import Batch, NotSplitError
from inferpool.integrations.splitting._setting import Setting

if TYPE_CHECKING:
    from inferpool.integrations.splitting._onnx import OnnxModel

# The coarsest timestamps that a file system has.
_TIMESTAMP_SECONDS = 2
_CHANGED = "its file has changed since the session was made"


def read_graph_if_fresh(record: SessionRecord, load_time: float) -> None:
    """A new file may be a temporary one, and a change to it might not show in its timestamps."""
    status = record.model_status
    if status and load_time - status.st_ctime < _TIMESTAMP_SECONDS:
        is_wanted = record.is_pooled and Setting.is_on
        record.graph = _read_graph(record) if is_wanted else "splitting was off when it was loaded"


def batch_of(
    session: Any, record: SessionRecord, outputs: Sequence[str], options: Any, feed: Any
) -> Batch:
    if record.may_have_custom_operators:
        raise NotSplitError("its session may have custom operators")
    if record.overrides_the_model:
        raise NotSplitError("its session's options override initializers or dimensions")
    if options is not None and may_have_adapters(options) and session.overridable_initializers:
        raise NotSplitError("an adapter may override its initializers")
    record.graph = record.graph or _read_graph(record)
    if isinstance(record.graph, str):
        raise NotSplitError(record.graph)
    batch: Batch = record.graph.batch_of(feed, outputs)
    return batch


def _read_graph(record: SessionRecord) -> OnnxModel | str:
    from inferpool.integrations.splitting._onnx import OnnxModel  # most programs never need it

    model = record.model
    try:
        if isinstance(model, bytes):
            return OnnxModel(io.BytesIO(model))
        if model is None or record.model_status is None:
            return "its session has not kept the model's path or bytes"
        if not (os.path.isfile(model) and _is_same(os.stat(model), record.model_status)):
            return _CHANGED
        with open(model, "rb") as file:
            graph = OnnxModel(file)
            return graph if _is_same(os.fstat(file.fileno()), record.model_status) else _CHANGED
    except OSError as error:
        return f"its file cannot be read: {error.strerror}"
    except NotSplitError as error:
        return str(error)


def _is_same(now: os.stat_result, then: os.stat_result) -> bool:
    fields = "st_dev", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns"
    return all(getattr(now, field) == getattr(then, field) for field in fields)
