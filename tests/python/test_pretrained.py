"""`from_pretrained` and `save_pretrained`, with Transformers and PEFT themselves as the oracles."""

import copy
import gc
import json
import os
import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers
from helpers import assert_same, is_mapped_from, rot
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoProcessor, AutoTokenizer

import ckptdb
from ckptdb.transformers import from_pretrained, save_pretrained

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*config file in")]

TOKENS = torch.arange(3, 12)[None]
SMALL = {
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


def from_hub(name):
    return snapshot_download(
        name, allow_patterns=["*.json", "*.txt", "*.model", "model.safetensors"]
    )


def llama(**settings):
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL | settings)).eval()


def assert_same_model(found, expected):
    assert type(found) is type(expected)
    assert_same(dict(found.state_dict()), dict(expected.state_dict()))
    with torch.no_grad():
        assert_same(found(TOKENS).logits, expected(TOKENS).logits)


@pytest.mark.parametrize(
    ("name", "auto"),
    [
        ("distilbert/distilgpt2", "AutoModelForCausalLM"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM"),
        ("google-t5/t5-small", "AutoModelForSeq2SeqLM"),
        ("openai/whisper-tiny", "AutoModelForSpeechSeq2Seq"),
    ],
)
def test_a_hub_model_answers_as_it_does_from_its_own_files(store, name, auto):
    cls, folder = getattr(transformers, auto), from_hub(name)
    ckptdb.import_file(folder, store)

    def answer(load):
        model, processor = load(cls), load(AutoProcessor)
        if "whisper" in name:
            sound = torch.sin(torch.arange(16_000) / 9).numpy()
            inputs = processor(sound, sampling_rate=16_000, return_tensors="pt")
        else:
            inputs = processor("translate English to German: The house is", return_tensors="pt")
        decoder = {"decoder_input_ids": TOKENS} if model.config.is_encoder_decoder else {}
        with torch.no_grad():
            logits = model(**inputs, **decoder).logits
        tokens = model.generate(**inputs, max_new_tokens=4)
        settings = model.generation_config.to_diff_dict()
        return model, processor, (logits, tokens, processor.batch_decode(tokens), settings)

    *_, expected = answer(lambda each: each.from_pretrained(folder))
    model, processor, found = answer(lambda each: from_pretrained(each, store.path))
    assert_same(found, expected)
    assert all(is_mapped_from(store, parameter) for parameter in model.parameters())

    info = save_pretrained(model, store, processor=processor)
    assert info.bytes_written < 8_000_000
    assert_same(answer(lambda each: from_pretrained(each, store.path, info))[2][:3], expected[:3])


@pytest.mark.each_place
def test_any_ref_loads_and_a_save_writes_only_the_change(store):
    first = llama(tie_word_embeddings=True)
    first.generation_config.max_new_tokens = 7
    whole = save_pretrained(first, store.path, tag="base", step=1)
    second = copy.deepcopy(first)
    second.model.norm.weight.data += 1
    info = save_pretrained(torch.compile(second), store, branch="tuned")
    assert info.bytes_written < whole.bytes_written / 20
    for ref, expected in (("base", first), (None, first), (info.id, second), ("tuned", second)):
        found = from_pretrained(AutoModelForCausalLM, store.path, ref)
        assert_same_model(found, expected)
        assert found.lm_head.weight is found.model.embed_tokens.weight
        assert is_mapped_from(store, found.lm_head.weight)
        assert (found.training, found.generation_config.max_new_tokens) == (False, 7)
    assert_same_model(from_pretrained(transformers.LlamaForCausalLM, store, "tuned"), second)
    assert from_pretrained(AutoConfig, store.path).architectures == ["LlamaForCausalLM"]


@pytest.mark.parametrize("cls", [AutoModelForCausalLM, transformers.LlamaForCausalLM])
@pytest.mark.parametrize(
    "options",
    [
        {"dtype": torch.bfloat16},
        {"dtype": "auto", "device_map": "auto"},
        {"attn_implementation": "eager", "rms_norm_eps": 0.5},
        {"eos_token_id": 7, "pad_token_id": 3},
        {"device_map": {"model": "cpu", "lm_head": "disk"}, "offload_folder": "offloaded"},
    ],
)
def test_options_work_as_they_do_for_a_folder(store, tmp_path, monkeypatch, cls, options):
    monkeypatch.chdir(tmp_path)
    llama().save_pretrained("folder")
    save_pretrained(llama(), store)
    found, expected = (
        from_pretrained(cls, store, **options),
        cls.from_pretrained("folder", **options),
    )
    assert found.generation_config.to_diff_dict() == expected.generation_config.to_diff_dict()
    assert found.config._attn_implementation == expected.config._attn_implementation
    assert [each.device for each in found.parameters()] == [e.device for e in expected.parameters()]
    assert_same(found(TOKENS).logits, expected(TOKENS).logits)


def test_fused_experts_are_saved_once_and_export_as_usual(store, tmp_path):
    torch.manual_seed(0)
    model = transformers.MixtralForCausalLM(transformers.MixtralConfig(**SMALL)).eval()
    info = save_pretrained(model, store)
    assert info.bytes_written < 1.1 * sum(each.nbytes for each in model.parameters())
    assert_same_model(from_pretrained(AutoModelForCausalLM, store), model)
    ckptdb.export_file(store.snapshot(), tmp_path / "exported")
    assert_same_model(AutoModelForCausalLM.from_pretrained(tmp_path / "exported"), model)


def test_a_checkpointers_snapshot_is_not_rounded_to_a_stale_dtype(store):
    files = {"config.json": llama(dtype="bfloat16").config.to_json_string()}
    with ckptdb.torch.Checkpointer(store, {"model": (model := llama())}) as ck:
        ck.save(attachments=files)
    assert_same_model(from_pretrained(AutoModelForCausalLM, store), model)


def train(model, folder):
    settings = {"max_steps": 2, "save_steps": 1, "use_cpu": True, "learning_rate": 0.01}
    data = [{"input_ids": TOKENS[0], "labels": TOKENS[0]}] * 8
    arguments = transformers.TrainingArguments(folder, disable_tqdm=True, **settings)
    ckptdb.transformers.Trainer(model, arguments, train_dataset=data).train()
    return model.eval()


def test_a_trainers_checkpoint_loads_wherever_it_is_and_so_does_its_run(tmp_path):
    model = train(llama(), tmp_path / "run")
    moved = shutil.move(tmp_path / "run/checkpoint-2", tmp_path / "moved")
    for path in (moved, tmp_path / "run"):
        assert_same_model(from_pretrained(AutoModelForCausalLM, path), model)

    llama().save_pretrained(tmp_path / "run")  # As `save_model` leaves the best model there.
    with pytest.raises(ckptdb.InvalidArgumentError, match=r"also 'model\.safetensors'"):
        from_pretrained(AutoModelForCausalLM, tmp_path / "run")
    assert_same_model(from_pretrained(AutoModelForCausalLM, tmp_path / "run", "main"), model)
    (tmp_path / "run/model.safetensors").rename(tmp_path / "run/pytorch_model.bin")
    with pytest.raises(ckptdb.InvalidArgumentError, match=r"also 'pytorch_model\.bin'"):
        from_pretrained(AutoModelForCausalLM, tmp_path / "run")


def test_a_saved_model_can_be_served_and_followed(store):
    save_pretrained(trained := llama(), store)
    follower = ckptdb.torch.Follower(store, served := from_pretrained(AutoModelForCausalLM, store))
    trained.lm_head.weight.data[::7, ::7] += 1
    save_pretrained(trained, store)
    follower.update()
    assert_same_model(served, trained)
    assert_same_model(from_pretrained(AutoModelForCausalLM, store, 1), llama())


def test_a_tokenizer_stays_with_the_branch_and_its_folder_goes_with_it(store, tmp_path):
    save_pretrained(llama(), store, attachments={"LICENSE": "text"})
    for cls in (AutoTokenizer, transformers.GPT2Tokenizer, AutoProcessor):
        error = ckptdb.Error if cls is AutoProcessor else ckptdb.NotFoundError
        with pytest.raises(error, match="snapshot 1"):
            from_pretrained(cls, store)
    chat = AutoTokenizer.from_pretrained(from_hub("HuggingFaceTB/SmolLM2-135M-Instruct"))
    save_pretrained(llama(), store, processor=chat)
    save_pretrained(llama(), store)
    assert from_pretrained(AutoTokenizer, store).chat_template == chat.chat_template

    plain = AutoTokenizer.from_pretrained(from_hub("distilbert/distilgpt2"))
    save_pretrained(llama(), store, processor=plain)
    tokenizer = from_pretrained(AutoTokenizer, store)
    assert (tokenizer.chat_template, tokenizer("a test")) == (None, plain("a test"))
    assert "LICENSE" in store.snapshot().attachments
    folder = Path(tokenizer.name_or_path)
    assert folder.exists()
    del tokenizer
    gc.collect()
    assert not folder.exists()


ADAPTERS = {
    "lora": {"init_lora_weights": False},
    "pissa": {"init_lora_weights": "pissa"},
    "layers swapped": {"init_lora_weights": False, "layer_replication": [[1, 2], [0, 1]]},
    "with a head": {"init_lora_weights": False, "modules_to_save": ["lm_head"]},
}


def with_adapter(base, kind="lora"):
    if kind == "prompt":
        config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4)
    else:
        config = peft.LoraConfig(task_type="CAUSAL_LM", r=4, **ADAPTERS[kind])
    model = peft.get_peft_model(base, config).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * parameter.requires_grad * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("kind", [*ADAPTERS, "prompt"])
