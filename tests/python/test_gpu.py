"""Saves from a GPU and loads onto one. Each test runs on the simulated GPU, and on any real one."""

import copy
import weakref

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from gpus import GPUS
from helpers import assert_same, bits, held_writers, rot, run_python
from ranks import run_on_ranks
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard

import ckptdb
from ckptdb.torch import Checkpointer, Follower, load_module

# A device that falls back to whole copies would pass most of these tests.
pytestmark = pytest.mark.filterwarnings("error:.*copied whole")

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
PAGE = 256 * 1024
DTYPES = sorted(
    {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
    - {torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4},
    key=str,
)


@pytest.fixture(params=["simulated", pytest.param("cuda", marks=[needs_cuda, pytest.mark.cuda])])
def kind(request):
    return request.param


@pytest.fixture
def gpu(kind):
    with GPUS[kind]() as opened:
        yield opened


@pytest.fixture
def store(tmp_path):
    """The bundle runs this file without conftest.py, which needs the buckets' packages."""
    with ckptdb.open(tmp_path / "store", "a") as opened:
        yield opened


def on_host(state):
    if isinstance(state, dict):
        return {key: on_host(value) for key, value in state.items()}
    return state.detach().to("cpu", copy=True) if isinstance(state, torch.Tensor) else state


def save_in(store, way, state):
    return store.save(state) if way == "save" else store.save_async(state).result()


class Adapted(nn.Module):
    """A frozen base, a buffer as large as a quantized base would be, and an adapter."""

    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.base = nn.Linear(1024, 1024).requires_grad_(False)
        self.register_buffer("scales", torch.rand(512, 1024))
        self.down, self.up = nn.Linear(1024, 4, bias=False), nn.Linear(4, 1024, bias=False)

    def forward(self, inputs):
        return self.base(inputs) + self.up(self.down(inputs))


def tuning(gpu, seed=0):
    model = gpu.put(Adapted(seed))
    return {"model": model, "optimizer": torch.optim.Adam([model.down.weight, model.up.weight])}


def train(objects):
    model, optimizer = objects["model"], objects["optimizer"]
    model(torch.ones(2, 1024, device=model.scales.device)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


def values_of(objects):
    return on_host(
        {
            "model": objects["model"].state_dict(),
            "moments": objects["optimizer"].state_dict()["state"],
        }
    )


@pytest.mark.parametrize("way", ["save", "save_async"])
def test_every_dtype_and_stride_is_saved_and_filled(gpu, store, way):
    def views_of(memory):
        state = {str(each): memory[16 * n :][:4800].view(each) for n, each in enumerate(DTYPES)}
        matrix = memory[8000:][: 700 * 600 * 2].view(torch.bfloat16).view(700, 600)
        return state | {
            "transposed": matrix[:400].T,
            "stepped": matrix[400:600:2, 1::3],
            "channels last": matrix[600:].view(10, 10, 10, 60).permute(0, 3, 1, 2),
            "unaligned": memory[900_001 : 900_001 + PAGE + 7],
            "scalar": memory[7000:7008].view(torch.float64)[0],
            "empty": memory[:0],
        }

    def as_bytes(state):
        return {
            name: bits(each.contiguous().view(-1).view(torch.uint8)) for name, each in state.items()
        }

    original = torch.randint(256, (1_200_000,), dtype=torch.uint8)
    save_in(store, way, views_of(gpu.put(original)))
    loaded = store.load()
    assert as_bytes(loaded) == as_bytes(views_of(original))
    assert loaded["transposed"].stride() == (1, 600)

    target, expected = gpu.put(torch.zeros_like(original)), torch.zeros_like(original)
    store.snapshot().load_into(views_of(target))
    for name, view in views_of(expected).items():
        is_plain = view.dim() == 1 and view.is_contiguous()
        (view.view(torch.uint8) if is_plain else view).copy_(
            loaded[name].view(torch.uint8) if is_plain else loaded[name]
        )
    assert_same(target.cpu(), expected)


def test_ties_broadcasts_and_lazy_views_are_saved(gpu, store):
    weight, wave = gpu.put(torch.randn(300, 300)), gpu.put(torch.randn(50, dtype=torch.complex64))
    state = {"a": weight, "b": weight.detach(), "row": weight[0].expand(999, 300), "c": wave.conj()}
    store.save(state)
    loaded = store.load()
    assert loaded["a"] is loaded["b"]
    assert_same(loaded, on_host(state))


def test_one_state_may_span_the_devices_and_the_host(gpu, store):
    places = [*range(gpu.count), None]
    values = [torch.randn(200_000) for _ in places]
    store.save_async(list(map(gpu.put, values, places))).result()
    targets = [gpu.put(torch.zeros(200_000), place) for place in reversed(places)]
    store.snapshot().load_into(targets)
    assert_same([each.cpu() for each in targets], values)


@pytest.mark.parametrize("overlap", [False, True])
def test_a_frozen_base_with_adapters_moves_only_the_change(gpu, store, overlap):
    objects = tuning(gpu)
    adapter = 2 * objects["model"].up.weight.nbytes
    with Checkpointer(store, objects, overlap=overlap, rng=False, keep_last=2) as ck:
        ck.save().result()
        first = ck.stats.bytes_from_device
        assert first == sum(each.nbytes for each in objects["model"].state_dict().values())
        for _ in range(10):
            train(objects)
            expected = values_of(objects)
            ck.save()
        train(objects)
        ck.wait()
        # The adapter and its two moments. The step counts are on the host of a real GPU.
        assert 3 * adapter <= (ck.stats.bytes_from_device - first) / 10 <= 3 * adapter + 8
    fresh = tuning(gpu, seed=1)
    Checkpointer(store, fresh, rng=False).restore()
    assert_same(values_of(fresh), expected)
    moments = fresh["optimizer"].state[fresh["model"].up.weight]
    assert moments["exp_avg"].device == fresh["model"].up.weight.device
    assert moments["step"].is_cpu


@pytest.mark.parametrize("way", ["save", "save_async"])
def test_a_save_waits_for_the_callers_stream(gpu, store, way):
    weight, values = gpu.put(torch.zeros(200_000)), torch.randn(200_000)
    save_in(store, way, weight)
    with gpu.other_stream():
        gpu.copy_late(weight, values)
        save_in(store, way, weight)
    assert_same(store.load(), values)


def test_a_save_waits_for_a_tensor_that_walking_the_state_computes(gpu, store):
    class Computed:
        pass

    def to_state(_):
        gpu.copy_late(computed, values)
        return computed

    computed, values = gpu.put(torch.zeros(1000)), torch.randn(1000)
    ckptdb.register_type(Computed, f"computed {id(Computed)}", to_state, lambda state: state)
    store.save([gpu.put(torch.ones(3)), Computed()])
    assert_same(store.load()[1], values)


def test_loads_and_updates_land_after_the_callers_work(gpu, store):
    source, model = nn.Linear(300, 300), gpu.put(nn.Linear(300, 300))
    store.save({"model": source.state_dict()})
    with gpu.other_stream():
        gpu.copy_late(model.weight, torch.zeros(300, 300))
        follower = Follower(store, model)
    gpu.finish()
    assert_same(on_host(model.state_dict()), on_host(source.state_dict()))

    old = source.weight.detach().clone()
    source.weight.data[5, 5] += 1
    store.save({"model": source.state_dict()})
    gpu.copy_late(model.weight, old)  # It stands for a forward pass that needs the old weights.
    follower.update()
    gpu.finish()
    assert_same(on_host(model.state_dict()), on_host(source.state_dict()))


@pytest.mark.parametrize("budget", [None, 0])
def test_a_tensor_may_be_written_resized_or_freed_once_save_returns(gpu, tmp_path, budget):
    values = {name: torch.randn(300_000) for name in ("written", "resized", "emptied", "freed")}
    state = {name: gpu.put(each) for name, each in values.items()}
    with ckptdb.open(tmp_path, "a", staging_budget=budget) as store:
        future = store.save_async(state)
        state["written"].data.zero_()
        state["resized"].resize_(900_000).zero_()
        state["emptied"].untyped_storage().resize_(0)
        state.pop("freed").zero_()
        assert_same(store.load(future.result()), values)


def test_a_pending_save_keeps_no_tensor_alive(gpu, store):
    weight = gpu.put(torch.randn(1000))
    storage = weakref.ref(weight.untyped_storage())
    with held_writers(store):
        future = store.save_async(weight)
        del weight
        assert storage() is None
    future.result()


def test_load_module_fills_a_module_where_it_is(gpu, store):
    store.save({"model": (source := Adapted()).state_dict()})
    model = gpu.put(Adapted(seed=1))
    address = model.base.weight.data_ptr()
    load_module(model, store.snapshot())
    assert_same(on_host(model.state_dict()), on_host(source.state_dict()))
    assert model.base.weight.data_ptr() == address


def test_a_damaged_snapshot_leaves_the_device_as_it_was(gpu, store):
    objects = tuning(gpu)
    with Checkpointer(store, objects) as ck:
        saved = ck.save().result()
    rot(store.path, objects["model"].scales.cpu())
    fresh = tuning(gpu, seed=1)
    before = values_of(fresh)
    with pytest.raises(ckptdb.CorruptionError, match="scales"):
        Checkpointer(store, fresh).restore(saved)
    assert_same(values_of(fresh), before)


def test_a_frozen_page_that_has_rotted_is_written_again(gpu, store):
    weight = gpu.put(torch.randn(1000))
    store.save(weight)
    rot(store.path, weight.cpu())
    for _ in range(101):
        store.save_async(weight).result()
    assert_same(store.load(), weight.cpu())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_follower_applies_sparse_and_dense_steps(gpu, store, dtype):
    source = nn.Conv2d(256, 256, 3, dtype=dtype)
    model = gpu.put(copy.deepcopy(source).to(memory_format=torch.channels_last))
    store.save({"model": source.state_dict()})
    follower = Follower(store, model)
    for step in range(30):
        flat = source.weight.data.view(-1)
        flat[torch.randint(len(flat), (len(flat) if step == 9 else 3000,))] *= 1.01
        store.save({"model": source.state_dict()})
        if step == 20:
            store.compact()
        follower.update()
        assert_same(on_host(model.state_dict()), on_host(source.state_dict()))


def test_an_edit_and_dcp_take_tensors_from_the_device(gpu, store):
    values = torch.randn(300, 300)
    with store.edit() as edit:
        edit["weight"] = gpu.put(values).T
    assert_same(store.load()["weight"], values.T)
    dcp.save(
        {"weight": gpu.put(values)}, storage_writer=ckptdb.dcp.Writer(store.path), no_dist=True
    )
    target = {"weight": gpu.put(torch.zeros(300, 300))}
    dcp.load(target, storage_reader=ckptdb.dcp.Reader(store.path), no_dist=True)
    assert_same(target["weight"].cpu(), values)


def shards_on_a_rank(kind, path, overlap):
    def model_of(seed):
        torch.manual_seed(seed)
        model = nn.Module()
        shard = gpu.put(torch.randn(512, 1024).chunk(2, dim=1)[dist.get_rank()].contiguous())
        mesh = DeviceMesh(shard.device.type, [0, 1])
        model.sharded = nn.Parameter(DTensor.from_local(shard, mesh, [Shard(1)]))
        model.replica = nn.Parameter(gpu.put(torch.randn(512, 512)))
        return model

    with GPUS[kind]() as gpu:
        model = model_of(0)
        with Checkpointer(path, {"model": model}, rng=False, overlap=overlap) as ck:
            ck.save().result()
            first = ck.stats.bytes_from_device
            with torch.no_grad():
                model.sharded.to_local()[0] += 1
            ck.save().result()
            second = ck.stats.bytes_from_device - first
        fresh = model_of(1)
        with Checkpointer(path, {"model": fresh}, rng=False) as ck:
            ck.restore()
        assert torch.equal(fresh.sharded.to_local(), model.sharded.to_local())
        assert torch.equal(fresh.replica, model.replica)
        return first, second


@pytest.mark.slow
@pytest.mark.parametrize("overlap", [False, True])
def test_ranks_move_only_their_shards_and_one_copy_of_a_replica(kind, tmp_path, overlap):
    moved = run_on_ranks(2, shards_on_a_rank, kind, tmp_path, overlap)
    assert sorted(moved) == [(4 * PAGE, PAGE), (8 * PAGE, PAGE)]


@needs_cuda
@pytest.mark.cuda
@pytest.mark.parametrize("overlap", [False, True])
def test_a_save_allocates_nothing_on_the_device(store, overlap):
    with GPUS["cuda"]() as gpu:
        objects = tuning(gpu) | {"view": torch.rand(999, 999, device="cuda")[:, ::2]}
    train(objects)
    allocations = torch.cuda.memory_stats()["allocation.all.allocated"]
    future = Checkpointer(store, objects, overlap=overlap).save()
    future.result()
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == allocations
    drawn = torch.rand(1, device="cuda")
    Checkpointer(store, objects).restore()
    assert torch.equal(torch.rand(1, device="cuda"), drawn)


@needs_cuda
@pytest.mark.cuda
def test_a_cuda_generator_is_restored_before_cuda_has_started(store):
    torch.rand(3, device="cuda")
    Checkpointer(store, {}).save().result()
    script = """
        import sys, ckptdb, torch
        torch.manual_seed(5)
        ckptdb.torch.Checkpointer(sys.argv[1], {}).restore()
        print(torch.rand(1, device="cuda").item())
    """
    assert float(run_python(script, store.path)) == torch.rand(1, device="cuda").item()
