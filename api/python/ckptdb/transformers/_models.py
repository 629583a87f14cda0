"""Builds a model of Transformers over mapped weights, and makes sure that it got all of them."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import transformers
from transformers.dynamic_module_utils import get_class_from_dynamic_module
from transformers.models.auto import auto_factory

from .._errors import InvalidArgumentError, NotFoundError, list_some
from ..torch._model_folder import MappedWeights, ModelFolder, Weight

_NOT_FOR_THE_CONFIG = ("dtype", "torch_dtype", "quantization_config")


class Source(NamedTuple):
    """A snapshot whose files have been unpacked into `folder`."""

    files: ModelFolder
    folder: Path
    store: str
    is_strict: bool

    @property
    def title(self) -> str:
        return f"snapshot {self.files.snap.info.id} of {self.store!r}"


def is_model_class(cls: type) -> bool:
    return issubclass(cls, (transformers.PreTrainedModel, auto_factory._BaseAutoModelClass))


def load(cls: Any, source: Source, weights: dict[str, Weight], options: dict[str, Any]) -> Any:
    if options.get("config") is None:
        source.files.config()
    return build(cls, source, weights, options)


def build(cls: Any, source: Source, weights: dict[str, Weight], options: dict[str, Any]) -> Any:
    """As `load`, from whatever config is in the source's folder."""
    mapped = MappedWeights(source.files.snap, weights)
    # The check runs on the other cores while Python builds the model, which is not returned first.
    with ThreadPoolExecutor(1) as pool:
        check = pool.submit(mapped.check)
        try:
            cls, options = _resolve(cls, source, options)
            if cls.can_generate() and options.get("generation_config") is None:
                options["generation_config"] = _generation_config(source.folder, options)
            result = call_loader(cls, None, source, {**options, "state_dict": mapped.tensors})
        finally:
            check.result()
    model = result[0] if isinstance(result, tuple) else result
    model.name_or_path = model.config.name_or_path = source.store
    return result


def call_loader(cls: Any, path: str | None, source: Source, options: dict[str, Any]) -> Any:
    """Calls the class's own `from_pretrained`, which only logs a weight that it has to make up."""
    model, report = cls.from_pretrained(
        path, **{**options, "output_loading_info": True, "ignore_mismatched_sizes": True}
    )
    where = source.title if path is None else f"the base model {path!r}"
    check_report(report, type(model).__name__, where, source.is_strict, options)
    return (model, report) if options.get("output_loading_info") else model


def check_report(
    report: dict[str, Any], model: str, where: str, is_strict: bool, options: dict[str, Any]
) -> None:
    missing = sorted(report["missing_keys"])
    mismatched = sorted(report["mismatched_keys"])
    if mismatched and not options.get("ignore_mismatched_sizes"):
        name, stored, wanted = mismatched[0]
        raise InvalidArgumentError(
            f"{name!r} has shape {list(stored)} in {where}, but {list(wanted)} in {model}"
        )
    if missing and is_strict:
        spare = sorted(report["unexpected_keys"])
        raise NotFoundError(
            f"{where} lacks {list_some(missing)}, which {model} needs"
            + (f", and has {list_some(spare)}, which it does not" if spare else "")
            + "; to start them from new values, pass strict=False"
        )
    if made_up := missing + [name for name, _, _ in mismatched]:
        warnings.warn(f"{list_some(made_up)} did not come from {where}", stacklevel=1)


def _resolve(cls: Any, source: Source, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The concrete class, since no other takes a state_dict, and the options to call it with."""
    options = dict(options)
    given = options.pop("config", None)
    if issubclass(cls, transformers.PreTrainedModel):
        if given is None:
            _check_architecture(cls, source)
        return cls, {**options, "config": given or str(source.folder)}

    is_trusted = options["trust_remote_code"]
    config = given
    if not isinstance(config, transformers.PreTrainedConfig):
        kept = {name: options.pop(name) for name in _NOT_FOR_THE_CONFIG if name in options}
        config, unused = transformers.AutoConfig.from_pretrained(
            given or source.folder, return_unused_kwargs=True, **options
        )
        unused.pop("name_or_path", None)
        options = unused | kept | {"trust_remote_code": is_trusted}
    code = getattr(config, "auto_map", {}).get(cls.__name__)
    if code is not None and is_trusted:
        found = get_class_from_dynamic_module(code, source.folder)
        found.register_for_auto_class(auto_class=cls)
        found = auto_factory.add_generation_mixin_to_remote_model(found)
    elif type(config) in cls._model_mapping:
        found = auto_factory._get_model_class(config, cls._model_mapping)
        if found.config_class is config.sub_configs.get("text_config"):
            whole, config = config, config.get_text_config()
            if quantization := getattr(whole, "quantization_config", None):
                config.quantization_config = quantization
    else:
        advice = ", but for attached code, which needs trust_remote_code=True" if code else ""
        raise InvalidArgumentError(
            f"{source.title} holds a {config.model_type!r} model, for which {cls.__name__} has no "
            f"class{advice}"
        )
    return found, {**options, "config": config}


def _check_architecture(cls: Any, source: Source) -> None:
    """Many architectures have the same names for their weights, and would load one another's."""
    config, _ = transformers.PreTrainedConfig.get_config_dict(source.folder)
    parts = [config, *(part for part in config.values() if isinstance(part, dict))]
    wanted, held = cls.config_class.model_type, config.get("model_type")
    if held and wanted and all(part.get("model_type") != wanted for part in parts):
        raise InvalidArgumentError(
            f"{source.title} holds a {held!r} model, and {cls.__name__} is a {wanted!r} model; "
            "if that is meant, pass a config"
        )


def _generation_config(folder: Path, options: dict[str, Any]) -> Any:
    settings = vars(transformers.GenerationConfig())
    given = {name: value for name, value in options.items() if name in settings}
    if (folder / transformers.utils.GENERATION_CONFIG_NAME).exists():
        return transformers.GenerationConfig.from_pretrained(folder, **given)
    if (folder / transformers.CONFIG_NAME).exists():
        # Older models keep these settings in their config.
        return transformers.GenerationConfig.from_pretrained(
            folder, config_file_name=transformers.CONFIG_NAME, _from_model_config=True, **given
        )
    return None
