"""Hugging Face folders as people have them: variants, adapters, pipelines, pointers and the hub."""

import functools
import json
import os
import subprocess
import warnings

import accelerate
import peft
import pytest
import torch
import transformers
from conversions import assert_import_refused, contents_of, imported
from helpers import COMMAND, assert_same, run_command
from hub import serving_hub
from safetensors.torch import load_file, save_file

import ckptdb

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


def gpt2():
    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=50, n_positions=8)
    return transformers.GPT2LMHeadModel(config)


def make(folder, files):
    """A number stands for weights that have that value."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        else:
            write = save_file if "safetensors" in name.lower() else torch.save
            write({"w": torch.full((2,), float(content))}, path)
    return folder


def index_of(shard):
    return json.dumps({"weight_map": {"w": shard}})


def imported_with_notes(store, source, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        snap = imported(store, source, **options)
    return snap, dict(
        str(w.message).removeprefix(f"left out '{source}/").split("': ") for w in caught
    )


@pytest.mark.parametrize(
    "files",
    [
        {"pytorch_model.bin": 1, "value_head.safetensors": 2},
        {"model.safetensors": 1, "consolidated.safetensors": 2, "pytorch_model.bin": 2},
        {"model.safetensors": 1, "model.fp16.safetensors": 2, "adapter_model.safetensors": 2},
        {"pytorch_model.bin": 1, "model.fp16.safetensors": 2},
        {"model.fp16.safetensors": 1, "pytorch_model.fp16.bin": 2, "other.safetensors": 2},
        {"adapter_model.bin": 1, "value_head.safetensors": 2},
        {"diffusion_pytorch_model.bin": 1},
        {"MODEL.SAFETENSORS": 1, "other.safetensors": 2},
        {"only.safetensors": 1, "training_args.bin": 2, "sub/model.safetensors": 2},
        {"pytorch_model.bin": 1, "model-00001-of-00002.safetensors": 2},
        *(
            {index: index_of(shard), shard: 1, "value_head.safetensors": 2}
            for index, shard in [
                ("model.safetensors.index.fp16.json", "model.fp16-00001-of-00001.safetensors"),
                ("model.safetensors.fp16.index.json", "model-00001-of-00001.fp16.safetensors"),
                ("model.safetensors.index.json", "model.safetensors-00001-of-00001.safetensors"),
                ("pytorch_model.bin.index.fp16.json", "pytorch_model.fp16-00001-of-00001.bin"),
            ]
        ),
    ],
    ids=" ".join,
)
def test_the_weights_are_those_that_a_library_would_load(store, tmp_path, files):
    snap, notes = imported_with_notes(store, make(tmp_path / "in", files))
    assert_same(snap.load(), {"model": {"w": torch.ones(2)}})
    assert {*notes, *snap.attachments} == {name for name, content in files.items() if content == 2}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["a.safetensors", "b.safetensors"], "name the file.*'a.safetensors', 'b.safetensors'"),
        (["model.bf16.safetensors", "model.fp16.safetensors"], "--variant.*bf16.*fp16"),
        (["best.pt", "ema.safetensors"], "name one of 'ema.safetensors', 'best.pt'"),
        (["a.pt", "b.ckpt", "c/model.safetensors"], "'a.pt', 'b.ckpt', 'c'; name one"),
    ],
)
def test_an_ambiguous_folder_lists_the_candidates(tmp_path, files, cause):
    folder = make(tmp_path / "in", dict.fromkeys(files, 1) | {"notes.txt": "text"})
    assert_import_refused(folder, tmp_path, ckptdb.InvalidArgumentError, cause)


def test_a_sharded_variant_that_transformers_wrote(store, tmp_path):
    model, folder = gpt2(), tmp_path / "in"
    model.save_pretrained(folder)
    model.half().save_pretrained(folder, variant="fp16", max_shard_size="1KB")
    run_command("import", folder, store.path, "--variant", "fp16")
    assert sorted(store.snapshot().attachments) == ["config.json", "generation_config.json"]
    ckptdb.export_file(store.snapshot(), tmp_path / "out")
    assert_same(type(model).from_pretrained(tmp_path / "out").state_dict(), model.state_dict())
    assert_import_refused(folder, tmp_path, ckptdb.NotFoundError, "variant 'bf16'", variant="bf16")


def test_a_cast_is_written_into_the_config(store, tmp_path):
    (model := gpt2()).save_pretrained(tmp_path / "in")
    ckptdb.export_file(imported(store, tmp_path / "in"), tmp_path / "out", dtype="bfloat16")
    assert_same(
        type(model).from_pretrained(tmp_path / "out").state_dict(), model.bfloat16().state_dict()
    )


def test_a_folder_of_mixed_dtypes_keeps_its_config(store, tmp_path):
    model = gpt2().bfloat16()
    model.transformer.ln_f.float()
    model.save_pretrained(tmp_path / "in")
    ckptdb.export_file(imported(store, tmp_path / "in"), tmp_path / "out")
    assert (tmp_path / "out/config.json").read_text() == (tmp_path / "in/config.json").read_text()


def test_tensors_are_pytorchs_if_their_source_is(store, tmp_path):
    folder = make(tmp_path / "in", {"model.safetensors": 1})
    save_file({"w": torch.ones(2)}, tmp_path / "pt.safetensors", {"format": "pt"})
    sources = [folder, tmp_path / "pt.safetensors", folder / "model.safetensors"]
    kinds = [type(imported(store, each).load()["model"]["w"]).__name__ for each in sources]
    assert kinds == ["Tensor", "Tensor", "ndarray"]


def test_an_adapter_beside_a_config_stays_an_adapter(store, tmp_path):
    base = gpt2()
    base.save_pretrained(tmp_path / "base")
    config = peft.LoraConfig(
        target_modules=["c_attn"], init_lora_weights=False, fan_in_fan_out=True
    )
    model = peft.get_peft_model(base, config).eval()
    model.save_pretrained(tmp_path / "in")
    base.config.save_pretrained(tmp_path / "in")
    first = imported(store, tmp_path / "in")
    for at, snap in enumerate([first, store.snapshot(store.save(first.load()))]):
        ckptdb.export_file(snap, out := tmp_path / f"out{at}")
        assert contents_of(out).keys() == contents_of(tmp_path / "in").keys()
        again = peft.PeftModel.from_pretrained(type(base).from_pretrained(tmp_path / "base"), out)
        assert_same(again(torch.tensor([[1, 2]])).logits, model(torch.tensor([[1, 2]])).logits)


PIPELINE = {
    "model_index.json": "{}",
    "unet/config.json": '{"_diffusers_version": "0.30"}',
    "unet/diffusion_pytorch_model.safetensors": 1,
    "unet/diffusion_pytorch_model.fp16.safetensors": 2,
    "text_encoder/config.json": "{}",
    "text_encoder/pytorch_model.bin": 3,
    "tokenizer/vocab.json": "{}",
}


def test_a_pipeline_has_a_key_for_each_part(store, tmp_path):
    folder = make(tmp_path / "in", PIPELINE)
    snap, notes = imported_with_notes(store, folder, variant="fp16")
    assert list(notes) == ["unet/diffusion_pytorch_model.safetensors"]
    state = {"text_encoder": {"w": torch.full((2,), 3.0)}, "unet": {"w": torch.full((2,), 2.0)}}
    assert_same(snap.load(), state)

    state["unet"]["w"] += 1
    ckptdb.export_file(store.snapshot(store.save(state)), out := tmp_path / "out")
    weights = {"unet/diffusion_pytorch_model.safetensors", "text_encoder/model.safetensors"}
    assert contents_of(out).keys() == weights | {name for name in PIPELINE if name.endswith("json")}
    for name in weights:
        assert_same(load_file(out / name), state[name.partition("/")[0]])

    ckptdb.export_file(store.snapshot(), tmp_path / "unet", root="unet")
    assert contents_of(tmp_path / "unet") == contents_of(out / "unet")
    with pytest.warns(UserWarning, match="'text_encoder', a part.*no tensors"):
        ckptdb.export_file(store.snapshot(store.save({"unet": state["unet"]})), tmp_path / "part")


def test_a_part_of_a_pipeline_without_weights_is_named(store, tmp_path):
    folder = make(tmp_path / "in", PIPELINE | {"vae/config.json": "{}"})
    snap, notes = imported_with_notes(store, folder)
    assert list(notes) == ["unet/diffusion_pytorch_model.fp16.safetensors", "vae"]
    assert "no weights" in notes["vae"]
    assert "vae/config.json" in snap.attachments


def test_a_trainers_optimizer_is_part_of_the_state(store, tmp_path):
    folder = make(
        tmp_path / "in",
        {"model.safetensors": 1, "optimizer.pt": 2, "checkpoint-1/trainer_state.json": "{}"},
    )
    snap, notes = imported_with_notes(store, folder)
    assert (snap.names(), list(notes)) == (["model/w", "optimizer/w"], ["checkpoint-1"])
    ckptdb.export_file(snap, tmp_path / "all")
    assert_same(torch.load(tmp_path / "all/optimizer.pt"), torch.load(folder / "optimizer.pt"))
    ckptdb.export_file(snap, tmp_path / "model", root="model")
    assert os.listdir(tmp_path / "model") == ["model.safetensors"]


@pytest.mark.parametrize(
    "name", ["tokenizer.model", "sub/picture.png", "optimizer.pt", "pytorch_model.bin"]
)
def test_a_pointer_is_named_and_never_attached(store, tmp_path, name):
    snap, notes = imported_with_notes(
        store, make(tmp_path / "in", {"model.safetensors": 1, name: POINTER})
    )
    assert "Git LFS pointer" in notes[name]
    assert snap.attachments == {}


@pytest.mark.parametrize(
    "files",
    [
        {"pytorch_model.bin": POINTER},
        {"model.safetensors.index.json": POINTER},
        {"pytorch_model.bin.index.json": index_of("a.bin"), "a.bin": POINTER},
        PIPELINE | {"unet/diffusion_pytorch_model.safetensors": POINTER},
    ],
    ids=lambda files: next(name for name in files if files[name] == POINTER),
)
def test_a_pointer_in_place_of_the_weights_is_refused(tmp_path, files):
    name = next(name for name in files if files[name] == POINTER)
    assert_import_refused(
        make(tmp_path / "in", files), tmp_path, ckptdb.Error, f"{name}' is a Git LFS"
    )


def import_from(hub, store, cache, url, **variables):
    environment = {"HF_ENDPOINT": hub.url, "HF_HOME": str(cache), "HF_TOKEN": "dummy"}
    return subprocess.run(
        [COMMAND, "import", url, store.path],
        env=os.environ | environment | variables,
        capture_output=True,
        text=True,
    )


@pytest.mark.slow
def test_only_what_is_needed_comes_from_the_hub(store, tmp_path):
    folder = make(tmp_path / "hub/owner/pipeline", PIPELINE | {".gitattributes": "", "a[1].pt": 4})

    with serving_hub(tmp_path / "hub") as hub:
        command = functools.partial(import_from, hub, store, tmp_path / "cache")
        done = command("hf://owner/pipeline")
        assert done.returncode == 0, done.stderr
        assert (
            done.stderr.count("left out 'hf://owner/pipeline/unet/diffusion_pytorch_model.fp16")
            == 1
        )
        unneeded = {".gitattributes", "unet/diffusion_pytorch_model.fp16.safetensors"}
        assert hub.downloaded == contents_of(folder).keys() - unneeded
        for url, name, value in [
            ("hf://owner/pipeline", "unet/w", 1),
            ("hf://owner/pipeline@main/text_encoder/", "model/w", 3),
            ("hf://owner/pipeline/a[1].pt", "model/w", 4),
        ]:
            assert command(url).returncode == 0
            assert store.snapshot().tensor(name)[0] == value
        assert "hf://owner/other was not found" in command("hf://owner/other").stderr
        assert "no file or folder" in command("hf://owner/pipeline/vae").stderr
    assert command("hf://owner/pipeline", HF_HUB_OFFLINE="1").returncode == 0
    assert store.snapshot().names() == ["text_encoder/w", "unet/w"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("below", "path", "key"), [("", "", "model"), ("sub/", "sub", "model"), ("sub/", "", "sub")]
)
def test_the_weights_that_a_config_names_come_from_the_hub(store, tmp_path, below, path, key):
    config = json.dumps({"transformers_weights": "model.ema.safetensors"})
    files = {"config.json": config, "model.safetensors": 1, "model.ema.safetensors": 2}
    make(tmp_path / "hub/owner/model" / below, files)
    make(tmp_path / "hub/owner/model", {"model_index.json": "{}"} if below else {})
    with serving_hub(tmp_path / "hub") as hub:
        done = import_from(hub, store, tmp_path / "cache", f"hf://owner/model/{path}")
    assert done.returncode == 0, done.stderr
    assert f"{below}model.safetensors" not in hub.downloaded
    assert store.snapshot().tensor(f"{key}/w")[0] == 2


@pytest.mark.long
def test_a_model_of_the_real_hub(store, tmp_path):
    name = "distilbert/distilgpt2"
    ckptdb.export_file(imported(store, f"hf://{name}"), tmp_path / "out")
    models = [
        transformers.AutoModelForCausalLM.from_pretrained(each) for each in (tmp_path / "out", name)
    ]
    assert_same(models[0].state_dict(), models[1].state_dict())


@pytest.mark.parametrize("safely", [True, False])
def test_each_model_and_optimizer_of_accelerate_comes_back(store, tmp_path, safely):
    def prepared():
        accelerator = accelerate.Accelerator(cpu=True)
        models = accelerator.prepare(torch.nn.Linear(3, 3), torch.nn.Linear(3, 1))
        optimizers = accelerator.prepare(*(torch.optim.Adam(each.parameters()) for each in models))
        return accelerator, [*models, *optimizers]

    accelerator, saved = prepared()
    saved[1](saved[0](torch.ones(3))).backward()
    saved[2].step(), saved[3].step()
    accelerator.save_state(tmp_path / "in", safe_serialization=safely)
    snap, notes = imported_with_notes(store, tmp_path / "in")
    assert (list(snap.load()), notes) == (["model", "model_1", "optimizer", "optimizer_1"], {})
    ckptdb.export_file(snap, tmp_path / "out")
    torch.testing.assert_close(snap.load(root="model_1"), saved[1].state_dict(), rtol=0, atol=0)
    accelerator, loaded = prepared()
    accelerator.load_state(tmp_path / "out")
    assert_same(*([each.state_dict() for each in objects] for objects in (loaded, saved)))


def test_other_weights_are_not_taken_for_copies(store, tmp_path):
    others = ["model_mtp.safetensors", "pytorch_model_head.bin", "speech_tokenizer.onnx"]
    folder = make(tmp_path / "in", dict.fromkeys(["model.safetensors", *others], 1))
    snap, notes = imported_with_notes(store, folder)
    assert (sorted(snap.attachments), notes) == (others, {})


def test_the_weights_that_a_config_names(store, tmp_path):
    model, folder = gpt2(), tmp_path / "in"
    model.save_pretrained(folder)
    (folder / "model.safetensors").rename(tmp_path / "named")
    gpt2().save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    config["transformers_weights"] = "named.safetensors"
    (folder / "config.json").write_text(json.dumps(config))
    assert_import_refused(folder, tmp_path, ckptdb.NotFoundError, "named.safetensors")
    (tmp_path / "named").rename(folder / "named.safetensors")
    ckptdb.export_file(imported_with_notes(store, folder)[0], tmp_path / "out")
    for each in (folder, tmp_path / "out"):
        assert_same(type(model).from_pretrained(each).state_dict(), model.state_dict())
    weights = imported(store, folder, format="safetensors").load(root="model")
    torch.testing.assert_close(weights, load_file(folder / "named.safetensors"), rtol=0, atol=0)


def test_a_model_in_the_hubs_cache(store, tmp_path):
    files = {
        "refs/main": "b2",
        "snapshots/a1/model.safetensors": 1,
        "snapshots/b2/model.safetensors": 2,
    }
    assert imported(store, make(tmp_path / "models--a--b", files)).load(root="model/w")[0] == 2
