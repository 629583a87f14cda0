"""The entry point, which vLLM calls in each of its processes, and perhaps more than once."""

import functools

from ._arguments import NAME


@functools.cache
def register() -> None:
    from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory
    from vllm.model_executor.model_loader import register_model_loader

    from ._loader import Loader

    register_model_loader(NAME)(Loader)
    WeightTransferEngineFactory.register_engine(NAME, f"{__package__}._transfer", "TransferEngine")
