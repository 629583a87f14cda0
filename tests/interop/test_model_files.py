"""Files of Diffusers, Stable-Baselines3 and llama.cpp, which each then load what ckptdb exports."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import diffusers
import gguf
import numpy as np
import pytest
import stable_baselines3
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
from conversions import imported
from helpers import assert_same

import ckptdb

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def store(tmp_path):
    return ckptdb.open(tmp_path / "store", "a")


@pytest.mark.parametrize("options", [{}, {"variant": "fp16"}, {"safe_serialization": False}])
def test_a_pipeline_of_diffusers(store, tmp_path, options):
    blocks = {"block_out_channels": (8,), "norm_num_groups": 4}
    unet = diffusers.UNet2DModel(
        8, down_block_types=("DownBlock2D",), up_block_types=("UpBlock2D",), **blocks
    )
    pipeline = diffusers.LDMPipeline(diffusers.VQModel(**blocks), unet, diffusers.DDIMScheduler())
    pipeline.save_pretrained(tmp_path / "in", max_shard_size="20KB", **options)
    snap = imported(store, tmp_path / "in")
    assert_same(
        dict(sorted(snap.load(root="unet").items())), dict(sorted(unet.state_dict().items()))
    )
    ckptdb.export_file(snap, tmp_path / "out")
    again = diffusers.DiffusionPipeline.from_pretrained(tmp_path / "out")
    for part in ("unet", "vqvae"):
        assert_same(getattr(again, part).state_dict(), getattr(pipeline, part).state_dict())


@pytest.mark.parametrize(("algorithm", "task"), [("PPO", "CartPole-v1"), ("SAC", "Pendulum-v1")])
def test_an_agent_of_stable_baselines(store, tmp_path, algorithm, task):
    agent = getattr(stable_baselines3, algorithm)("MlpPolicy", task).learn(120)
    agent.save(tmp_path / "agent.zip")
    snap = imported(store, tmp_path / "agent.zip")
    state = snap.load()
    for name, expected in agent.get_parameters().items():
        assert_same(state[name], expected)
    assert snap.attachments["data"] == zipfile.ZipFile(tmp_path / "agent.zip").read("data")


def write_llama(file):
    writer = gguf.GGUFWriter(file, "llama")
    width, words = 256, 32
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_context_length(32)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_block_count(1)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(words)
    writer.add_tokenizer_model("none")
    squares = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    shapes = {"token_embd": (words, width), "output_norm": (width,), "output": (words, width)}
    shapes |= {f"blk.0.{name}": (width, width) for name in squares}
    shapes |= {f"blk.0.{name}_norm": (width,) for name in ("attn", "ffn")}
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", torch.randn(shape).numpy() / np.float32(20))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_models_that_llama_cpp_quantizes_splits_and_runs(store, tmp_path):
    def llama(program, *words):
        command = [Path(os.environ["CKPTDB_LLAMA"], f"llama-{program}"), *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]

    write_llama(tmp_path / "plain.gguf")
    ckptdb.export_file(
        imported(store, tmp_path / "plain.gguf"), tmp_path / "half.gguf", dtype="fp16"
    )
    llama("bench", "-m", "half.gguf", "-p", "4", "-n", "2", "-r", "1")
    llama("quantize", "half.gguf", "small.gguf", "Q4_K_M")
    llama("gguf-split", "--split-max-tensors", "5", "small.gguf", "part")
    for source in ("small.gguf", "part-00001-of-00003.gguf"):
        ckptdb.export_file(imported(store, tmp_path / source), tmp_path / "out.gguf")
        assert (tmp_path / "out.gguf").read_bytes() == (tmp_path / "small.gguf").read_bytes()
