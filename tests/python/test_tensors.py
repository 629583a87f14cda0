"""Dtypes, shapes, layouts and ties."""

import ml_dtypes
import numpy as np
import pytest
import torch
from helpers import assert_same, bits

import ckptdb

pytestmark = pytest.mark.each_place

both_ways = pytest.mark.parametrize("mmap", [False, True])

TORCH_DTYPES = sorted({d for d in vars(torch).values() if isinstance(d, torch.dtype)}, key=str)
ML_DTYPES = [t for t in vars(ml_dtypes).values() if isinstance(t, type) and np.generic in t.mro()]
NUMPY_DTYPES = [np.dtype(each) for each in [*"?bBhHiIlLqQefdFD", *ML_DTYPES]]


def random_bits(count, is_bool):
    return np.random.default_rng(0).integers(0, 2 if is_bool else 256, count, np.uint8)


@pytest.mark.parametrize("dtype", [d for d in TORCH_DTYPES if ".q" not in str(d)], ids=str)
def test_every_torch_dtype(store, dtype):
    raw = random_bits(300 * 70 * dtype.itemsize, dtype == torch.bool)
    tensor = torch.from_numpy(raw).view(dtype).view(300, 70)
    snap = store.snapshot(store.save({"t": tensor}))
    assert snap.tensor("t").dtype == dtype
    assert_same(snap.load()["t"], tensor)
    assert_same(snap.load(mmap=True)["t"], tensor)
    assert_same(snap.tensor("t")[5:200:3, 7], tensor[5:200:3, 7])


@pytest.mark.parametrize("dtype", NUMPY_DTYPES, ids=str)
def test_every_numpy_dtype(round_trip, dtype):
    array = random_bits(300 * 70 * dtype.itemsize, dtype.kind == "b").view(dtype).reshape(300, 70)
    assert_same(round_trip(array), array)
    assert_same(round_trip(array.T, mmap=True), array.T)


def test_either_framework_reads_what_the_other_saved(store):
    store.save({"t": torch.tensor([1.5, -2], dtype=torch.bfloat16), "n": np.array([3], np.int16)})
    as_numpy = {"t": np.array([1.5, -2], ml_dtypes.bfloat16), "n": np.array([3], np.int16)}
    as_torch = {"t": torch.tensor([1.5, -2]).bfloat16(), "n": torch.tensor([3]).short()}
    assert_same(ckptdb.open(store.path, framework="numpy").load(), as_numpy)
    assert_same(ckptdb.open(store.path, framework="torch").load(), as_torch)
    store.save({"odd": np.zeros(1, ml_dtypes.float8_e3m4)})
    with pytest.raises(ckptdb.UnsupportedError, match="'odd' is float8_e3m4"):
        ckptdb.open(store.path, framework="torch").load()


@both_ways
@pytest.mark.parametrize("make", [np.zeros, torch.zeros])
def test_empty_tensors_are_never_tied(store, make, mmap):
    state = {"a": make((0,)), "b": make((0,)), "c": make((2, 0))}
    snap = store.snapshot(store.save(state))
    loaded = snap.load(mmap=mmap)
    assert_same(loaded, state)
    assert loaded["a"] is not loaded["b"]
    assert_same(snap.tensor("c")[1:], state["c"][1:])
    assert snap.load_into(state).missing == []


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_a_scalar_stays_a_scalar_on_every_path(store, make):
    snap = store.snapshot(store.save({"s": make(2.5)}))
    filled = {"s": make(0.0)}
    snap.load_into(filled)
    stored = snap.tensor("s")
    assert stored.shape == ()
    for found in (
        snap.load()["s"],
        snap.load(mmap=True)["s"],
        stored[()],
        stored[...],
        filled["s"],
    ):
        assert_same(found, make(2.5))


def layouts():
    grid = np.arange(600 * 500, dtype=np.float32).reshape(600, 500)
    numbers = torch.randn(300, 400, dtype=torch.complex64, generator=torch.manual_seed(0))
    unaligned = np.frombuffer(b"\0" + grid.tobytes(), np.float32, offset=1)
    return {
        "fortran": np.asfortranarray(np.arange(6).reshape(2, 3)),
        "transposed": torch.from_numpy(grid).T,
        "broadcast": torch.arange(500.0).expand(600, 500),
        "stepped": torch.from_numpy(grid)[3::2, 1::7],
        "reversed": grid[::-1, ::-3],
        "windows": np.lib.stride_tricks.sliding_window_view(grid[0], 200),
        "big-endian": grid.astype(">f8").T,
        "big-endian complex": numbers.numpy().astype(">c8"),
        "unaligned": unaligned,
        "conjugated": numbers.conj(),
        "negated": numbers.conj().imag,
    }


