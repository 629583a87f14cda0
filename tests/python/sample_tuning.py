"""Coded patches, step patches and a table of subtrees.

fixtures/coded-patches holds it, so its values never change.
"""

import numpy as np
from sample_store import noise

import ckptdb

BYTES = 8192
LAST_STEP = 24


def _words(width, step, places_at):
    """A few words move at each step: by one, and in the wider words some by more."""
    words = noise("words", BYTES // 4).view(f"u{width}").copy()
    for done in range(2, step + 1):
        moves = noise(f"moves {done}", 1200 // width // width + 30).view("u4") & 0xFFFFFF
        places = noise(f"places {places_at(done)}", len(moves)).view("u4") % len(words)
        sizes = np.where((moves % 4 == 0) & (width > 1), moves >> 16, 1)
        np.add.at(words, places, np.where(moves & 8, sizes, -sizes.astype(int)).astype(words.dtype))
    return words


def _redrawn(width, step):
    words = noise("redrawn", BYTES // 8).view(f"u{width}").copy()
    words[5:100:40] = noise(f"redrawn {step}", 6).view(words.dtype)[:3]
    return words


def state_at(step):
    """Chains end in the first tensors, are merged in the next, and are plain in the last."""
    return {
        "anywhere": [_words(width, step, lambda done: done) for width in (1, 2, 4, 8)],
        "same places": _words(4, step, lambda done: 0),
        "redrawn": [_redrawn(width, step) for width in (1, 2, 4, 8)],
    }


def large_tree():
    layers = {f"layer.{n}": {"w": np.full(1, n, "i2"), "note": "n" * 200} for n in range(90)}
    return {"layers": layers, "again": layers["layer.7"], "step": 3}


def write(folder):
    with ckptdb.open(folder, "a") as store:
        for step in range(1, LAST_STEP + 1):
            store.save(state_at(step), step=step)
        store.save(large_tree(), branch="tree")
