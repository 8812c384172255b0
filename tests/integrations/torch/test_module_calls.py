"""Under a limit, the outermost call of a module is a request."""

import asyncio
import collections
import copy
import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import inferpool
from support import MIB
from support.admission import Held, in_background, is_too_large, until_waiting
from support.hooked import error_of, in_new_process_with_torch

pytestmark = pytest.mark.large


def start(limit="100MiB"):
    import torch

    inferpool.install("torch")
    inferpool.configure(limit=limit)
    return torch


def module_of(torch, forward):
    return type("Model", (torch.nn.Module,), {"forward": lambda self, *a: forward(*a)})()


def network(torch):
    torch.manual_seed(0)

    class Block(torch.nn.Linear):
        def __call__(self, x):  # as transformers' layers have
            return super().__call__(x).relu()

    return torch.nn.Sequential(*(Block(8, 8) for _ in range(12)), torch.nn.Linear(8, 2))


@in_new_process_with_torch
def test_torch_is_changed_only_while_there_is_a_limit():
    import torch

    own = torch.nn.Module.__call__
    start(limit=None)
    assert torch.nn.Module.__call__ is own
    running = module_of(torch, lambda: inferpool.stats().requests_running)
    inferpool.configure(limit="100MiB")
    assert module_of(torch, running)() == 1
    inferpool.uninstall()
    assert torch.nn.Module.__call__ is own


@in_new_process_with_torch
def test_a_crowd_is_served_and_kept_refusals_hold_nothing():
    torch, calls = start(), []

    def forward(x):
        calls.append(len(x))
        first = torch.ones(30 * MIB, dtype=torch.uint8)
        return first[0] + torch.ones(len(x) * MIB, dtype=torch.uint8)[0]

    model, sizes = module_of(torch, forward), [30, 30, 200] * 8

    async def main():
        work = (asyncio.to_thread(model, torch.zeros(size)) for size in sizes)
        return await asyncio.gather(*work, return_exceptions=True)

    for size, result in zip(sizes, results := asyncio.run(main()), strict=True):
        assert result == 2 if size == 30 else is_too_large(result)
        assert size == 30 or (type(result) is RuntimeError and "can't allocate" in str(result))
    assert inferpool.stats().live_bytes < MIB
    assert calls.count(30) == 16
    del results


@in_new_process_with_torch
def test_an_argument_that_is_no_tensor_may_decide_the_need():
    torch = start()
    model = module_of(torch, lambda x, mib: torch.empty(mib * MIB, dtype=torch.uint8).shape)
    assert is_too_large(error_of(model, torch.ones(64), 200))
    model(torch.ones(64), 1)


@pytest.mark.parametrize("meeting", ["barrier", "events", "thread", "executor"])
@in_new_process_with_torch
def test_calls_that_depend_on_each_other(meeting):
    torch = start()
    barrier, events = threading.Barrier(2), [threading.Event(), threading.Event()]
    inner, helpers = torch.nn.Linear(2, 2), ThreadPoolExecutor(2)

    def forward(index):
        if meeting == "barrier":
            barrier.wait(20)
        elif meeting == "events":
            events[index].set()
            assert events[1 - index].wait(20)
        elif meeting == "thread":
            done = threading.Event()
            threading.Thread(target=lambda: (inner(torch.ones(2)), done.set())).start()
            assert done.wait(20)
        else:
            helpers.submit(inner, torch.ones(2)).result(20)
        return index

    with ThreadPoolExecutor(2) as callers:
        assert list(callers.map(module_of(torch, forward), range(2))) == [0, 1]


