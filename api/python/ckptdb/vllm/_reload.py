"""Loads new weights into a model that vLLM has already prepared for its kernels."""

from collections.abc import Iterable
from typing import Any

import torch
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding
from vllm.model_executor.model_loader import reload as vllm_reload
from vllm.platforms import current_platform

from .._errors import UnsupportedError

_SAMPLES = 1024


def check_reloadable(model_config: Any) -> None:
    if current_platform.is_cpu() and model_config.quantization is not None:
        # Its kernels keep the weights outside the parameters, where no trial could see them.
        raise UnsupportedError("on a CPU, vLLM's reload spoils a quantized model's weights")


def prepare_for_vllms_reload(model: Any, model_config: Any) -> None:
    """vLLM calls no loader after its own reload, so the repacking waits for the next logits."""
    check_reloadable(model_config)
    if not current_platform.is_cpu():
        return
    _forget_kernels_of_experts(model)

    def repack_once(*_: object) -> None:
        _repack_tied_embeddings(model)
        for hook in hooks:
            hook.remove()

    processors = [each for each in model.modules() if isinstance(each, LogitsProcessor)]
    hooks = [each.register_forward_pre_hook(repack_once) for each in processors]


@torch.no_grad()
def reload(
    model: Any, weights: Iterable[tuple[str, torch.Tensor]], model_config: Any, device: torch.device
) -> None:
    """`weights` must be all of them. vLLM leaves any part of a layer that it is not given unset."""
    if current_platform.is_cpu():
        _forget_kernels_of_experts(model)
    if hasattr(vllm_reload, "start_reload"):
        vllm_reload.start_reload(model)
        model.load_weights(weights)
        vllm_reload.finish_reload(model, model_config, device)
    else:
        vllm_reload.initialize_layerwise_reload(model)
        model.load_weights(weights)
        vllm_reload.finalize_layerwise_reload(model, model_config)
    if current_platform.is_cpu():
        _repack_tied_embeddings(model)
    torch.accelerator.synchronize()


def sample_parameters(model: torch.nn.Module) -> dict[str, bytes]:
    """Evenly spaced items of each parameter, which show if its layout has changed."""
    samples = {}
    for name, parameter in model.named_parameters():
        if not parameter.is_meta and parameter.numel() > 0:
            items = parameter.detach().flatten()[:: parameter.numel() // _SAMPLES | 1]
            dense = items.clone(memory_format=torch.contiguous_format)
            samples[name] = dense.view(torch.uint8).cpu().numpy().tobytes()
    return samples


def _forget_kernels_of_experts(model: torch.nn.Module) -> None:
    """On a CPU, vLLM packs experts only as it makes their kernel, and not when it finds one."""
    for layer in model.modules():
        method = getattr(layer, "quant_method", None)
        if method is not None and getattr(method, "moe_kernel", None) is not None:
            method.moe_kernel = None


def _repack_tied_embeddings(model: torch.nn.Module) -> None:
    """A reload repacks only the layer that it loads a tied weight into. On a CPU, the output layer
    would go on with the packed copy that it has of the old weight.
    """
    layers = [each for each in model.modules() if isinstance(each, VocabParallelEmbedding)]
    weights = [getattr(layer, "weight", None) for layer in layers]
    for layer, weight in zip(layers, weights, strict=True):
        if weight is not None and sum(each is weight for each in weights) > 1:
            layer.quant_method.process_weights_after_loading(layer)
