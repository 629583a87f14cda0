#!/usr/bin/env bash
# Runs a program in a new folder, which also gets its temporary files.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
TMPDIR=$scratch TEMP=$scratch "$@"
