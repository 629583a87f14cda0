"""Filling modules, following a trainer, and the budgets of mappings."""

import resource
import threading

import numpy as np
import pytest
import torch
from helpers import assert_same, is_mapped_from, run_python
from torch import nn

import ckptdb

pytestmark = pytest.mark.each_place


class Model(nn.Module):
    def __init__(self, tied=True):
        super().__init__()
        self.embed = nn.Embedding(300, 256)
        self.norm = nn.BatchNorm1d(256)
        self.rnn = nn.GRU(256, 256)
        self.head = nn.Linear(256, 300)
        self.head.bias.requires_grad_(False)
        if tied:
            self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.rnn(self.norm(self.embed(tokens)))[0])


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("tied_in", ["both", "module", "snapshot"])
def test_a_module_is_filled_and_tied(store, mmap, device, tied_in):
    source = Model()
    source(torch.arange(9))
    state = source.state_dict()
    if tied_in == "module":
        del state["embed.weight"]
    store.save({"model": state})
    with torch.device(device):
        model = Model(tied=tied_in != "snapshot")
    before = model.norm.weight
    status = ckptdb.torch.load_module(model, store.snapshot(), mmap=mmap)
    assert (status.missing, status.unexpected) == ([], [])
    assert_same(model.state_dict(), source.state_dict())
    assert model.head.weight is model.embed.weight
    assert (model.norm.weight is before) == (device == "cpu" and not mmap)
    assert is_mapped_from(store, model.embed.weight) == mmap
    assert (model.head.weight.requires_grad, model.head.bias.requires_grad) == (True, False)
    assert_same(model(torch.arange(9)), source(torch.arange(9)))


def test_nothing_is_changed_or_left_on_meta_if_something_is_wrong(store):
    good = nn.Linear(2, 3).state_dict()
    for state, error, text in [
        ({"weight": good["weight"]}, KeyError, "'bias'.*meta device"),
        ({f"net.{key}": value for key, value in good.items()}, KeyError, "it has 'net.weight'"),
        (good | {"bias": torch.ones(4)}, ValueError, r"'model/bias' has shape \[4\]"),
    ]:
        module = nn.Linear(2, 3, device="meta")
        with pytest.raises(error, match=text):
            ckptdb.torch.load_module(module, store.snapshot(store.save({"model": state})))
        assert module.weight.is_meta


def test_a_non_persistent_buffer_needs_values_from_somewhere(store):
    def build(device):
        module = nn.Linear(2, 3, device="meta")
        module.register_buffer("mask", torch.ones(2, device=device), persistent=False)
        return module

    state = nn.Linear(2, 3).state_dict()
    without = store.snapshot(store.save({"model": state}))
    ckptdb.torch.load_module(build("cpu"), without)
    with pytest.raises(ckptdb.NotFoundError, match=r"'mask'.*non-persistent"):
        ckptdb.torch.load_module(build("meta"), without)
    store.save({"model": state | {"mask": torch.zeros(2)}})
    ckptdb.torch.load_module(module := build("meta"), store.snapshot())
    assert module.mask.tolist() == [0, 0]
    assert "mask" not in module.state_dict()


@pytest.mark.parametrize("mmap", [False, True])
def test_tensors_that_differ_cannot_fill_a_tie(store, mmap):
    store.save({"model": Model(tied=False).state_dict()})
    with pytest.raises(ckptdb.InvalidArgumentError, match="tied in the module"):
        ckptdb.torch.load_module(Model(), store.snapshot(), mmap=mmap)


def test_extra_state_lazy_modules_and_spare_names(store):
    class Noted(nn.Sequential):
        note = None

        def get_extra_state(self):
            return {"note": self.note}

        def set_extra_state(self, state):
            self.note = state["note"]

    weights = nn.Sequential(nn.Linear(2, 3)).state_dict()
    store.save(weights | {"_extra_state": {"note": "kept"}, "spare": torch.ones(1)})
    with pytest.warns(UserWarning, match="no place for 'spare'"):
        status = ckptdb.torch.load_module(
            module := Noted(nn.LazyLinear(3)), store.snapshot(), root=""
        )
    assert (module.note, status.unexpected) == ("kept", ["spare"])
    assert_same(module[0].weight.data, weights["0.weight"])


@pytest.mark.parametrize("mmap", [False, True])
def test_nothing_stays_on_meta_however_a_module_holds_it(store, mmap):
    def detach(module, state, prefix, metadata):
        state["weight"] = state["weight"].detach()

    def build(device):
        module = nn.Linear(4, 4, device=device)
        module.register_state_dict_post_hook(detach)
        module.bias.no_decay = True
        return module

    source = build("cpu")
    snap = store.snapshot(store.save({"model": source.state_dict()}))
    ckptdb.torch.load_module(module := build("meta"), snap, mmap=mmap)
    assert_same(module.state_dict(), source.state_dict())
    assert module.bias.no_decay

    module = build("meta")
    module.scale = torch.eye(4, device="meta")
    with pytest.raises(ckptdb.NotFoundError, match="'scale' would be left on the meta device"):
        ckptdb.torch.load_module(module, snap, mmap=mmap)


def test_llama_is_served_with_only_its_parameters_on_meta(store):
    import accelerate
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=99, hidden_size=64, intermediate_size=64, num_hidden_layers=1
    )
    expected = transformers.LlamaForCausalLM(config)
    store.save({"model": expected.state_dict()})
    with accelerate.init_empty_weights():
        model = transformers.LlamaForCausalLM(config)
    ckptdb.torch.load_module(model, store.snapshot(), mmap=True)
    assert_same(model(torch.arange(9)[None]).logits, expected(torch.arange(9)[None]).logits)


