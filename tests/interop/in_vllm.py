"""Checks that run in vLLM's environment. vLLM's own loader, on ordinary files, is the oracle."""

import gc
import json
import re
import sys
from pathlib import Path

import torch
import transformers
import vllm
from huggingface_hub import snapshot_download

import ckptdb
from ckptdb.transformers import save_pretrained

SMALL = {
    "enforce_eager": True,
    "dtype": "bfloat16",
    "max_model_len": 256,
    "kv_cache_memory_bytes": 64 << 20,
    "gpu_memory_utilization": 0.1,
    "max_logprobs": -1,
    "skip_tokenizer_init": True,
}
FOLLOWS = {"weight_transfer_config": {"backend": "ckptdb"}}
SIZES = {
    "vocab_size": 4096,
    "hidden_size": 512,
    "intermediate_size": 2048,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
}
# Longer than a block of the prefix cache, which an update therefore has to drop.
PROMPT = {"prompt_token_ids": list(range(100, 260))}


def llm_of(arguments, **options):
    gc.collect()
    backend = "mp" if options.get("tensor_parallel_size", 1) > 1 else "uni"
    return vllm.LLM(**arguments, **SMALL | options, distributed_executor_backend=backend)


def answer(llm):
    """The tokens, and at each the log-probabilities of the whole vocabulary."""
    sampling = vllm.SamplingParams(temperature=0, max_tokens=4, logprobs=-1, detokenize=False)
    assert llm.generate(PROMPT, sampling, use_tqdm=False)  # This fills the prefix cache.
    (output,) = llm.generate(PROMPT, sampling, use_tqdm=False)[0].outputs
    scores = [{token: each.logprob for token, each in step.items()} for step in output.logprobs]
    return list(output.token_ids), scores


def answer_from(arguments, **options):
    llm = llm_of(arguments, **options)
    try:
        return answer(llm)
    finally:
        llm.llm_engine.engine_core.shutdown()


def answer_of_export(store, ref=None, **options):
    with store.snapshot(ref) as snap:
        folder = Path(f"exported-{snap.info.id}").resolve()
        ckptdb.export_file(snap, folder)
    return answer_from({"model": str(folder)}, **options)


def random_model(family="Llama", **settings):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**SIZES | settings)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def train(model):
    """Moves 1% of the values by a few units in the last place."""
    for parameter in model.parameters():
        words = parameter.detach().view(torch.int16)
        words += 3 * (torch.rand(words.shape) < 0.01).to(torch.int16)


def damage(store, tensor):
    start = tensor.detach().flatten()[-2048:].view(torch.uint8).numpy().tobytes()
    for segment in (store.path / "segments").iterdir():
        if (offset := (content := segment.read_bytes()).find(start)) >= 0:
            with segment.open("r+b") as file:
                file.seek(offset)
                file.write(bytes([content[offset] ^ 1]))


def message_of(work):
    try:
        work()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    raise AssertionError("nothing was raised")


def hub_model(name, place):
    folder = snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    ckptdb.import_file(folder, place)
    options = {"skip_tokenizer_init": False}
    expected = answer_from({"model": folder}, **options)
    assert answer_from(ckptdb.vllm.arguments(place), **options) == expected

    # A trainer starts from the hub's files, and saves its own names and dtype on top of them.
    llm = llm_of(ckptdb.vllm.arguments(place), **FOLLOWS, **options)
    follower = ckptdb.vllm.Follower(llm)
    assert answer(llm) == expected
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    with ckptdb.torch.Checkpointer(place, {"model": model}) as ck:
        for _ in range(2):
            train(model)
            assert ck.save().result() == follower.update()
    found = answer(llm)
    assert found != expected
    assert llm.get_weight_version() == str(follower.info.id)
    llm.llm_engine.engine_core.shutdown()
    del llm, follower
    model.save_pretrained("trained")
    assert found == answer_from({"model": "trained"})


def following(family, ranks):
    options = {"tensor_parallel_size": int(ranks)}
    settings = {"num_local_experts": 4} if family == "Mixtral" else {"tie_word_embeddings": True}
    model, store = random_model(family, **settings), ckptdb.open("run", "a")
    size = save_pretrained(model, store, tag="first").bytes_written
    llm = llm_of(ckptdb.vllm.arguments("run"), **FOLLOWS, **options)
    follower = ckptdb.vllm.Follower(llm)
    answers = {1: answer(llm)}
    loaded = [rank.bytes_read for rank in follower.stats]
    if len(loaded) > 1:
        assert max(loaded) < 0.75 * size, (loaded, size)

    train(model)
    save_pretrained(model, store)
    assert follower.update().id == 2
    assert follower.update() is None
    for before, after in zip(loaded, follower.stats, strict=True):
        assert after.bytes_read - before < size / 30, (before, after, size)
    answers[2] = answer(llm)

    # Only the last rank reads this page, and no rank may move.
    train(model)
    last = model.model.layers[-1].self_attn.q_proj.weight.detach().normal_(std=0.02)
    save_pretrained(model, store)
    damage(store, last)
    assert re.match("CorruptionError: .*q_proj", message_of(follower.update))
    llm.collective_rpc("reload_weights")
    assert llm.reset_prefix_cache()
    assert (follower.info.id, answer(llm)) == (2, answers[2])

    save_pretrained(model, store, full=True)
    assert follower.update().id == 4
    answers[4] = answer(llm)
    store.branch("main", "first", force=True)
    assert follower.update().id == 1
    assert answer(llm) == answers[1]
    llm.llm_engine.engine_core.shutdown()
    del llm, follower
    assert answers[1] != answers[2] != answers[4]
    for ref, found in answers.items():
        assert found == answer_of_export(store, ref, **options), ref


