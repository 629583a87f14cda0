"""The parts of the vLLM plug-in that need no vLLM. tests/interop has those that do."""

import importlib.metadata
import json
import random
from pathlib import Path

import pytest
import torch
import xxhash
from helpers import assert_same, rot

import ckptdb
from ckptdb.torch._model_folder import ModelFolder
from ckptdb.vllm import _config, _weights
from ckptdb.vllm._completeness import WriteCounter
from ckptdb.vllm._lazy import LazyWeight

CONFIG = {"model_type": "llama", "rope_theta": 10.0, "tie_word_embeddings": True, "use_cache": True}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def save(store, weights, **settings):
    config = {name: value for name, value in (CONFIG | settings).items() if value is not None}
    files = {"config.json": json.dumps(config), "templates/chat.jinja": "text"}
    return ModelFolder(store.snapshot(store.save({"model": weights}, attachments=files)))


def test_the_package_declares_its_entry_point():
    (point,) = importlib.metadata.entry_points(group="vllm.general_plugins", name="ckptdb")
    assert callable(point.load())


@pytest.mark.each_place
def test_the_arguments_are_plain_data_and_name_one_folder_for_the_same_files(store):
    save(store, {"w": torch.ones(2)})
    store.tag("first")
    save(store, {"w": torch.zeros(2)})
    head, first = (ckptdb.vllm.arguments(store.path, ref) for ref in (None, "first"))
    assert json.loads(json.dumps(head)) == head
    options = {"path": str(store.path), "ref": 1}
    assert first == {**head, "model_loader_extra_config": options}
    assert head["model_loader_extra_config"] == options | {"ref": 2, "branch": "main"}

    folder = Path(head["model"])
    assert folder.parent.stat().st_mode & 0o077 == 0
    (folder / "config.json").write_text("{")
    assert ckptdb.vllm.arguments(store.path) == head
    assert json.loads((folder / "config.json").read_text()) == CONFIG
    assert (folder / "templates/chat.jinja").read_text() == "text"
    save(store, {"w": torch.zeros(2)}, rope_theta=1)
    assert ckptdb.vllm.arguments(store.path)["model"] != head["model"]


def test_a_snapshot_with_no_config_or_with_an_adapter_is_refused(store):
    store.save({"model": {"w": torch.ones(2)}})
    with pytest.raises(ckptdb.NotFoundError, match=r"config\.json"):
        ckptdb.vllm.arguments(store.path)
    store.save({"model": {"w": torch.ones(2)}}, attachments={"adapter_config.json": "{}"})
    with pytest.raises(ckptdb.UnsupportedError, match="adapter"):
        ckptdb.vllm.arguments(store.path)


def rename_attachment(manifest, old, new):
    """To a name of the same length, with every checksum made right."""
    before = manifest.read_bytes()
    after = before.replace(old, new)
    size = int.from_bytes(before[12:16], "little")

    def hash_of(data):
        return xxhash.xxh3_128_intdigest(data).to_bytes(16, "little")

    # First the block that has the name, and then the directory that has the block.
    for _ in range(2):
        for at in range(16, len(before) - 16):
            start, length = (int.from_bytes(before[n : n + 8], "little") for n in (at - 16, at - 8))
            part = slice(size + start, size + start + length)
            if 0 < length <= len(before) and before[at : at + 16] == hash_of(before[part]):
                after = after[:at] + hash_of(after[part]) + after[at + 16 :]
    manifest.chmod(0o644)
    manifest.write_bytes(after[: size - 16] + hash_of(after[: size - 16]) + after[size:])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["../../../out", "//tmp/outout", "a/../../../o"])
def test_an_attachments_name_cannot_lead_outside_its_folder(store, tmp_path, name):
    import transformers

    store.save({"model": {"w": torch.ones(2)}}, attachments={"a" * 12: "x", "config.json": "{}"})
    rename_attachment(store.path / "snapshots/1.0", b"a" * 12, name.encode())
    with pytest.raises(ckptdb.CorruptionError, match="not a safe name"):
        ckptdb.vllm.arguments(store.path)
    with pytest.raises(ckptdb.CorruptionError, match="not a safe name"):
        ckptdb.transformers.from_pretrained(transformers.AutoConfig, store.path)
    assert not (tmp_path / "cache").exists()


def test_an_output_layer_that_differs_is_not_tied_whatever_the_config_says(store):
    table = torch.randn(9, 4)
    tied = save(store, {"embed.weight": table, "lm_head.weight": table.clone()})
    assert _config.served_config(tied) == CONFIG
    untied = save(store, {"embed.weight": table, "lm_head.weight": table + 1})
    folder = Path(ckptdb.vllm.arguments(store.path)["model"])
    assert json.loads((folder / "config.json").read_text())["tie_word_embeddings"] is False
    with pytest.raises(ckptdb.InvalidArgumentError, match="tie_word_embeddings"):
        _config.check_same_model(CONFIG, untied)


def test_only_a_setting_that_changes_the_logits_makes_another_model(store):
    _config.check_same_model(CONFIG, save(store, {"w": torch.ones(1)}, use_cache=False, new=1))
    as_on_the_hub = {"model_type": "llama", "rope_theta": 20.0, "tie_word_embeddings": True}
    renamed = {"rope_theta": None, "rope_parameters": {"rope_theta": 10.0, "rope_type": "default"}}
    for served, settings, name in (
        (as_on_the_hub, renamed, "rope_theta"),
        (CONFIG, {"rms_norm_eps": 0.1}, "rms_norm_eps"),
    ):
        with pytest.raises(ckptdb.InvalidArgumentError, match=name):
            _config.check_same_model(served, save(store, {"w": torch.ones(1)}, **settings))