def test_an_adapter_loads_on_the_base_that_was_saved_with_it(store, kind):
    base = save_pretrained(llama(), store)
    model = with_adapter(from_pretrained(AutoModelForCausalLM, store), kind)
    info = save_pretrained(model, store, branch="adapter")
    assert info.bytes_written < base.bytes_written / 2
    for cls in (peft.AutoPeftModelForCausalLM, peft.PeftModel):
        found = from_pretrained(cls, store, "adapter")
        assert_same_model(found, model)
        assert found.peft_config["default"].to_dict() == model.peft_config["default"].to_dict() | {
            "inference_mode": True
        }
        assert is_mapped_from(store, found.get_input_embeddings().weight)
    assert_same_model(from_pretrained(peft.PeftModel, store, "adapter", model=llama()), model)
    if kind != "prompt":
        inside = from_pretrained(AutoModelForCausalLM, store, "adapter")
        assert type(inside) is transformers.LlamaForCausalLM
        assert_same(inside(TOKENS).logits, model(TOKENS).logits)

        save_pretrained(merged := model.merge_and_unload(), store, branch="adapter")
        assert_same_model(from_pretrained(AutoModelForCausalLM, store, "adapter"), merged)


def test_an_adapter_from_a_trainer_or_a_folder_loads(store, tmp_path):
    llama().save_pretrained(tmp_path / "base")
    model = train(with_adapter(AutoModelForCausalLM.from_pretrained(tmp_path / "base")), tmp_path)
    model.save_pretrained(tmp_path / "adapter")
    ckptdb.import_file(tmp_path / "adapter", store)
    assert_same_model(from_pretrained(peft.AutoPeftModelForCausalLM, store), model)
    shutil.rmtree(tmp_path / "base")
    checkpoint = tmp_path / "checkpoint-2"
    assert_same_model(from_pretrained(peft.AutoPeftModelForCausalLM, checkpoint), model)


