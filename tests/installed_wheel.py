"""Saves and loads in an environment where pip has installed nothing but ckptdb."""

import subprocess
from importlib import metadata

import numpy as np

import ckptdb

installed = {each.name for each in metadata.distributions()} - {"pip", "setuptools"}
assert installed == {"ckptdb", "numpy"}, installed

weight = np.random.default_rng(0).random((1000, 1000))
with ckptdb.open("run", "a") as store:
    store.save({"model": {"weight": weight}}, step=1)
for command in ("export run model.safetensors", "import model.safetensors again", "verify again"):
    subprocess.run(["ckptdb", *command.split()], check=True)
assert np.array_equal(ckptdb.open("again").load()["model"]["weight"], weight)
