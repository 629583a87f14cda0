"""Makes a small store, "run", on which to try the ckptdb command. It needs only NumPy."""

import numpy as np

import ckptdb

random = np.random.default_rng(0)
embedding = random.standard_normal((2048, 512), dtype=np.float32)  # frozen
head = random.standard_normal((512, 512), dtype=np.float32)  # trained

with ckptdb.open("run", "a") as store:
    for step in (100, 200, 300, 400):
        moment = random.standard_normal(head.shape, dtype=np.float32)
        head += 0.001 * moment
        state = {
            "model": {"embedding": embedding, "head": head},
            "optimizer": {"lr": 0.001, "moment": moment},
        }
        store.save(state, step=step, properties={"loss": 600 / step})
