#!/usr/bin/env bash
# Installs the C++ library from the given build, and builds and runs the examples against that alone.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cmake --install "$1" --component cpp --prefix "$scratch/prefix"
if grep -rE '#include <(fmt/|lmdb|zstd|xxh|nlohmann|flatbuffers|snappy|isa-l|hwy)' "$scratch/prefix/include"; then
  echo "A public header includes a dependency's."
  exit 1
fi
echo "Beside its C++ namespace, the library exports the pinned C functions and nothing else."
nm --dynamic --defined-only --format=just-symbols "$scratch"/prefix/lib*/libckptdb.so |
  awk '!/^_Z(T[ISV])?NK?6ckptdb/ || /6engine/' | LC_ALL=C sort | diff "$root/tests/interface/c_symbols.txt" -

cmake -S "$root/docs/examples/cpp" -B "$scratch/build" -DCMAKE_PREFIX_PATH="$scratch/prefix"
cmake --build "$scratch/build"
output=$("$scratch/build/save_and_load" "$scratch/store")
echo "$output"
[[ $output == *"snapshot 2: row 100 starts with 42, row 0 with 0.5"* ]]
output=$("$scratch/build/update_in_place" "$scratch/table")
echo "$output"
[[ $output =~ "of 768 MB wrote "[0-9]{1,4}" kB in all; the last row trained reads back the same" ]]

echo "The native command has no client for buckets, and says which command has."
output=$(cd "$scratch" && ! prefix/bin/ckptdb copy store s3://runs/copy 2>&1)
[[ $output == *"'s3://'"*"ckptdb[bucket]"* && ! -e $scratch/s3: ]]

cmake -S "$root/docs/examples/c" -B "$scratch/build-c" -DCMAKE_PREFIX_PATH="$scratch/prefix"
cmake --build "$scratch/build-c"
[[ $("$scratch/build-c/write_and_read" "$scratch/from-c") == "row 100 is 1.5, 2.5" ]]

source "$root/tools/doc_blocks.sh"
for page in $(grep -lx '```cpp' "$root/README.md" "$root"/docs/*.md); do
  mkdir -p "$scratch/pages/${page##*/}" && cd "$_"
  doc_block "$page" cpp >main.cpp
  doc_block "$root/docs/cpp.md" cmake >CMakeLists.txt
  cmake -B build -DCMAKE_PREFIX_PATH="$scratch/prefix"
  cmake --build build
  build/my_program
done
