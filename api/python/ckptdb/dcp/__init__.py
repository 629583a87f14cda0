"""A store as the storage of torch.distributed.checkpoint.

>>> dcp.save(state, storage_writer=ckptdb.dcp.Writer("run", step=100))
>>> dcp.load(state, storage_reader=ckptdb.dcp.Reader("run"))
"""

from .. import _public
from ._reader import Reader
from ._writer import Writer

__all__ = ["Reader", "Writer"]

_public.set_public_module(globals())