@both_ways
@pytest.mark.parametrize("name", layouts())
def test_values_survive_any_strides_byte_order_or_lazy_flag(round_trip, name, mmap):
    assert_same(round_trip(layouts()[name], mmap=mmap), layouts()[name])


@pytest.mark.parametrize(
    "name", [n for n in layouts() if n not in ("broadcast", "windows", "unaligned")]
)
def test_load_into_fills_any_layout(store, name):
    store.save(layouts()[name])
    target = layouts()[name]
    target[...] = 0
    store.snapshot().load_into(target)
    has_same_bits = bits(target) == bits(layouts()[name])
    assert has_same_bits


@both_ways
@pytest.mark.parametrize("shape", [(64, 32, 3, 3), (128, 64, 1, 1), (64, 1, 9, 9)])
def test_channels_last_comes_back_with_its_strides(round_trip, shape, mmap):
    weight = torch.randn(shape).to(memory_format=torch.channels_last)
    loaded = round_trip(weight, mmap=mmap)
    assert_same(loaded, weight)
    assert loaded.stride() == weight.stride()


def test_a_permuted_array_comes_back_permuted(store):
    array = np.arange(24).reshape(2, 3, 4).transpose(1, 2, 0)
    snap = store.snapshot(store.save({"a": array}))
    assert snap.tensor("a").attributes == {"dim_order": [2, 0, 1]}
    assert snap.load()["a"].strides == array.strides


def test_fused_adamw_resumes_exactly_in_channels_last(round_trip):
    def build():
        torch.manual_seed(0)
        model = torch.nn.Conv2d(4, 8, 3).to(memory_format=torch.channels_last)
        return model, torch.optim.AdamW(model.parameters(), fused=True)

    def step(model, optimizer):
        optimizer.zero_grad()
        model(torch.arange(400.0).view(1, 4, 10, 10).sin()).square().sum().backward()
        optimizer.step()

    original, resumed = build(), build()
    step(*original)
    for part, state in zip(resumed, round_trip([p.state_dict() for p in original]), strict=True):
        part.load_state_dict(state)
    step(*original)
    step(*resumed)
    assert_same(resumed[0].state_dict(), original[0].state_dict())


@both_ways
def test_parameters_and_requires_grad_come_back(round_trip, mmap):
    ones = torch.ones(100, 100)
    state = [
        torch.nn.Parameter(ones * 2),
        torch.nn.Parameter(ones * 3, False),
        ones.requires_grad_(),
    ]
    loaded = round_trip(state, mmap=mmap)
    assert_same(loaded, state)
    assert [tensor.requires_grad for tensor in loaded] == [True, False, True]
    loaded[0].sum().backward()
    assert loaded[0].grad.sum() == 10_000


@both_ways
def test_tensors_of_one_shape_keep_what_tells_them_apart(round_trip, mmap):
    makers = [
        lambda tensor: tensor,
        lambda tensor: tensor.T,
        lambda tensor: tensor[:0],
        lambda tensor: tensor.view(torch.int32),
        lambda tensor: tensor.requires_grad_(),
        torch.Tensor.numpy,
        torch.nn.Parameter,
    ]
    state = [make(torch.rand(4, 4)) for make in makers * 2 for _ in range(2)]
    loaded = round_trip([*state, state[1]], mmap=mmap)
    assert loaded.pop() is loaded[1]
    assert_same(loaded, state)
    for found, saved in zip(loaded, state, strict=True):
        assert type(found) is type(saved)
        if isinstance(saved, torch.Tensor):
            assert (found.stride(), found.requires_grad) == (saved.stride(), saved.requires_grad)


def test_tied_and_untied_tensors_count_towards_one_private_memory_limit(tmp_path):
    store = ckptdb.open(tmp_path / "store", "a", private_memory_limit=3 << 20)
    tied, untied = (torch.randn(1 << 20).bfloat16() for _ in range(2))
    store.save({"tied": [tied, tied], "untied": untied}, encoding="packed")
    assert_same(store.load(root="tied", mmap=True), [tied, tied])
    assert_same(store.load(root="untied", mmap=True), untied)
    with pytest.raises(ckptdb.InvalidArgumentError, match="private_memory_limit"):
        store.load(mmap=True)


@both_ways
def test_a_tie_is_stored_once_and_returns_but_an_equal_tensor_stays_apart(store, mmap):
    weight = torch.randn(1000, 300)
    info = store.save({"embed": weight, "head": weight.view(1000, 300), "copy": weight.clone()})
    assert info.bytes_written < 1.1 * weight.nbytes
    for name in ("embed", "head"):
        assert_same(store.load(include=name, mmap=mmap), {name: weight})
    loaded = store.load(mmap=mmap)
    assert loaded["head"] is loaded["embed"]
    loaded["embed"] += 1
    assert_same(loaded["copy"], weight)


