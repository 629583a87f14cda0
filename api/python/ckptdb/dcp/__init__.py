"""A store as the storage of torch.distributed.checkpoint.

>>> dcp.save(state, storage_writer=ckptdb.dcp.Writer("run", step=100))
>>> dcp.load(state, storage_reader=ckptdb.dcp.Reader("run"))
"""

from ._reader import Reader
from ._writer import Writer

__all__ = ["Reader", "Writer"]

for _name in __all__:
    globals()[_name].__module__ = __name__
del _name
