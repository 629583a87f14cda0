#!/usr/bin/env bash
# Checks a finished build of the `minimal` preset, made with Makefiles on Debian or Ubuntu: it uses
# no library but those that it promises, and does everything but import and export.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
build=$(cd "$1" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Prints the lines of standard input that do not match, and fails if there are any, or no lines.
only() {
  local lines
  lines=$(sort -u)
  echo "$1:" $lines
  [[ -n $lines ]] && ! grep -vxE "$2" <<<"$lines"
}

sed -nE 's/^(\w+)_(DIR|LIBRARY):.*/\1/p' "$build/CMakeCache.txt" | sed 's/_INCLUDE$//' |
  only "Looked for" 'lmdb|zstd|xxhash|fmt|CLI11|ckptdb_(BINARY|SOURCE)|CMAKE_\w+'
find "$build" -name '*.o.d' -exec cat {} + | tr ' ' '\n' | grep '^/' | sort -u | xargs realpath |
  grep -vF -e "$root/" -e "$build/" | xargs dpkg-query --search | cut -d: -f1 |
  only "Included" 'lib(lmdb|zstd|xxhash|fmt|cli11|c6|gcc-[0-9]+|stdc\+\+-[0-9]+)-dev|linux-libc-dev'
ldd "$build/tools/cli/ckptdb" "$build/api/libckptdb.so" | awk '/=>/ { sub(/\.so.*/, "", $1); print $1 }' |
  only "Linked" 'lib(lmdb|zstd|xxhash|fmt|c|m|pthread|gcc_s|stdc\+\+)'

cmake --install "$build" --prefix "$scratch/prefix" >/dev/null
PATH=$scratch/prefix/bin:$PATH
cd "$scratch"
nm --dynamic --defined-only --format=just-symbols prefix/lib*/libckptdb.so | grep -v ^_Z |
  LC_ALL=C sort | diff "$root/tests/interface/c_symbols.txt" -
cmake -S "$root/docs/examples/cpp" -B example -DCMAKE_PREFIX_PATH="$scratch/prefix" >/dev/null
cmake --build example --target save_and_load >/dev/null

# Runs a command, which must end with that status and print that text.
expect() {
  local status=0 output
  output=$("${@:3}" 2>&1) || status=$?
  [[ $status == "$1" && $output == *"$2"* ]] && return
  echo "${*:3} should print '$2' and end with $1, but ended with $status after: $output"
  return 1
}

expect 0 'snapshot 2: row 100 starts with 42' example/save_and_load store
expect 0 '"id": 2,' ckptdb log store --json
expect 0 '"dry_run": false' ckptdb compact store --json
expect 0 'checked 2 snapshots: no damage' ckptdb verify store
expect 0 '"file": "report.html"' ckptdb report store --json
# Compacting a released archive decodes and encodes with every codec, here without vectors.
cp -r "$root/tests/fixtures/version-1/archive" .
expect 0 '"dry_run": false' ckptdb compact archive --archive --json
expect 0 'checked 9 snapshots: no damage' ckptdb verify archive

refusal='this ckptdb was built with CKPTDB_CONVERTERS=OFF'
expect 1 "cannot import: $refusal" ckptdb import "$root/tests/fixtures/ort/sgd.ckpt" new --format ort
expect 1 "cannot export: $refusal" ckptdb export store model.safetensors
[[ ! -e new && ! -e model.safetensors ]]

cat >import.c <<'END'
#include <ckptdb/c_api.h>
#include <stdio.h>
int main(void) {
  ckptdb_store* store = NULL;
  return ckptdb_store_open("store", CKPTDB_APPEND, &store) != CKPTDB_OK ||
         ckptdb_store_import(store, "import.c", NULL, NULL) != CKPTDB_UNSUPPORTED ||
         puts(ckptdb_error_message()) < 0;
}
END
cc import.c -Iprefix/include prefix/lib*/libckptdb.so -Wl,-rpath,"$(echo "$scratch"/prefix/lib*)" -o import
expect 0 "cannot import: $refusal" ./import
