"""Tiny models of many architectures, each with a batch that gives it a loss."""

import copy

import peft
import torch
import transformers

TEXT = {
    "vocab_size": 48,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
EXPERTS = DECODER | {"num_experts_per_tok": 2}
SMALL_EXPERTS = EXPERTS | {"moe_intermediate_size": 8}
VISION = {key: TEXT[key] for key in TEXT if "token" not in key and key != "vocab_size"}
VISION |= {"image_size": 16, "patch_size": 4}
T5 = {"vocab_size": 48, "d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2}
T5 |= {"decoder_start_token_id": 0}
BART = {"vocab_size": 48, "d_model": 16, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
BART |= {"decoder_start_token_id": 1} | {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 24))
}


def text():
    tokens = torch.randint(3, 40, (2, 6))
    return {"input_ids": tokens, "labels": tokens}


def images():
    return {"pixel_values": torch.randn(2, 3, 16, 16), "labels": torch.tensor([0, 1])}


def speech():
    return {"input_features": torch.randn(2, 8, 12), "labels": text()["labels"]}


def captioned():
    tokens = torch.cat([torch.full((2, 16), 47), text()["input_ids"]], 1)
    return {"input_ids": tokens, "labels": tokens, "pixel_values": images()["pixel_values"]}


ARCHITECTURES = {
    "LlamaForCausalLM": (DECODER | {"tie_word_embeddings": True}, text),
    "GPT2LMHeadModel": ({k: TEXT[k] for k in TEXT if k != "intermediate_size"}, text),
    "GPTNeoXForCausalLM": (TEXT, text),
    "Gemma2ForCausalLM": (DECODER, text),
    "Phi3ForCausalLM": (DECODER, text),
    "MambaForCausalLM": ({"vocab_size": 48, "hidden_size": 16, "num_hidden_layers": 1}, text),
    "MixtralForCausalLM": (EXPERTS | {"num_local_experts": 3}, text),
    "Qwen2MoeForCausalLM": (
        SMALL_EXPERTS | {"num_experts": 3, "shared_expert_intermediate_size": 8},
        text,
    ),
    "Qwen3MoeForCausalLM": (SMALL_EXPERTS | {"num_experts": 12}, text),
    "GptOssForCausalLM": (EXPERTS | {"num_local_experts": 3}, text),
    "BertForMaskedLM": (TEXT, text),
    "NomicBertForMaskedLM": (TEXT, text),
    "T5ForConditionalGeneration": (T5, text),
    "SwitchTransformersForConditionalGeneration": (
        T5
        | {"num_experts": 2, "num_decoder_layers": 2}
        | {"num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1},
        text,
    ),
    "BartForConditionalGeneration": (BART, text),
    "WhisperForConditionalGeneration": (
        BART | {"num_mel_bins": 8, "max_source_positions": 6, "begin_suppress_tokens": None},
        speech,
    ),
    "ViTForImageClassification": (VISION, images),
    "SwinForImageClassification": (
        {"image_size": 16, "patch_size": 2, "embed_dim": 8, "window_size": 2}
        | {"depths": [1, 1], "num_heads": [2, 2]},
        images,
    ),
    "ResNetForImageClassification": (
        {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
        images,
    ),
    "LlavaForConditionalGeneration": (
        {
            "text_config": DECODER | {"model_type": "llama"},
            "vision_config": VISION | {"model_type": "clip_vision_model"},
            "image_token_index": 47,
        },
        captioned,
    ),
}

ADAPTERS = {
    "LoRA": lambda: peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["norm"], r=2),
    "DoRA": lambda: peft.LoraConfig(target_modules=["v_proj"], use_dora=True, lora_dropout=0.1),
    "IA3": lambda: peft.IA3Config(target_modules=["k_proj"], feedforward_modules=[]),
    "prompts": lambda: peft.PromptEncoderConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
}

NAMES = [*ARCHITECTURES, *ADAPTERS]


def build(name, seed):
    """The model, and a function that draws a batch for it."""
    torch.manual_seed(seed)
    if name in ADAPTERS:
        return peft.get_peft_model(build("LlamaForCausalLM", seed)[0], ADAPTERS[name]()), text
    kind, (options, batch) = getattr(transformers, name), ARCHITECTURES[name]
    return kind(kind.config_class(**copy.deepcopy(options))).train(), batch