def test_hub_weights_are_served_from_their_mappings(store):
    transformers = pytest.importorskip("transformers")
    from huggingface_hub import hf_hub_download

    name = "distilbert/distilgpt2"
    expected = transformers.AutoModelForCausalLM.from_pretrained(name)
    ckptdb.import_file(hf_hub_download(name, "model.safetensors"), store)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(expected.config).eval()
    with pytest.warns(UserWarning, match=r"attn\.bias"):
        ckptdb.torch.load_module(model, store.snapshot(), mmap=True)
    assert all(is_mapped_from(store, parameter) for parameter in model.parameters())
    tokens = torch.arange(100, 110)[None]
    assert_same(model(tokens).logits, expected(tokens).logits)


def test_diff_names_what_differs(store, tmp_path):
    same = np.ones(100_000)
    old = store.save({"same": same, "bits": np.zeros(2), "type": np.zeros(2), "gone": same})
    new = {"same": same, "bits": -np.zeros(2), "type": np.zeros(2, "i8"), "new": same}
    snap = store.snapshot(store.save(new))
    diff = snap.diff(old)
    assert (diff.added, diff.removed, diff.changed) == (["new"], ["gone"], ["bits", "type"])
    assert list(diff) == ["bits", "gone", "new", "type"]
    assert store.snapshot(old).diff(snap).added == ["gone"]
    other = ckptdb.open(tmp_path / "other", "a")
    assert not snap.diff(other.snapshot(other.save(new)))
    with pytest.raises(ckptdb.InvalidArgumentError, match="another store"):
        snap.load_into(new, since=other.snapshot())


@pytest.mark.parametrize("name", ["main", "best"])
def test_since_a_name_is_right_after_the_name_has_moved(store, name):
    held = {"w": np.zeros(100_000), "b": np.zeros(3)}
    store.save(held, tag="best")
    moved = {"w": np.ones(100_000), "b": np.zeros(3)}
    for state in (moved, moved | {"b": np.ones(3)}):
        store.save(state, tag="best")
        store.snapshot().load_into(held, since=name)
        assert_same(held, state)


def test_a_rollback_wakes_a_follower(store):
    good, bad = store.save(1), store.save(2)
    threading.Timer(0.05, lambda: store.branch("main", good, force=True)).start()
    assert ckptdb.open(store.path).wait(bad, timeout=60) == good
    assert store.wait(good, timeout=0) is None


def test_since_skips_equal_pages_in_any_layout_and_fills_what_is_new(store):
    table = np.random.default_rng(0).random((1000, 300))
    old = store.save({"w": table, "grew": np.ones(2)})
    held = {"w": np.asfortranarray(table), "grew": np.zeros(3), "new": np.zeros(1)}
    table[0, 0] = 5
    store.save({"w": table, "grew": np.ones(3), "new": np.ones(1)})
    held["w"][-1, -1] = table[-1, -1] = -1  # In a page that is not read, so it stays.
    store.snapshot().load_into(held, since=old)
    assert_same(held, {"w": table, "grew": np.ones(3), "new": np.ones(1)})


def test_wait_gives_a_newer_head_or_none(store):
    reader = ckptdb.open(store.path)
    assert reader.wait(None, timeout=0.01) is None
    first = store.save({})
    assert reader.wait(None) == first
    store.save({}, branch="side")
    assert reader.wait(first, timeout=0) is None
    assert reader.wait(first, branch="side").id == 2
    threading.Timer(0.1, store.save, [{}]).start()
    assert reader.wait("main", timeout=60).id == 3
    store.prune(keep_last=1)
    assert reader.wait(first).id == 3
    with pytest.raises(ckptdb.NotFoundError):
        reader.wait("nothing")
    with pytest.raises(ckptdb.InvalidArgumentError, match="timeout"):
        reader.wait(first, timeout=-1)


def test_ctrl_c_ends_a_wait(store):
    script = """
        import ckptdb, signal, sys
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            ckptdb.open(sys.argv[1]).wait(None)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_python(script, store.path) == "stopped\n"


def map_with_few_descriptors(store):
    """Returns the sum of everything, and how many mappings that took."""
    script = """
        import ckptdb, sys
        count = lambda: len(open("/proc/self/maps").readlines())
        before = count()
        state = ckptdb.open(sys.argv[1]).load(mmap=True)
        print(sum(int(tensor.sum()) for tensor in state.values()), count() - before)
    """
    limit = (resource.RLIMIT_NOFILE, (1024, 1024))
    printed = run_python(script, store.path, preexec_fn=lambda: resource.setrlimit(*limit))
    return map(int, printed.split())


def test_100_000_tensors_are_mapped(store):
    store.save({f"t{number}": np.full(4, number) for number in range(100_000)})
    total, mappings = map_with_few_descriptors(store)
    assert total == 4 * sum(range(100_000))
    assert mappings < 500


@pytest.mark.long
@pytest.mark.parametrize("encoding", ["auto", "raw"])
def test_a_tensor_rewritten_in_1100_scattered_places_is_mapped(store, encoding):
    rng = np.random.default_rng(0)
    table = rng.integers(100, size=(1200, 32768))
    store.save({"table": table})
    with store.edit() as tx:
        for page in rng.permutation(1200)[:1100]:
            tx["table"][page, 5] = table[page, 5] = 1000
            tx.commit(encoding=encoding)
    total, mappings = map_with_few_descriptors(store)
    assert total == table.sum()
    assert mappings < 500
