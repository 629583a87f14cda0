"""Model folders, with transformers on the other side."""

from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers
from helpers import assert_same, run_command
from safetensors.torch import save_file

import ckptdb


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "source"
    (path / "1_Pooling").mkdir(parents=True)
    save_file({"w": torch.ones(3)}, path / "model.safetensors")
    (path / "config.json").write_text("{}")
    (path / "1_Pooling" / "config.json").write_text("[]")
    return path


def test_small_files_become_attachments_and_come_back(folder, tmp_path):
    (folder / ".git").mkdir()
    (folder / ".git" / "HEAD").write_text("hidden")
    (folder / "pytorch_model.bin").write_text("the same weights")
    with (folder / "optimizer.pt").open("wb") as large:
        large.truncate(100 << 20)
    store = ckptdb.open(folder / "store", "a")
    with pytest.warns(UserWarning, match="left out") as warned:
        ckptdb.import_file(folder, store, attachments={"note": b"mine"})
    assert sorted(str(w.message).split("/")[-1] for w in warned) == [
        "optimizer.pt': it is larger than 64 MiB",
        "pytorch_model.bin': it is another copy of the weights",
    ]
    expected = {"1_Pooling/config.json": b"[]", "config.json": b"{}", "note": b"mine"}
    assert store.snapshot().attachments == expected

    (tmp_path / "empty").mkdir()
    for out in (tmp_path / "empty", tmp_path / "new"):
        ckptdb.export_file(store.snapshot(), f"{out}/")
        assert {name: (out / name).read_bytes() for name in expected} == expected
        assert len(list(out.iterdir())) == 4
        assert out.stat().st_mode == folder.stat().st_mode
        with pytest.raises(ckptdb.ConflictError, match="exists"):
            ckptdb.export_file(store.snapshot(), out)


def test_a_broken_link_is_named(folder, store):
    (folder / "tokenizer.json").symlink_to("../blobs/gone")
    with pytest.raises(ckptdb.NotFoundError, match=r"tokenizer\.json"):
        ckptdb.import_file(folder, store)


def test_an_adapter_keeps_the_name_that_its_library_looks_for(folder, store, tmp_path):
    (folder / "config.json").rename(folder / "adapter_config.json")
    (folder / "model.safetensors").rename(folder / "adapter_model.safetensors")
    ckptdb.export_file(store.snapshot(ckptdb.import_file(folder, store)), tmp_path / "out")
    assert (tmp_path / "out" / "adapter_model.safetensors").exists()


def test_transformers_reads_our_shards_and_we_read_its(tmp_path):
    config = transformers.GPT2Config(n_layer=2, n_embd=32, n_head=2, vocab_size=500)
    model = transformers.GPT2LMHeadModel(config)
    model.save_pretrained(tmp_path / "theirs", max_shard_size="50KB")
    run_command("import", tmp_path / "theirs", tmp_path / "store")
    run_command("export", tmp_path / "store", tmp_path / "ours", "--shard-size", "80kB")
    for side in ("theirs", "ours"):
        assert len(list((tmp_path / side).glob("*.safetensors"))) > 2
    loaded = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "ours")
    assert_same(loaded.state_dict(), model.state_dict())


@pytest.mark.parametrize(
    "key",
    [
        '"dtype"',
        '"torch_dtype"',
        '"note"',
        '"part": {"dtype": "float32"}, "note"',
        '"quantization_config": null, "dtype"',
    ],
)
@pytest.mark.parametrize("tuned", ["all", "one"])
def test_an_attached_config_does_not_cast_tuned_weights_back(store, tmp_path, key, tuned):
    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=50)
    model = transformers.GPT2LMHeadModel(config).bfloat16()
    model.save_pretrained(tmp_path / "base")
    file = tmp_path / "base/config.json"
    file.write_text(file.read_text().replace('"dtype"', key))
    ckptdb.export_file(store.snapshot(ckptdb.import_file(file.parent, store)), tmp_path / "same")
    assert (tmp_path / "same/config.json").read_text() == file.read_text()

    norm = model.transformer.ln_f
    (model if tuned == "all" else norm).float()
    norm.weight.data += 1e-3  # Less than bfloat16 can show.
    store.save({"model": model.state_dict()}, attachments={"note": "tuned"})
    ckptdb.export_file(store.snapshot(), tmp_path / "tuned")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "tuned")
    assert_same(loaded.transformer.ln_f.weight, norm.weight)


@pytest.mark.long
def test_gpt2_is_imported_tuned_reloaded_and_exported(tmp_path):
    patterns = ["*.json", "*.txt", "model.safetensors"]
    cached = huggingface_hub.snapshot_download("openai-community/gpt2", allow_patterns=patterns)
    assert (Path(cached) / "model.safetensors").is_symlink()
    run_command("import", cached, tmp_path / "run", "--tag", "base")
    store = ckptdb.open(tmp_path / "run", "a", framework="torch")

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config.from_pretrained(cached))
    status = store.snapshot("base").load_into(
        model.transformer.state_dict(), root="model", strict=False
    )
    assert status.missing == []
    tokens = transformers.AutoTokenizer.from_pretrained(cached)("A checkpoint is a promise.")
    batch = torch.tensor([tokens["input_ids"]])
    base_logits = model.eval()(batch).logits
    assert_same(base_logits, transformers.GPT2LMHeadModel.from_pretrained(cached)(batch).logits)

    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-4)
    for step in range(1, 4):
        optimizer.zero_grad()
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        info = store.save(state, step=step, properties={"loss": loss})
        loaded = ckptdb.open(tmp_path / "run").load(info, mmap=step < 3)
        assert_same(loaded, state)
        assert loaded["model"]["lm_head.weight"] is loaded["model"]["transformer.wte.weight"]

    run_command("export", tmp_path / "run", tmp_path / "tuned")
    exported = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "tuned")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "tuned").decode(batch[0]) != ""
    assert exported.lm_head.weight is exported.transformer.wte.weight
    assert_same(exported(batch).logits, model.eval()(batch).logits)
    assert not torch.equal(exported(batch).logits, base_logits)
