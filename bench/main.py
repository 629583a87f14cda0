"""Runs the benchmarks beside the peers, and prints Markdown."""

import argparse
import contextlib
import importlib.metadata
import os
import pkgutil
import platform
import tempfile
from pathlib import Path

import contenders
import results
from timing import in_new_process

# Each is imported only when it runs, so that the GPU's need none of the buckets' packages.
WORKLOADS = {
    "dense-save": "speed:dense_save",
    "packed-save": "speed:packed_save",
    "sparse-save": "speed:sparse_save",
    "scattered-elements": "in_place:scattered_elements",
    "scattered-rows": "in_place:scattered_rows",
    "fine-tuning": "in_place:fine_tuning",
    "edit": "in_place:edit",
    "blocked": "training:blocked",
    "training": "training:training",
    "lora": "training:lora",
    "paced": "training:paced",
    "restore": "speed:restore",
    "restore-by-copy": "speed:restore_by_copy",
    "rows": "speed:rows",
    "map": "speed:lazy_map",
    "first-token": "serving:first_token",
    "first-token-in-vllm": "serving:first_token_in_vllm",
    "following": "serving:following",
    "shared-memory": "shared_memory:shared_memory",
    "packing": "packing:packing",
    "history": "history:history",
    "sharded": "distributed:sharded",
    "blocked-ranks": "distributed:blocked",
    "coordinator": "distributed:coordinator",
    "deepspeed": "stacks:deepspeed",
    "accelerate": "stacks:accelerate",
    "jax": "stacks:jax",
    "bucket-reads": "buckets:cold_reads",
    "bucket-dense-save": "buckets:dense_save",
    "bucket-sparse-save": "buckets:sparse_save",
    "bucket-retention": "buckets:retention",
    "large-state": "scale:large_state",
    "many-tensors": "scale:many_tensors",
    "many-tensors-apart": "scale:many_tensors_apart",
    "ten-of-many": "scale:ten_of_many",
    "long-history": "long_runs:long_history",
    "many-commits": "long_runs:many_commits",
    "small-snapshots": "long_runs:small_snapshots",
    "retention": "long_runs:retention",
    "memory": "memory:memory",
    "formats": "formats:formats",
    "gpu-hashing": "gpu:hashing",
    "gpu-adapters": "gpu:adapters",
    "gpu-save": "gpu:save",
    "gpu-restore": "gpu:restore",
}
PACKAGES = [
    "ckptdb",
    "torch",
    "safetensors",
    "fastsafetensors",
    "transformers",
    "accelerate",
    "deepspeed",
    "jax",
    "orbax-checkpoint",
    "gguf",
    "moonclip",
    "ztensor",
    "tensorizer",
    "zipnn",
    "lmzip",
    "obstore",
    "s3fs",
    "s3torchconnector",
    "runai-model-streamer",
]


def describe_setting() -> str:
    versions = []
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{package} {importlib.metadata.version(package)}")
    return f"{contenders.CORES} cores, Linux {platform.release()}; {', '.join(versions)}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        help=f"any of {', '.join(WORKLOADS)}; default: all but vLLM's and the GPU's",
    )
    parser.add_argument("--rounds", type=int, default=5, help="for the slowest workloads")
    parser.add_argument(
        "--folder", type=Path, default=Path.cwd(), help="on the disk to measure; needs 45 GB"
    )
    parser.add_argument(
        "--results", type=Path, help="a file that gathers results over several runs"
    )
    parser.add_argument("--chart", type=Path, help="where to draw the summary, as SVG or PNG")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()!r}")

    print(describe_setting(), flush=True)
    with tempfile.NamedTemporaryFile() as own:
        file = arguments.results or Path(own.name)
        file.touch()
        os.environ[results.FILE_VARIABLE] = str(file.resolve())
        usual = [each for each in WORKLOADS if "vllm" not in each and "gpu" not in each]
        for name in arguments.workloads or usual:
            with tempfile.TemporaryDirectory(
                prefix="ckptdb-bench-", dir=arguments.folder
            ) as folder:
                workload = pkgutil.resolve_name(WORKLOADS[name])
                in_new_process(workload, Path(folder).resolve(), arguments.rounds)
        rows = results.read(file)
    print(f"\n## Summary\n\n{results.table(rows)}")
    if arguments.chart:
        results.draw(rows, arguments.chart)


if __name__ == "__main__":
    main()
