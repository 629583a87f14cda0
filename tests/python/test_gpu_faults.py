"""What only the simulated GPU can show: what crosses, races at a chosen moment, and failures."""

import errno
import re
import subprocess
import threading
from pathlib import Path

import nvidia
import pytest
import torch
from gpus import SimulatedGpu, simulation
from helpers import ROOT, assert_same, held_writers, rot, run_python
from test_gpu import on_host, train, tuning, values_of
from torch import nn

import ckptdb
from ckptdb.arrays import _torch_gpu, _torch_watch
from ckptdb.torch import Checkpointer, Follower

pytestmark = pytest.mark.filterwarnings("error:.*copied whole")

OUT_OF_MEMORY = 2


@pytest.fixture
def gpu(store):
    """Its self-test has run already."""
    with simulation() as opened:
        store.save(torch.ones(1), branch="warm")
        opened.controls.reset()
        yield opened


@pytest.mark.parametrize("capability", [75, 90, 120])
def test_the_kernel_compiles_for_real(store, capability):
    class WithNvrtc(SimulatedGpu):
        compiler = _torch_gpu.Runtime.compiler

    with simulation(WithNvrtc) as gpu:
        gpu.controls["capability"] = capability
        store.save(torch.ones(3))
        assert gpu.controls["from_device"] > 0


def test_the_drivers_calls_and_constants_are_those_of_cudas_header(tmp_path):
    members = re.findall(
        r'(\w+)\{\*this, "(\w+)"\}', (ROOT / "engine/device/driver.hpp").read_text()
    )
    constants = {
        "kCapabilityMajor": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
        "kCapabilityMinor": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR",
        "kStreamNonBlocking": "CU_STREAM_NON_BLOCKING",
        "kEventBlockingSync": "CU_EVENT_BLOCKING_SYNC",
        "kEventDisableTiming": "CU_EVENT_DISABLE_TIMING",
        "kPinnedPortable": "CU_MEMHOSTALLOC_PORTABLE",
        "kPinnedMapped": "CU_MEMHOSTALLOC_DEVICEMAP",
        "kCaptureRelaxed": "CU_STREAM_CAPTURE_MODE_RELAXED",
        "kOutOfMemory": "CUDA_ERROR_OUT_OF_MEMORY",
    }
    source = """
        #include <cuda.h>
        #include <string_view>
        #include "device/driver.hpp"
        using ckptdb::engine::Driver;
        template <typename A, typename B>
        constexpr bool kAlike =
            sizeof(A) == sizeof(B) && std::is_pointer_v<A> == std::is_pointer_v<B>;
        template <typename... Ours, typename... Theirs>
        constexpr bool match(Driver::Call<Ours...> Driver::*, CUresult (*)(Theirs...)) {
          return (kAlike<Ours, Theirs> && ...);
        }
        #define TEXT(name) #name
        #define CURRENT(name) std::string_view(TEXT(name))
    """
    assert len(members) > 20
    for member, symbol in members:
        source += f"static_assert(match(&Driver::{member}, {symbol}));\n"
        source += f'static_assert(CURRENT({symbol.removesuffix("_v2")}) == "{symbol}");\n'
    for ours, theirs in constants.items():
        source += f"static_assert(Driver::{ours} == unsigned({theirs}));\n"
    header = next(each for root in nvidia.__path__ for each in Path(root).glob("*/include/cuda.h"))
    options = [
        "-std=c++20",
        "-fsyntax-only",
        f"-I{header.parent}",
        f"-I{ROOT}/engine",
        "-xc++",
        "-",
    ]
    compiled = subprocess.run(["c++", *options], input=source, text=True, capture_output=True)
    assert compiled.returncode == 0, compiled.stderr


def test_nothing_of_cuda_is_loaded_until_a_tensor_is_on_a_gpu(tmp_path):
    script = """
        import ckptdb, numpy, sys
        ckptdb.open(sys.argv[1], "a").save(numpy.ones(3))
        print(open("/proc/self/maps").read())
    """
    assert not re.search("libcuda|nvrtc", run_python(script, tmp_path))