@pytest.mark.parametrize("compiler_first", [True, False])
@in_new_process_with_torch
def test_compiling_exporting_tracing_and_training(compiler_first):
    import torch

    def outcomes():
        torch._dynamo.reset()
        graphs, model, x = [], network(torch), torch.ones(4, 8)

        def backend(graph, _):
            graphs.append(len(graph.graph.nodes))
            return graph.forward

        def with_break(x):
            for layer in model:
                x = layer(x)
                torch._dynamo.graph_break()
            return x

        in_place = copy.deepcopy(model)
        in_place.compile(backend=backend)
        batch = ({0: torch.export.Dim("batch")},)
        exported = [
            torch.export.export(model, (x,), dynamic_shapes=batch, strict=strict).module()
            for strict in (False, True)
        ]
        variants = [
            torch.compile(model, backend=backend, fullgraph=True),
            torch.compile(with_break, backend=backend),
            in_place,
            torch.fx.symbolic_trace(model),
            torch.jit.trace(model, x),
            *exported,
        ]
        results = [
            variant(torch.ones(rows, 8)).tolist() for variant in variants for rows in (4, 4, 6)
        ]
        variants[0](x).sum().backward()
        return graphs, results, model[-1].weight.grad.tolist()

    if not compiler_first:
        start("1GiB")
    import torch._dynamo

    start("1GiB")
    limited = outcomes()
    inferpool.configure(limit=None)
    assert limited == outcomes()


@pytest.mark.parametrize("mib", [1, 70])
@in_new_process_with_torch
def test_a_long_first_call_fails_another_only_if_room_is_short(mib):
    torch, started, may_end = start(), threading.Event(), threading.Event()
    inferpool.configure(wait="400ms")
    torch.set_num_threads(1)

    def forward():
        held = torch.empty(mib * MIB, dtype=torch.uint8)
        started.set()
        while not may_end.is_set():
            held.fill_(1)

    long = in_background(module_of(torch, forward))
    started.wait()
    other = module_of(torch, lambda: torch.empty(40 * MIB, dtype=torch.uint8).shape)
    error = in_background(other).exception()
    may_end.set()
    long.result()
    assert error is None if mib == 1 else inferpool.is_busy_error(error)


@in_new_process_with_torch
def test_sizing_a_call_adds_nothing_to_a_graph_that_is_being_built():
    torch = start()
    graph = torch.fx.Graph()
    tracer = torch.fx.proxy.GraphAppendingTracer(graph)
    torch.nn.ReLU()(torch.fx.Proxy(graph.placeholder("x"), tracer))
    assert [node.name for node in graph.nodes] == ["x", "relu"]


@in_new_process_with_torch
def test_the_inputs_of_a_call_that_waits_do_not_make_another_too_large():
    torch = start()
    model = module_of(torch, lambda x: torch.empty(70 * MIB, dtype=torch.uint8).shape)
    model(torch.empty(5 * MIB))
    other = Held("other", 55)
    calls = [in_background(model, torch.empty(5 * MIB)) for _ in range(2)]
    until_waiting(2)
    other.end()
    errors = [call.exception() for call in calls]
    assert any(errors)
    assert not any(error and is_too_large(error) for error in errors)


@dataclasses.dataclass
class Batch:
    ids: object


@in_new_process_with_torch
def test_tensors_are_found_in_any_container_and_models_built_alike_share_needs():
    torch = start()
    from inferpool._admission import estimate
    from inferpool.integrations.torch._requests import kind_of

    with torch.inference_mode():
        torch.nn.Linear(8, 1 << 16)(torch.ones(40, 8))
        kind, x = kind_of(torch.nn.Linear(8, 1 << 16), "Linear"), torch.ones(20, 8)
        assert estimate(kind_of(torch.nn.Linear(8, 4), "Linear"), x).need == 0
    for inputs in (x, collections.UserDict(ids=x), collections.deque([x]), [Batch({"ids": x})]):
        assert estimate(kind, inputs).need == pytest.approx(5.25 * MIB, rel=0.05)


@in_new_process_with_torch
def test_generate_is_one_request():
    torch = start()
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        n_layer=1, n_embd=8, n_head=1, vocab_size=16, bos_token_id=0, eos_token_id=0
    )
    model, between_steps = GPT2LMHeadModel(config).eval(), []

    def note(ids, scores):
        between_steps.append(inferpool.stats().requests_running)
        return scores

    def generate():
        ids = torch.ones(1, 4, dtype=torch.long)
        options = {"min_new_tokens": 3, "max_new_tokens": 3, "logits_processor": [note]}
        return model.generate(ids, attention_mask=ids, pad_token_id=0, **options).tolist()

    limited = generate()
    inferpool.configure(limit=None)
    assert limited == generate()
    assert between_steps == [1, 1, 1, 0, 0, 0]
