#!/bin/sh
# run.sh TARGET CORPUS SECONDS [OPTION]...
# Fuzzes on the corpus in that folder, which is seeded if it is new. An input that fails is kept
# beside the folder, and `TARGET FILE` runs it again.
set -eu
target=$1 corpus=$2 seconds=$3
shift 3

# Each line is a driver's letter and its batch files, with | for a form feed.
seed_from_lines() { grep -v '^#' tests/fuzz/batch_seeds.txt | tr '|' '\f' | split -l 1 - "$corpus/seed"; }
seed_from_noise() { head -c 200000 /dev/urandom | split -b 400 - "$corpus/seed"; }
seed_from_onnx_cases() {
    for model in /usr/share/libonnx-testdata/data/*/*/model.onnx; do
        cp "$model" "$corpus/$(basename "$(dirname "$model")")"
    done
}

case $target in
*onnx)
    seed=seed_from_onnx_cases
    set -- -max_len=8000 "$@"
    ;;
*batch_file)
    seed=seed_from_lines
    mkdir -p "$(dirname "$corpus")"
    grep -rohE --include='*.c' --exclude-dir=peers '"[-A-Za-z0-9_:]+"' bench/dnnbench |
        sort -u >"$corpus.dictionary"
    set -- -dict="$corpus.dictionary" -close_fd_mask=3 -max_len=3000 "$@"
    ;;
*)
    seed=seed_from_noise
    set -- -max_len=600 -len_control=0 "$@"
    ;;
esac

[ -d "$corpus" ] || { mkdir -p "$corpus" && $seed; }
export UBSAN_OPTIONS=print_stacktrace=1
exec "$target" "$corpus" -max_total_time="$seconds" -timeout=10 -artifact_prefix="$corpus-" "$@"