def test_an_imported_adapter_may_add_tokens_but_not_name_a_store_as_its_base(store, tmp_path):
    llama().save_pretrained(tmp_path / "base")
    base = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    base.resize_token_embeddings(520)
    (model := with_adapter(base)).save_pretrained(tmp_path / "tokens", save_embedding_layers=True)
    ckptdb.import_file(tmp_path / "tokens", store)
    assert_same_model(from_pretrained(peft.AutoPeftModelForCausalLM, store), model)

    save_pretrained(llama(), store)
    with_adapter(from_pretrained(AutoModelForCausalLM, store)).save_pretrained(tmp_path / "other")
    ckptdb.import_file(tmp_path / "other", store)
    with pytest.raises(ckptdb.NotFoundError, match="names the store"):
        from_pretrained(peft.AutoPeftModelForCausalLM, store)


def test_an_adaption_prompt_loads(store):
    config = peft.AdaptionPromptConfig(task_type="CAUSAL_LM", adapter_len=2, adapter_layers=1)
    save_pretrained(model := peft.get_peft_model(llama(), config).eval(), store)
    assert_same_model(from_pretrained(peft.PeftModel, store), model)


def test_each_of_several_adapters_loads_by_its_subfolder_whatever_its_name(store):
    model = with_adapter(llama())
    model.add_adapter("mlp", peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False))
    save_pretrained(model, store)
    for name, subfolder in (("default", None), ("mlp", "mlp")):
        model.set_adapter(name)
        found = from_pretrained(peft.PeftModel, store, subfolder=subfolder)
        assert_same(found(TOKENS).logits, model(TOKENS).logits)


