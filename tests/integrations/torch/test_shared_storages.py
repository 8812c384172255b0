"""Weights that `load_state_dict` leaves in the store act as any others do."""

import copy
import gc
import io
import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest

import inferpool
from support.hooked import held_by, in_new_process_with_torch
from support.weight_store import entries, mapped_bytes, why_not_shared

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.large,
    pytest.mark.skipif(not hasattr(torch.UntypedStorage, "_swap_data_ptr_"), reason="old torch"),
]
SIDE = 150
LAYER_BYTES = 4 * SIDE * SIDE


def turn_on(folder):
    torch.set_num_threads(1)
    inferpool.install("torch")
    inferpool.configure(share_weights=folder)


def network(seed=0):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(SIDE, SIDE), torch.nn.Linear(SIDE, SIDE))


def loaded(seed=1):
    model = network()
    model.load_state_dict(network(seed).state_dict())
    return model


def is_mapped(tensor, store):
    lines = Path("/proc/self/maps").read_text().splitlines()
    spans = (line.split()[0].split("-") for line in lines if f" {store}/" in line)
    return any(int(start, 16) <= tensor.data_ptr() < int(end, 16) for start, end in spans)


def same(one, other):
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


def saved_and_read(model):
    with tempfile.NamedTemporaryFile() as file:
        torch.save(model.state_dict(), file.name)
        return torch.load(file.name)


@in_new_process_with_torch
def test_weights_leave_the_pool_and_give_the_same_outputs(tmp_path):
    turn_on(tmp_path)
    models = [loaded(), loaded()]
    assert held_by("torch") < LAYER_BYTES
    assert len(entries(tmp_path)) == 1
    x = torch.randn(7, SIDE)
    assert torch.equal(models[1](x), network(1)(x))
    assert same(loaded(2), network(2))
    del models
    gc.collect()
    assert mapped_bytes(tmp_path) == 0


@in_new_process_with_torch
def test_a_write_is_private(tmp_path):
    turn_on(tmp_path)
    written, other = loaded(), loaded()
    written[0].weight.data.zero_()
    assert is_mapped(written[0].weight, tmp_path)
    assert not written[0].weight.any()
    assert same(other, network(1))
    assert same(loaded(), network(1))


@in_new_process_with_torch
def test_training_with_an_optimizer_made_before_the_load(tmp_path):
    def trained(model, state):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        model.load_state_dict(state)
        for _ in range(3):
            model(torch.ones(2, SIDE)).square().sum().backward()
            optimizer.step()
        return model

    expected = trained(network(), network(1).state_dict())
    turn_on(tmp_path)
    model = trained(network(), network(1).state_dict())
    assert is_mapped(model[0].weight, tmp_path)
    assert same(model, expected)
    assert same(loaded(2), network(2))
    assert "trains" in why_not_shared()
    assert len(entries(tmp_path)) == 1


@pytest.mark.parametrize(("loop", "stored"), [("one module", 5), ("dropped", 5), ("kept", 8)])
@in_new_process_with_torch
def test_only_models_that_are_kept_go_on_filling_the_store(tmp_path, loop, stored):
    turn_on(tmp_path)
    model, kept = network(), []
    for seed in range(8):
        model = model if loop == "one module" else network()
        model.load_state_dict(network(seed).state_dict())
        assert same(model, network(seed))
        kept += [model] * (loop == "kept")
    assert len(entries(tmp_path)) == stored


@pytest.mark.parametrize("way", ["torch", "pickle", "memfd", "safetensors", "numpy"])
@in_new_process_with_torch
def test_weights_from_a_buffer_in_memory_never_reach_the_store(tmp_path, way):
    import safetensors.torch

    turn_on(tmp_path)
    model, secret, buffer = network(), network(1).state_dict(), io.BytesIO()
    torch.save(secret, buffer)
    os.write(in_memory := os.memfd_create("model"), buffer.getvalue())
    state = {
        "torch": lambda: {
            k: v.clone() for k, v in torch.load(io.BytesIO(buffer.getvalue())).items()
        },
        "pickle": lambda: pickle.loads(pickle.dumps(secret)),
        "memfd": lambda: torch.load(f"/proc/self/fd/{in_memory}"),
        "safetensors": lambda: safetensors.torch.load(safetensors.torch.save(secret)),
        "numpy": lambda: {name: torch.from_numpy(of.numpy()) for name, of in secret.items()},
    }[way]()
    model.load_state_dict(state)
    assert same(model, network(1))
    assert "not encrypted" in why_not_shared()
    assert not entries(tmp_path)


@in_new_process_with_torch
def test_weights_from_a_file_are_shared_however_it_is_read(tmp_path):
    import safetensors.torch

    store, path, safe = tmp_path / "store", tmp_path / "a b.pt", tmp_path / "a.safetensors"
    turn_on(store)
    torch.save(network(1).state_dict(), path)
    safetensors.torch.save_file(network(1).state_dict(), safe)
    with path.open("rb") as file:
        states = [torch.load(file), torch.load(path, mmap=True), safetensors.torch.load_file(safe)]
    for state in states:
        model = network()
        model.load_state_dict(state)
        assert is_mapped(model[0].weight, store), why_not_shared()


