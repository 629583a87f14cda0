"""The empty tensors that stand for the parameters of a nominal ONNX Runtime checkpoint. An array
has no attributes, so in a new snapshot nothing would tell one from a parameter with no items.
"""

import weakref
from typing import Any

from ._errors import UnsupportedError
from ._layout import TensorInfo

_loaded: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def remember(tensor: Any, info: TensorInfo) -> None:
    if "nominal" in info.attributes and 0 in info.shape:
        _loaded[id(tensor)] = tensor


def refuse(value: Any) -> None:
    if _loaded and id(value) in _loaded:
        raise UnsupportedError(
            "it only stands in for a parameter that a nominal checkpoint has no values for; "
            "replace it with those"
        )
