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


WIDTH, WORDS = 256, 32
SQUARES = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
BLOCKS = {
    "llama": {f"{name}.weight": (WIDTH, WIDTH) for name in SQUARES} | {"ffn_norm.weight": (WIDTH,)},
    "mamba": {
        "ssm_in.weight": (4 * WIDTH, WIDTH),
        "ssm_conv1d.weight": (2 * WIDTH, 4),
        "ssm_conv1d.bias": (2 * WIDTH,),
        "ssm_x.weight": (2 + 2 * 16, 2 * WIDTH),
        "ssm_dt.weight": (2 * WIDTH, 2),
        "ssm_dt.bias": (2 * WIDTH,),
        "ssm_a": (2 * WIDTH, 16),
        "ssm_d": (2 * WIDTH,),
        "ssm_out.weight": (WIDTH, 2 * WIDTH),
    },
}


def write_gguf(file, family):
    writer = gguf.GGUFWriter(file, family)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_context_length(32)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH if family == "llama" else 0)
    writer.add_block_count(1)
    writer.add_head_count(4 if family == "llama" else 0)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(WORDS)
    writer.add_tokenizer_model("none")
    if family == "mamba":
        writer.add_ssm_conv_kernel(4)
        writer.add_ssm_inner_size(2 * WIDTH)
        writer.add_ssm_state_size(16)
        writer.add_ssm_time_step_rank(2)
    shapes = {f"{name}.weight": (WORDS, WIDTH) for name in ("token_embd", "output")}
    shapes |= {f"{name}_norm.weight": (WIDTH,) for name in ("output", "blk.0.attn")}
    shapes |= {f"blk.0.{name}": shape for name, shape in BLOCKS[family].items()}
    for name, shape in shapes.items():
        writer.add_tensor(name, torch.randn(shape).numpy() / np.float32(20))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("family", BLOCKS)
def test_models_that_llama_cpp_quantizes_splits_and_runs(store, tmp_path, family):
    def llama(program, *words):
        command = [Path(os.environ["CKPTDB_LLAMA"], f"llama-{program}"), *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]

    write_gguf(tmp_path / "plain.gguf", family)
    ckptdb.export_file(
        imported(store, tmp_path / "plain.gguf"), tmp_path / "half.gguf", dtype="fp16"
    )
    llama("bench", "-m", "half.gguf", "-p", "4", "-n", "2", "-r", "1")
    llama("quantize", "half.gguf", "small.gguf", "Q4_K_M")
    llama("gguf-split", "--split-max-tensors", "5", "small.gguf", "part")
    for source in ("small.gguf", "part-00001-of-00003.gguf"):
        ckptdb.export_file(imported(store, tmp_path / source), tmp_path / "out.gguf")
        assert (tmp_path / "out.gguf").read_bytes() == (tmp_path / "small.gguf").read_bytes()