@pytest.mark.parametrize("cls", [peft.PeftModel, AutoModelForCausalLM])
def test_an_adapter_that_lacks_a_weight_is_refused(store, tmp_path, cls):
    with_adapter(llama()).save_pretrained(tmp_path / "adapter")
    ckptdb.import_file(tmp_path / "adapter", store)
    with pytest.raises(ckptdb.NotFoundError, match="names no base"):
        from_pretrained(cls, store)
    state = store.load()
    del state["model"]["base_model.model.model.layers.1.self_attn.v_proj.lora_B.weight"]
    store.save(state)
    with pytest.raises(ckptdb.NotFoundError, match=r"layers\.1\.self_attn\.v_proj\.lora_B"):
        from_pretrained(cls, store, model=llama())


def test_what_cannot_be_saved_is_refused_before_a_store_is_made(tmp_path):
    (merged := with_adapter(llama())).merge_adapter()
    for model, options, message in (
        (merged, {}, "merged"),
        (torch.nn.Linear(1, 1), {}, "Linear"),
        (llama(), {"processor": "gpt2"}, "processor"),
        (llama(), {"max_shard_size": 1}, "max_shard_size"),
    ):
        with pytest.raises(ckptdb.Error, match=message):
            save_pretrained(model, tmp_path / "store", **options)
    assert not (tmp_path / "store").exists()


def save_plainly(store, state, config):
    store.save({"model": state}, attachments={"config.json": config})


