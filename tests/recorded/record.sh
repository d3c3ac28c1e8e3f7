#!/usr/bin/env bash
# Records the real runs that the dashboard's browser tests open, on an idle machine.
# `other-machine` is the `xor` benchmark of a run on a Zen 2, and is kept.
set -euo pipefail
cd "$(dirname "$0")"

record() {
    local name=$1 results
    shift
    results=$(mktemp -d)
    bench run "$@" --device cpu --results "$results"
    mkdir -p "runs/$name"
    cp "$results"/*/*.parquet "runs/$name"
    rm -r "$results"
}

record old-version xor -b jax-jit --pin jax=0.11.2 --budget 0
record batch-sizes xor -b jax-jit -b megengine-dump --batch-size 8 --batch-size 64 --batch-size 8192 --budget 0
record modes xor -b jax-jit -b megengine-dump --precision fp32 --precision bf16 --mode infer --budget 0
record widths tagger.py -b jax-jit --set WIDTH=16 --set WIDTH=256 --budget 0