def test_a_restore_sends_each_byte_once_and_makes_no_copy_on_the_host(gpu, store):
    objects = tuning(gpu)
    objects["average"] = torch.optim.swa_utils.SWALR(objects["optimizer"], 0.1)
    objects["average"].weights = torch.randn(50_000)
    train(objects)
    Checkpointer(store, objects, rng=False).save().result()
    moved = gpu.controls.take("from_device")
    objects["optimizer"].state.clear()
    Checkpointer(store, objects, rng=False).restore()
    tensors = [*objects["model"].state_dict().values(), objects["average"].weights]
    tensors += [slots[name] for slots in objects["optimizer"].state.values() for name in slots]
    assert gpu.controls["to_device"] == sum(each.nbytes for each in tensors if each.dim()) < moved
    assert gpu.controls["from_device"] == 0


def test_a_sparse_update_sends_only_its_values(gpu, store):
    source, model = (nn.Linear(1024, 1024, bias=False, dtype=torch.bfloat16) for _ in range(2))
    store.save({"model": source.state_dict()})
    follower = Follower(store, model)
    source.weight.data[::4, ::32] *= -1
    store.save({"model": source.state_dict()})
    gpu.controls.reset()
    follower.update()
    assert torch.equal(model.weight, source.weight)
    assert (gpu.controls["to_device"], gpu.controls["from_device"]) == (256 * 32 * (4 + 2), 0)


@pytest.mark.parametrize("free", [lambda held: held.clear(), lambda held: held[0].resize_(9999)])
def test_a_rotten_page_is_not_read_again_from_memory_that_has_been_freed(gpu, store, free):
    store.save(values := torch.randn(1000))
    rot(store.path, values)
    gpu.controls.reset()
    failures = []
    for _ in range(101):
        with held_writers(store):
            future = store.save_async((held := [values.clone()])[0])
            free(held)
        failures += filter(None, [future.exception()])
    assert ["save again" in str(each) for each in failures] == [True]
    # Once for the save that mends it, and otherwise only its hash.
    assert gpu.controls["from_device"] == values.nbytes + 101 * 24
    assert_same(store.load(), values)


def learned_only(gpu):
    """Objects whose capture, with overlap, does not hold up the caller."""
    model = nn.Linear(300, 300)
    model(torch.ones(300)).sum().backward()
    return {"model": model, "optimizer": torch.optim.SGD(model.parameters(), lr=1)}


def test_with_overlap_the_optimizer_waits_for_the_device(gpu, store):
    objects = learned_only(gpu)
    expected = on_host(objects["model"].state_dict())
    ck = Checkpointer(store, objects, overlap=True, rng=False)
    with gpu.controls.held():
        future = ck.save()
        (stepper := threading.Thread(target=objects["optimizer"].step)).start()
        stepper.join(0.2)
        assert stepper.is_alive()
    stepper.join()
    assert_same(on_host(store.load(future.result())["model"]), expected)


def test_with_overlap_a_buffer_is_captured_before_the_call_returns(gpu, store):
    objects = tuning(gpu)
    expected = objects["model"].scales.clone()
    ck = Checkpointer(store, objects, overlap=True)

    def save_and_go_on():
        ck.save()
        objects["model"].scales.zero_()

    with gpu.controls.held() as wait_for_work:
        (trainer := threading.Thread(target=save_and_go_on)).start()
        wait_for_work()
        trainer.join(0.2)
    trainer.join()
    ck.wait()
    assert_same(store.load()["model"]["scales"], expected)


def test_with_overlap_the_caller_waits_for_no_parameter_to_be_hashed(gpu, store):
    objects = tuning(gpu)
    gpu.controls.fail("cuLaunchKernel", successes=1)
    future = Checkpointer(store, objects, overlap=True, rng=False).save()
    assert future.exception()
    # The first launch was for the buffer alone, which has eight pages and has crossed.
    assert gpu.controls["from_device"] == objects["model"].scales.nbytes + 8 * 24


def test_with_overlap_a_counted_write_fails_the_save(gpu, store):
    objects = learned_only(gpu)
    with gpu.controls.held(), torch.no_grad():
        future = Checkpointer(store, objects, overlap=True, rng=False).save()
        objects["model"].weight[7] += 1
    with pytest.raises(ckptdb.ConflictError, match="'model/weight' changed"):
        future.result()
    assert "main" not in store.branches()