@pytest.mark.parametrize("cls", [AutoModelForCausalLM, transformers.LlamaForCausalLM])
def test_a_snapshot_that_does_not_fit_gets_an_error_that_names_the_cause(store, cls):
    state, config = dict(llama().state_dict()), llama().config.to_json_string()
    store.save({"model": state})
    for each in (cls, AutoConfig, transformers.LlamaConfig):
        with pytest.raises(ckptdb.NotFoundError, match=r"snapshot 1 has no 'config\.json'"):
            from_pretrained(each, store)
    assert_same_model(from_pretrained(cls, store, config=llama().config), llama())

    save_plainly(store, state, config[:50])
    with pytest.raises(ckptdb.CorruptionError, match=r"'config\.json' of snapshot 2"):
        from_pretrained(cls, store)

    save_plainly(store, state | {"model.norm.weight": torch.ones(3)}, config)
    with pytest.raises(ckptdb.InvalidArgumentError, match=r"'model\.norm\.weight' has shape \[3\]"):
        from_pretrained(cls, store)
    with pytest.warns(UserWarning, match=r"'model\.norm\.weight' did not come"):
        from_pretrained(cls, store, ignore_mismatched_sizes=True)

    del state["lm_head.weight"]
    save_plainly(store, state, config)
    with pytest.raises(ckptdb.NotFoundError, match=r"lacks 'lm_head\.weight'"):
        from_pretrained(cls, store)
    with pytest.warns(UserWarning, match=r"'lm_head\.weight' did not come"):
        from_pretrained(cls, store, strict=False)

    del state["model.embed_tokens.weight"]
    save_plainly(store, state, llama(tie_word_embeddings=True).config.to_json_string())
    with pytest.raises(ckptdb.NotFoundError, match=r"embed_tokens\.weight"):
        from_pretrained(cls, store)


def test_another_architecture_is_refused_even_if_its_names_are_the_same(store):
    save_pretrained(llama(), store)
    with pytest.raises(ckptdb.InvalidArgumentError, match=r"'llama' model.*MistralForCausalLM"):
        from_pretrained(transformers.MistralForCausalLM, store)
    with pytest.raises(ckptdb.InvalidArgumentError, match=r"'llama' model.*AutoModelForCTC"):
        from_pretrained(transformers.AutoModelForCTC, store)
    with pytest.raises(ckptdb.NotFoundError, match=r"lacks 'score\.weight'"):
        from_pretrained(transformers.AutoModelForSequenceClassification, store)
    with pytest.raises(ckptdb.UnsupportedError, match="revision"):
        from_pretrained(AutoModel, store, revision="base")
    with pytest.raises(ckptdb.UnsupportedError, match="takes a class"):
        from_pretrained(store.path, AutoModel)


@pytest.mark.each_place
@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_a_damaged_page_is_never_served(store, dtype):
    save_pretrained(model := llama(), store)
    rot(store.path, model.model.layers[1].mlp.up_proj.weight)
    with pytest.raises(ckptdb.CorruptionError, match=r"layers\.1\.mlp\.up_proj\.weight"):
        from_pretrained(AutoModelForCausalLM, store.path, dtype=dtype)


CODE = """
import os, transformers
os.environ["CKPTDB_TEST_CODE_RAN"] = "yes"
class OwnConfig(transformers.LlamaConfig):
    model_type = "own"
class OwnModel(transformers.LlamaForCausalLM):
    config_class = OwnConfig
"""


@pytest.mark.parametrize("model_type", ["llama", "own"])
def test_attached_code_runs_only_if_it_is_trusted(store, tmp_path, monkeypatch, model_type):
    monkeypatch.setenv("CKPTDB_TEST_CODE_RAN", "no")
    monkeypatch.setattr("builtins.input", lambda prompt: "yes")
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    code = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    config = llama().config.to_diff_dict() | {"auto_map": code, "model_type": model_type}
    files = {"config.json": json.dumps(config), "own.py": f"{CODE}# {model_type}"}
    store.save({"model": llama().state_dict()}, attachments=files)
    if model_type == "own":
        with pytest.raises(ckptdb.InvalidArgumentError, match="trust_remote_code=True"):
            from_pretrained(AutoModelForCausalLM, store, trust_remote_code=None)
    else:
        assert_same_model(from_pretrained(AutoModelForCausalLM, store), llama())
    assert os.environ["CKPTDB_TEST_CODE_RAN"] == "no"
    model = from_pretrained(AutoModelForCausalLM, store, trust_remote_code=True)
    assert (type(model).__name__, os.environ["CKPTDB_TEST_CODE_RAN"]) == ("OwnModel", "yes")
    assert_same(model(TOKENS).logits, llama()(TOKENS).logits)
