"""Keeps a store's snapshots in object storage, or anywhere else that fsspec can reach.

>>> ckptdb.remote.push("run", "s3://bucket/run")
>>> ckptdb.remote.pull("s3://bucket/run", "run", refs="best")
"""

from ._transfer import Transfer, pull, push

__all__ = ["Transfer", "pull", "push"]

for _name in __all__:
    globals()[_name].__module__ = __name__
del _name