def test_with_overlap_freeing_a_storage_waits_for_the_device(gpu, store, monkeypatch):
    monkeypatch.setattr(_torch_watch, "_RESIZE_WAIT_SECONDS", 0)  # That limit is for the host.
    weight = (objects := learned_only(gpu))["model"].weight
    expected = weight.detach().clone()
    with gpu.controls.held():
        future = Checkpointer(store, objects, overlap=True, rng=False).save()
        (freer := threading.Thread(target=weight.untyped_storage().resize_, args=[0])).start()
        freer.join(0.2)
    freer.join()
    assert weight.untyped_storage().nbytes() == 0
    assert_same(store.load(future.result())["model"]["weight"].detach(), expected)


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("call", ["cuLaunchKernel", "cuMemcpyAsync", "cuEventSynchronize"])
def test_a_cuda_error_fails_that_save_and_publishes_nothing(gpu, store, call, overlap):
    objects = tuning(gpu)
    with Checkpointer(store, objects, overlap=overlap) as ck:
        gpu.controls.fail(call)
        with pytest.raises(ckptdb.StorageError, match=f"{call} failed with CUDA_ERROR") as caught:
            ck.save().result()
        assert caught.value.errno == errno.ENODEV
        assert "main" not in store.branches()
        ck.save().result()
        assert ck.stats.saves == 1
    assert store.verify().ok


def test_a_follower_whose_update_a_cuda_error_has_cut_short_loads_afresh(gpu, store):
    source, model = nn.Linear(1024, 1024), nn.Linear(1024, 1024)
    store.save({"model": source.state_dict()})
    follower = Follower(store, model)
    source.weight.data[::4, ::32] += 1
    store.save({"model": source.state_dict()})
    gpu.controls.fail("cuEventSynchronize", successes=1)
    with pytest.raises(ckptdb.StorageError):
        follower.update()
    follower.update()
    assert torch.equal(model.weight, source.weight)


@pytest.mark.parametrize(
    ("spoil", "reason", "recovers"),
    [
        (lambda driver: driver.__setitem__("wrong_hash_size", 262144), "self-test", False),
        (lambda driver: driver.fail("cuModuleLoadData"), "cuModuleLoadData", False),
        (lambda driver: driver.__setitem__("pinned_limit", 0), "OUT_OF_MEMORY", True),
        (lambda driver: driver.fail("cuMemAlloc_v2", 0, OUT_OF_MEMORY), "OUT_OF_MEMORY", True),
    ],
)
def test_a_device_that_cannot_be_used_is_saved_whole_with_a_warning(store, spoil, reason, recovers):
    with simulation() as gpu:
        objects = tuning(gpu)
        spoil(gpu.controls)
        with pytest.warns(UserWarning, match=f"cuda:0 are copied whole.*{reason}"):
            Checkpointer(store, objects).save().result()
        gpu.controls.reset()
        Checkpointer(store, fresh := tuning(gpu, seed=1)).restore()
        assert_same(values_of(fresh), values_of(objects))
        assert (gpu.controls["to_device"] > 0) == recovers


def test_a_missing_compiler_is_named(store):
    class WithoutNvrtc(SimulatedGpu):
        compiler = "libnvrtc.so.1"

    with simulation(WithoutNvrtc), pytest.warns(UserWarning, match=r"libnvrtc\.so\.1"):
        store.save(torch.ones(3))
    assert_same(store.load(), torch.ones(3))


def test_the_pinned_budget_is_kept_and_checked(store, monkeypatch):
    with simulation() as gpu:
        before = gpu.controls["pinned"]
        monkeypatch.setenv("CKPTDB_PINNED_BUDGET", "1 GiB")
        with pytest.raises(ckptdb.InvalidArgumentError, match="CKPTDB_PINNED_BUDGET"):
            store.save(torch.ones(3))
        monkeypatch.setenv("CKPTDB_PINNED_BUDGET", "9000000")
        store.save_async([gpu.put(torch.randn(4_000_000), n) for n in range(2)]).result()
        assert gpu.controls["pinned"] - before <= 9_000_000