@in_new_process_with_torch
def test_a_model_that_load_state_dict_never_sees_is_reported(tmp_path):
    turn_on(tmp_path / "store")
    shared = loaded().eval()
    assert (why_not_shared(), shared.training) == (None, False)
    network().eval()
    assert "did not pass through load_state_dict" in why_not_shared()
    torch.save(network().state_dict(), tmp_path / "weights.pt")
    model = network()
    model[0].weight = torch.nn.Parameter(torch.load(tmp_path / "weights.pt", mmap=True)["0.weight"])
    model.train(False)  # as transformers does
    assert f"mapped already from {tmp_path}/weights.pt" in why_not_shared()


@in_new_process_with_torch
def test_tied_weights_and_views_stay_one(tmp_path):
    turn_on(tmp_path)
    model = network()
    model[1].weight = model[0].weight
    model.register_buffer("row", model[0].weight.data[3], persistent=False)
    model.transposed = model[0].weight.detach().T
    state = model.state_dict()
    model.load_state_dict(state)
    assert is_mapped(model[1].weight, tmp_path)
    model.row.fill_(5)
    for alias in (model[0].weight, model[1].weight, model.transposed.T, state["0.weight"]):
        assert alias[3].eq(5).all()


@pytest.mark.parametrize("kind", ["numpy", "dlpack", "data", "state_dict", "own dlpack"])
@in_new_process_with_torch
def test_an_alias_held_elsewhere_stays_one(tmp_path, kind):
    turn_on(tmp_path)
    model = network().requires_grad_(False)
    weight = model[0].weight
    alias = {
        "numpy": lambda: weight.numpy(),
        "dlpack": lambda: np.from_dlpack(weight.detach()),
        "own dlpack": lambda: torch.from_dlpack(torch.to_dlpack(weight)),
        "data": lambda: weight.data,
        "state_dict": lambda: model.state_dict()["0.weight"],
    }[kind]()
    model.load_state_dict(network(1).state_dict())
    weight.fill_(2)
    assert (alias == 2).all()
    assert is_mapped(model[1].weight, tmp_path)


@in_new_process_with_torch
def test_assigning_to_a_model_on_the_meta_device(tmp_path):
    turn_on(tmp_path)
    with torch.device("meta"):
        model = network()
    with pytest.warns(UserWarning, match="meta"):
        model.load_state_dict(network(1).state_dict())
    assert not entries(tmp_path)
    state = saved_and_read(network(1))
    model.load_state_dict(state, assign=True)
    assert same(model, network(1))
    assert is_mapped(model[0].weight, tmp_path)
    assert state["0.weight"].data_ptr() == model[0].weight.data_ptr()


@in_new_process_with_torch
def test_memory_that_is_not_torchs_own_stays_where_it_is(tmp_path):
    store = tmp_path / "store"
    turn_on(store)
    torch.save(network(1).state_dict(), tmp_path / "weights.pt")
    for state in (
        torch.load(tmp_path / "weights.pt", mmap=True),
        {name: torch.from_numpy(of.numpy()) for name, of in network(1).state_dict().items()},
        network(1).share_memory().state_dict(),
    ):
        model, address = network(), state["0.weight"].data_ptr()
        model.load_state_dict(state, assign=True)
        assert model[0].weight.data_ptr() == address
    assert not entries(store)


@in_new_process_with_torch
def test_only_what_was_loaded_is_stored(tmp_path):
    turn_on(tmp_path)
    model = network()
    result = model.load_state_dict({"1.weight": torch.ones(SIDE, SIDE)}, strict=False)
    assert result.missing_keys == ["0.weight", "0.bias", "1.bias"]
    assert [is_mapped(layer.weight, tmp_path) for layer in model] == [False, True]


@in_new_process_with_torch
def test_a_shared_weight_can_be_resized_copied_saved_and_sent(tmp_path):
    turn_on(tmp_path)
    with torch.inference_mode():
        assert is_mapped(loaded()[0].weight, tmp_path)
    model, expected = loaded().requires_grad_(False), network(1)
    assert same(copy.deepcopy(model), expected)
    assert torch.equal(saved_and_read(model)["1.weight"], expected[1].weight)
    assert torch.equal(model[0].weight.resize_(2 * SIDE, SIDE)[:SIDE], expected[0].weight)
    assert not model[1].weight.is_shared()
    model[1].share_memory()
    if os.fork() == 0:
        model[1].weight.fill_(3)
        os._exit(0)
    os.wait()
    assert model[1].weight.eq(3).all()
    assert mapped_bytes(tmp_path) == 0


@in_new_process_with_torch
def test_a_damaged_entry_is_built_again(tmp_path):
    turn_on(tmp_path)
    loaded()
    weights = entries(tmp_path)[0] / "weights.bin"
    weights.chmod(0o600)
    with weights.open("r+b") as file:
        file.write(b"damage")
    model = loaded()
    assert is_mapped(model[0].weight, tmp_path)
    assert same(model, network(1))


@in_new_process_with_torch
def test_torch_is_left_alone_until_sharing_is_on_and_after_uninstall(tmp_path):
    original = torch.nn.Module.load_state_dict
    inferpool.install("torch")
    assert torch.nn.Module.load_state_dict is original
    turn_on(tmp_path)
    model = loaded()
    inferpool.uninstall()
    assert not is_mapped(loaded()[0].weight, tmp_path)
    assert same(model, network(1))
    del model
    assert mapped_bytes(tmp_path) == 0
