"""Keeps a store's snapshots in object storage, or anywhere else that fsspec can reach.

>>> ckptdb.remote.push("run", "s3://bucket/run")
>>> ckptdb.remote.pull("s3://bucket/run", "run", refs="best")
"""

from .. import _public
from ._transfer import Transfer, pull, push

__all__ = ["Transfer", "pull", "push"]

_public.set_public_module(globals())
