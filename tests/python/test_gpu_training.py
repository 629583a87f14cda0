"""Whole runs on a real GPU. One that is resumed must end as one that was never stopped."""

import os

import pytest
import torch
import torch.distributed as dist
from helpers import assert_same, run_python
from ranks import Transformer, gathered
from torch.distributed.device_mesh import init_device_mesh

import ckptdb
from ckptdb.torch import Checkpointer

DEVICE = "cuda"
pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
    pytest.mark.filterwarnings("error:.*copied whole"),
]


@pytest.fixture(autouse=True)
def deterministic(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def on_host(state):
    return torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, gathered(state))


def check_resume(path, model_of, overlap, **options):
    def run(seed, store, last, resume=False):
        model = model_of(seed)
        optimizer = torch.optim.AdamW(model.parameters(), **options)
        scaler = torch.amp.GradScaler(DEVICE, growth_interval=2)
        objects = {"model": model, "optimizer": optimizer, "scaler": scaler}
        with Checkpointer(store, objects, overlap=overlap) as ck:
            done = ck.restore().step if resume else 0
            for step in range(done + 1, last + 1):
                with torch.autocast(DEVICE, torch.bfloat16):
                    loss = model(torch.randint(Transformer.VOCABULARY, (4, 8), device=DEVICE))
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
                ck.save(step=step)
        return on_host({name: each.state_dict() for name, each in objects.items()})

    expected = run(0, path / "whole", 6)
    run(0, path / "stopped", 3)
    assert_same(run(1, path / "stopped", 6, resume=True), expected)


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("option", ["foreach", "fused", "capturable"])
def test_mixed_precision_resumes_exactly(tmp_path, option, overlap):
    check_resume(tmp_path, lambda seed: Transformer(seed).to(DEVICE), overlap, **{option: True})


@pytest.mark.parametrize("overlap", [False, True])
def test_fsdp_over_nccl_resumes_exactly(tmp_path, monkeypatch, overlap):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("nccl", f"file://{tmp_path}/meeting", world_size=1, rank=0)
    try:
        mesh = init_device_mesh(DEVICE, (1,))
        check_resume(tmp_path, lambda seed: Transformer(seed).to(DEVICE).sharded(mesh), overlap)
    finally:
        dist.destroy_process_group()


def test_a_graph_is_captured_during_a_save_and_replayed_after_a_restore(tmp_path):
    model = torch.nn.Linear(8192, 8192, device=DEVICE)
    inputs = torch.randn(4, 8192, device=DEVICE)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), Checkpointer(tmp_path, {"model": model}, overlap=True) as ck:
        expected = model(inputs)
        ck.save()
        with torch.cuda.graph(graph):
            outputs = model(inputs)
        ck.wait()
        model.weight.zero_()
        ck.restore()
    graph.replay()
    assert torch.equal(outputs, expected)


@pytest.mark.parametrize("allocator", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_other_allocators_memory_is_saved_and_filled(tmp_path, allocator):
    script = """
        import sys, warnings, ckptdb, torch
        warnings.filterwarnings("error", ".*copied whole")
        state = [torch.randn(size, device="cuda") for size in (5, 70_001, 30_000_003)]
        store = ckptdb.open(sys.argv[1], "a")
        store.save_async(state).result()
        filled = [torch.zeros_like(each) for each in state]
        store.snapshot().load_into(filled)
        print(all(map(torch.equal, filled, state)))
    """
    environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": allocator}
    assert run_python(script, tmp_path, env=environment).strip() == "True"


def test_a_file_saved_from_the_device_is_imported_and_exported(tmp_path):
    model = Transformer(0).to(DEVICE)
    torch.save({"model": model.state_dict()}, tmp_path / "in.pt")
    with ckptdb.open(tmp_path / "store", "a") as store:
        ckptdb.import_file(tmp_path / "in.pt", store)
        ckptdb.export_file(store.snapshot(), tmp_path / "out.pt")
    exported = torch.load(tmp_path / "out.pt", weights_only=True)["model"]
    assert_same(dict(exported), on_host(model.state_dict()))


def test_the_trainer_resumes_exactly(tmp_path):
    transformers = pytest.importorskip("transformers")
    from ckptdb.transformers import Trainer

    def run(seed, folder, resume=None):
        torch.manual_seed(seed)
        config = transformers.GPT2Config(n_layer=2, n_embd=64, n_head=2, vocab_size=99)
        model = transformers.GPT2LMHeadModel(config)
        data = [{"input_ids": [n, n + 1, n + 2], "labels": [n, n + 1, n + 2]} for n in range(64)]
        args = transformers.TrainingArguments(
            folder, max_steps=6, save_steps=3, bf16=True, dataloader_num_workers=2
        )
        Trainer(model, args, train_dataset=data).train(resume_from_checkpoint=resume)
        assert model.device.type == DEVICE
        return on_host(model.state_dict())

    expected = run(0, tmp_path / "whole")
    assert_same(run(1, tmp_path / "resumed", str(tmp_path / "whole/checkpoint-3")), expected)


def test_lightning_resumes_exactly(tmp_path):
    lightning = pytest.importorskip("lightning")
    from ckptdb.lightning import CheckpointIO, RandomState

    class Module(lightning.LightningModule):
        def __init__(self, seed):
            super().__init__()
            self.model = Transformer(seed)

        def training_step(self, _):
            return self.model(torch.randint(Transformer.VOCABULARY, (4, 8), device=DEVICE))

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    def run(seed, folder, epochs, resume=None):
        trainer = lightning.Trainer(
            accelerator=DEVICE,
            devices=1,
            precision="16-mixed",
            max_epochs=epochs,
            default_root_dir=folder,
            logger=False,
            plugins=[CheckpointIO()],
            callbacks=[RandomState()],
        )
        trainer.fit(module := Module(seed), [0, 1, 2], ckpt_path=resume)
        return on_host(module.state_dict()), trainer.checkpoint_callback.best_model_path

    expected, _ = run(0, tmp_path / "whole", 2)
    _, stopped = run(0, tmp_path / "stopped", 1)
    assert_same(run(1, tmp_path / "stopped", 2, stopped)[0], expected)


def test_jax_saves_donated_arrays_and_restores_them_to_the_device(tmp_path):
    pytest.importorskip("jax")
    script = """
        import sys, ckptdb, jax, jax.numpy as jnp
        def start():
            key = jax.random.key(0)
            return {"w": jax.random.normal(key, (2048, 2048), jnp.bfloat16), "key": key}
        def train(state):
            key, draw = jax.random.split(state["key"])
            return {"w": state["w"] + jax.random.normal(draw, (2048,), jnp.bfloat16), "key": key}
        train, state = jax.jit(train, donate_argnums=0), start()
        with ckptdb.jax.Checkpointer(sys.argv[1]) as ck:
            for step in range(3):
                ck.save(step, state)
                state = train(state)
            ck.wait()
            resumed = train(ck.restore(start()))
        print(resumed["w"].device.platform, (resumed["w"] == state["w"]).all())
    """
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    assert run_python(script, tmp_path, env=environment).split() == ["gpu", "True"]
