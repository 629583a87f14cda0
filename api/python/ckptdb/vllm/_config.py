"""The config that vLLM builds a snapshot's model from, and whether another one matches it."""

import copy
import re
from collections.abc import Iterator
from typing import Any

from .._errors import InvalidArgumentError, UnsupportedError, list_some
from ..torch._model_folder import ADAPTER_CONFIG, ModelFolder

_TIED = "tie_word_embeddings"
_WITHOUT_EFFECT = re.compile(
    r"_.*|architectures|transformers_version|use_cache|(torch_)?dtype|.*_token_id|.*drop(out)?.*"
)
"""A trainer may change these settings, and the same weights still give the same logits."""


def served_config(files: ModelFolder) -> dict[str, Any]:
    """vLLM looks into files of weights for an output layer that is not tied after all, and would
    otherwise pass over it. There are no such files here, so the config has to say.
    """
    if files.has(ADAPTER_CONFIG):
        raise UnsupportedError(
            f"snapshot {files.snap.info.id} holds an adapter; for vLLM, save the result of "
            "merge_and_unload(), or export the adapter for a LoRARequest"
        )
    config = files.config()
    parts = [config, *filter(None, [config.get("text_config")])]
    if any(part.get(_TIED, True) for part in parts) and _has_own_head(files):
        for part in parts:
            part[_TIED] = False
    return config


def _has_own_head(files: ModelFolder) -> bool:
    hold_the_same = files.snap._open().hold_the_same
    names = {key: weight.stored.name for key, weight in files.weights.items()}
    return any(
        not any(other != key and hold_the_same(name, names[other]) for other in names)
        for key, name in names.items()
        if key.endswith("lm_head.weight")
    )


def check_same_model(served: dict[str, Any], files: ModelFolder) -> None:
    config = served_config(files)
    if config != served and (differing := list(_differences(_in_full(served), _in_full(config)))):
        raise InvalidArgumentError(
            f"snapshot {files.snap.info.id} is of another model than vLLM has built, since their "
            f"configs differ in {list_some(differing)}"
        )


def _in_full(config: dict[str, Any]) -> dict[str, Any]:
    """Each version of Transformers leaves out other defaults, and names some settings otherwise."""
    import transformers

    if config.get("model_type") not in transformers.CONFIG_MAPPING:
        return config
    return dict(transformers.AutoConfig.for_model(**copy.deepcopy(config)).to_dict())


def _differences(one: dict[str, Any], other: dict[str, Any]) -> Iterator[str]:
    """A setting that only one of them has in full is none that the model reads."""
    for name in sorted(one.keys() & other.keys()):
        if isinstance(one[name], dict) and isinstance(other[name], dict):
            yield from (f"{name}.{part}" for part in _differences(one[name], other[name]))
        elif one[name] != other[name] and not _WITHOUT_EFFECT.fullmatch(name):
            yield name
