"""Serving with vLLM, which finds this package's loader and weight-transfer engine by itself."""

from .. import _public
from ._arguments import arguments
from ._follower import Follower

__all__ = ["Follower", "arguments"]

_public.set_public_module(globals())
