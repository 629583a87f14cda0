"""Every way that pages are layered. fixtures/version-1 holds it, so its values never change."""

import numpy as np
import torch
from sample_store import noise

import ckptdb

BYTES = 8192
DENSE_STEPS = (2, 3, 6)
LAST_STEP = 8


def _words(width, step):
    """Dense steps change every word. The others change a run, and some with gaps between."""
    words = (noise("words", 2 * BYTES // width).view("u8") >> 8 * (8 - width)).astype(f"u{width}")
    for done in range(2, step + 1):
        if done in DENSE_STEPS:
            change = noise(f"step {done}", len(words)).view("u4").astype("i1") >> 6 // width
            words += change.astype(words.dtype)
        else:
            words[100 * done : 100 * done + 8] += 1
            words[900 + done : 1000 : 7] += 1
    return words


def state_at(step):
    floats = {2: torch.bfloat16, 4: torch.float32, 8: torch.float64}
    return {
        "floats": [torch.from_numpy(_words(width, step)).view(to) for width, to in floats.items()],
        "integers": [_words(width, step) + 1 for width in (1, 2, 4, 8)],
        "grown": noise("grown", BYTES // 4) * np.float32(1 + step / 1024),
    }


def graph():
    """What links can lead to, besides a plain container or a tensor."""
    tagged, ring = {1, 2}, [0]
    ring.append(ring)
    return {"tagged": tagged, "again": tagged, "ring": ring}


def write(folder):
    with ckptdb.open(folder, "a") as store:
        for step in range(1, LAST_STEP):
            store.save(state_at(step), step=step)
        store.compact(archive=True)
        store.save(state_at(LAST_STEP), step=LAST_STEP)
        store.save(graph(), branch="graph")