def lazy_over(tensor, boxes):
    def read(box):
        boxes.append(box)
        return tensor[tuple(slice(*bounds) for bounds in box)]

    return LazyWeight.of(tensor.shape, tensor.dtype, read)


def random_operation(shape, rng):
    dim = rng.randrange(len(shape))
    start = rng.randrange(shape[dim])
    length, step = rng.randint(1, shape[dim] - start), rng.randint(1, 3)
    return rng.choice(
        [
            lambda each: each.narrow(dim, start, length),
            lambda each: each[(slice(None),) * dim + (slice(start, None, step),)],
            lambda each: each.select(dim, start).unsqueeze(0),
            lambda each: each.transpose(0, dim),
            lambda each: each.chunk(2, dim)[-1],
            lambda each: each.reshape(-1),
            lambda each: each.reshape(shape[-1], -1),
            lambda each: each.unsqueeze(0).expand(2, *shape),
            lambda each: each.contiguous(),
            lambda each: each.data.to("cpu"),
            lambda each: each.view(torch.int32).view(torch.float32),
            lambda each: torch.cat([each, each * 2]),
            lambda each: each.clone().add_(1),
        ]
    )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_lazy_weight_gives_what_the_tensor_gives(mode):
    rng = random.Random(0)
    with mode():
        for _ in range(400):
            expected = torch.randn([rng.choice([1, 2, 6]) for _ in range(rng.randint(1, 4))])
            lazy = lazy_over(expected.clone(), [])
            for _ in range(4):
                operation = random_operation(expected.shape, rng)
                lazy, expected = operation(lazy), operation(expected)
            assert_same(torch.empty(expected.shape).copy_(lazy), expected)
            assert lazy.tolist() == expected.tolist()


def test_a_lazy_weight_reads_only_its_box_and_never_writes_to_it():
    stored, boxes = torch.randn(8, 6), []
    original, lazy = stored.clone(), lazy_over(stored, boxes)
    torch.empty(6, 2, device="meta").copy_(part := lazy.t().narrow(1, 4, 2))
    assert boxes == []
    torch.empty(6, 2).copy_(part)
    assert boxes == [((4, 6), (0, 6))]

    lazy[5].mul_(2)
    assert_same(stored, original)
    original[5] *= 2
    assert_same(part.clone().contiguous(), original.t()[:, 4:6].contiguous())


def take(weights):
    """As the second of two ranks would."""
    parts = {"rows": lambda each: each[512:], "columns": lambda each: each[:, 256:]}
    return {
        key: parts[key.split(".")[-1]](each).clone()
        for key, each in weights
        if not key.endswith("mask")
    }


@pytest.mark.each_place
def test_a_rank_reads_its_boxes_and_then_only_what_changes_in_them(store):
    weights = {"rows": torch.randn(1024, 1024), "columns": torch.randn(512, 512)}
    save(store, weights | {"mask": torch.randn(1024, 1024)})
    reader = ckptdb.open(store.path, cache_limit=0)
    rank = _weights.RankWeights(ModelFolder(reader.snapshot()), keeps=True)
    assert_same(take(rank.stream()), take(weights.items()))
    assert reader.stats.bytes_read < 3.2 * 2**20

    # A trainer's state_dict has a prefix that the hub's file lacked, and no mask.
    for limit in (3.2 * 2**20, 200_000):
        for tensor in weights.values():
            tensor[::10, ::10] += 1
        save(store, {f"base.{key}": each for key, each in weights.items()})
        before = reader.stats.bytes_read
        rank.move_to(ModelFolder(reader.snapshot()), lambda: None)
        assert_same(take(rank.stream()), take(weights.items()))
        assert reader.stats.bytes_read - before < limit


def test_a_rank_keeps_its_weights_if_the_next_snapshot_is_damaged_or_does_not_fit(store):
    def refuse():
        raise ckptdb.Error("another rank has failed")

    weights = {"rows": torch.randn(1024, 8), "columns": torch.randn(512, 512)}
    rank = _weights.RankWeights(save(store, weights), keeps=True)
    held = take(rank.stream())
    changed = {key: each + 1 for key, each in weights.items()}
    damaged = save(store, changed)
    rot(store.path, changed["columns"])
    for files, message in (
        (damaged, "damaged"),
        (save(store, {"rows": changed["rows"]}), "lacks 'columns'"),
        (save(store, changed | {"columns": torch.ones(2)}), "'columns' has shape"),
        (save(store, {key: each + 2 for key, each in weights.items()}), "another rank"),
    ):
        with pytest.raises(ckptdb.Error, match=message):
            rank.move_to(files, refuse)
        assert_same(take(rank.stream()), held)


def test_a_parameter_that_is_filled_only_in_part_is_found():
    model = torch.nn.Linear(4, 6)
    with WriteCounter(model) as counter:
        model.weight.data[:4].copy_(torch.ones(4, 4))
        assert counter.unfilled({"weight"}) == ["weight", "bias"]
        model.weight.data[4:].fill_(0)
    assert counter.unfilled({"weight", "bias"}) == []