@both_ways
def test_ties_between_different_kinds_share_memory(round_trip, mmap):
    parameter = torch.nn.Parameter(torch.zeros(100, 100))
    state = [parameter, parameter.detach(), parameter.detach().numpy()]
    loaded = round_trip(state, mmap=mmap)
    assert_same(loaded, state)
    loaded[2][0, 0] = 5
    assert loaded[0][0, 0] == loaded[1][0, 0] == 5
    assert not loaded[1].requires_grad


def test_other_views_come_back_as_copies(round_trip):
    square = torch.randn(4, 4, dtype=torch.complex64)
    state = [square, square.T, square[:2], square.view(16), square.conj()]
    loaded = round_trip(state)
    assert_same(loaded, state)
    assert len({tensor.data_ptr() for tensor in loaded}) == len(state)


def test_a_view_stores_only_what_it_reaches(store):
    assert store.save(torch.randn(1_000_000)[500:510]).bytes_written < 1000


def test_a_parameter_that_lives_elsewhere_is_refused(store):
    partitioned, freed = torch.nn.Parameter(torch.empty(0)), torch.ones(100)
    partitioned.ds_numel = 100
    freed.untyped_storage().resize_(0)
    with pytest.raises(ckptdb.UnsupportedError, match=r"'w'.*partitioned"):
        store.save({"w": partitioned})
    with pytest.raises(ckptdb.UnsupportedError, match=r"'w'.*freed"):
        store.save({"w": freed})


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_a_sparse_tensor_is_stored_as_its_components(round_trip, layout):
    dense = torch.zeros(3, 3)
    dense[1, 2] = 7
    blocks = (1, 1) if layout.startswith("b") else None
    sparse = dense.to_sparse(layout=getattr(torch, f"sparse_{layout}"), blocksize=blocks)
    loaded = round_trip(sparse)
    assert loaded.layout == sparse.layout
    assert_same(loaded.values(), sparse.values())
    assert_same(loaded.to_dense(), dense)


def test_sparse_indices_are_checked_once_all_are_read(round_trip):
    wild = torch.sparse_coo_tensor([[99], [0]], [1.0], (3, 3), check_invariants=False)
    with pytest.raises(ckptdb.UnsupportedError, match="99"):
        round_trip(wild)


@pytest.mark.filterwarnings("ignore")
def test_a_dynamically_quantized_layer_resumes(round_trip):
    def build(seed):
        torch.manual_seed(seed)
        return torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(8, 4)))

    original, other, inputs = build(0), build(1), torch.randn(2, 8)
    other.load_state_dict(round_trip(original.state_dict()))
    assert_same(other(inputs), original(inputs))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [d for d in TORCH_DTYPES if ".q" in str(d)], ids=str)
def test_quantized_tensors_come_back_or_are_refused_by_name(round_trip, dtype):
    whole = torch.quantize_per_tensor(torch.randn(2, 4), 0.1, 1, dtype)
    if "x" in str(dtype):
        with pytest.raises(ckptdb.UnsupportedError, match=f"'q'.*{dtype}"):
            round_trip({"q": whole})
        return
    scales, zeros = torch.tensor([0.1, 0.2]), torch.tensor([0, 3])
    for tensor in (whole, torch.quantize_per_channel(torch.randn(2, 4), scales, zeros, 0, dtype)):
        loaded = round_trip(tensor)
        assert (loaded.dtype, loaded.qscheme()) == (dtype, tensor.qscheme())
        assert_same(loaded.dequantize(), tensor.dequantize())


def test_the_default_device_does_not_divert_a_load(store):
    store.save(torch.ones(3))
    with torch.device("meta"):
        loaded = store.load()
    assert_same(loaded, torch.ones(3))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex128, torch.int32])
def test_the_packed_encoding_shrinks_tensors_and_keeps_their_bits(store, dtype):
    weight = (torch.randn(700, 300, dtype=torch.float64) * 9).to(dtype)
    info = store.save_async({"w": weight, "t": weight.T}, encoding="packed").result()
    assert info.bytes_written < 0.9 * 2 * weight.nbytes
    for mmap in (False, True):
        assert_same(store.load(mmap=mmap), {"w": weight, "t": weight.T})


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_a_nested_tensor_is_refused_by_name(store, layout):
    nested = torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=layout)
    with pytest.raises(ckptdb.UnsupportedError, match="cannot save 'rows'"):
        store.save({"rows": nested})