def reloaded_by_vllm(family):
    """With no follower, and after the snapshot that it started from has been pruned."""
    settings = {"num_local_experts": 4} if family == "Mixtral" else {"tie_word_embeddings": True}
    model, store = random_model(family, **settings), ckptdb.open("run", "a")
    save_pretrained(model, store)
    llm = llm_of(ckptdb.vllm.arguments("run"), enable_prefix_caching=False)
    train(model)
    save_pretrained(model, store)
    store.prune(keep_last=1)
    llm.collective_rpc("reload_weights")
    found = answer(llm)
    llm.llm_engine.engine_core.shutdown()
    del llm
    assert found == answer_of_export(store, enable_prefix_caching=False)


def spoiled_by_a_reload():
    """Without the plug-in's remedy, this vLLM leaves reloaded experts unpacked."""
    from ckptdb.vllm import _reload

    _reload._forget_kernels_of_experts = lambda model: None
    save_pretrained(random_model("Mixtral", num_local_experts=4), "run")
    message = message_of(lambda: llm_of(ckptdb.vllm.arguments("run"), **FOLLOWS))
    assert re.match("UnsupportedError: .*w13_weight", message), message


def quantized():
    """W8A8 in the layout of compressed-tensors."""
    model, store, state = random_model(), ckptdb.open("run", "a"), {}
    for key, weight in model.state_dict().items():
        if "_proj" in key:
            scale = state[f"{key}_scale"] = weight.abs().amax(1, keepdim=True) / 127
            weight = (weight / scale).round().clamp(-127, 127).to(torch.int8)
        state[key] = weight
    numbers = {"num_bits": 8, "type": "int", "symmetric": True}
    group = {
        "targets": ["Linear"],
        "weights": numbers | {"strategy": "channel", "dynamic": False},
        "input_activations": numbers | {"strategy": "token", "dynamic": True},
    }
    config = model.config.to_dict() | {"architectures": ["LlamaForCausalLM"]}
    config["quantization_config"] = {
        "quant_method": "compressed-tensors",
        "format": "int-quantized",
        "config_groups": {"all": group},
        "ignore": ["lm_head"],
    }
    store.save({"model": state}, attachments={"config.json": json.dumps(config)})
    llm = llm_of(ckptdb.vllm.arguments("run"))
    message = message_of(lambda: llm.collective_rpc("reload_weights"))
    assert re.match("UnsupportedError: .*quantized", message), message
    found = answer(llm)
    llm.llm_engine.engine_core.shutdown()
    llm = None
    assert found == answer_of_export(store)
    store.save({"model": {key: each for key, each in state.items() if "1.self_attn.k" not in key}})
    message = message_of(lambda: llm_of(ckptdb.vllm.arguments("run")))
    assert re.match(r"NotFoundError: .*1\.self_attn\.qkv_proj\.weight", message), message
    message = message_of(lambda: llm_of(ckptdb.vllm.arguments("run", 1), **FOLLOWS))
    assert re.match("UnsupportedError: .*quantized", message), message


def engine_by_itself():
    model, store = random_model(), ckptdb.open("run", "a")
    save_pretrained(model, store, branch="policy")
    arguments = ckptdb.vllm.arguments("run", "policy")
    train(model)
    save_pretrained(model, store, branch="policy")
    store.prune(keep_last=1)
    llm = llm_of(arguments, **FOLLOWS, enable_prefix_caching=False)

    def update():
        llm.start_weight_update()
        llm.update_weights({"update_info": {}})
        llm.finish_weight_update()

    model.config.rms_norm_eps *= 2
    save_pretrained(model, store, branch="policy")
    assert "rms_norm_eps" in message_of(update)
    model.config.rms_norm_eps /= 2
    train(model)
    save_pretrained(model, store, branch="policy")
    llm.init_weight_transfer_engine({"init_info": {}})
    update()
    found = answer(llm)
    llm.collective_rpc("reload_weights")
    assert answer(llm) == found
    llm.apply_model(lambda served: served.model.norm.weight.data.zero_())
    update()
    assert answer(llm) == found
    llm.llm_engine.engine_core.shutdown()
    assert found == answer_of_export(store, "policy", enable_prefix_caching=False)


def checkpoint_of_a_trainer():
    save_pretrained(random_model(), store := ckptdb.open("run", "a"))
    store.snapshot()._open().link_to("checkpoint-1")
    found = answer_from({"model": "checkpoint-1", "load_format": "ckptdb"})
    assert found == answer_of_export(store)


def bad_snapshot(fault):
    # For this family, Transformers would make an empty tokenizer.
    family = "Qwen2" if fault == "tokenizer" else "Llama"
    model, store = random_model(family), ckptdb.open("run", "a")
    state, config = model.state_dict(), model.config.to_dict()
    config["architectures"] = [f"{family}ForCausalLM"]
    name = "model.layers.1.self_attn.k_proj.weight"
    expected = "k_proj"
    if fault == "missing":
        del state[name]
        expected = "model.layers.1.self_attn.qkv_proj.weight"
    elif fault == "shape":
        state[name] = state[name][:, :7]
    elif fault == "architecture":
        config = transformers.GPT2Config(n_layer=1, architectures=["GPT2LMHeadModel"]).to_dict()
        expected = "GPT2LMHeadModel"
    elif fault == "tokenizer":
        expected = "has no tokenizer"
    store.save({"model": state}, attachments={"config.json": json.dumps(config)})
    if fault == "damage":
        damage(store, state[name])
    options = {"skip_tokenizer_init": fault != "tokenizer"}
    message = message_of(lambda: llm_of(ckptdb.vllm.arguments("run"), **options))
    assert expected in message, message


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
