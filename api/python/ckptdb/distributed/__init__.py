"""Internal: a save that several processes write together. Nothing in this package is public.

It imports no framework. A framework supplies a `Group` with its collectives, and `arrays` says how
its tensors are sharded. No tensor's data travels between ranks.
"""
