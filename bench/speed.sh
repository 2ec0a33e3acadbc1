#!/bin/sh
# Races the library against its peers on each kind of work, at 1 and 2 threads, and prints one line
# for each. The full output goes to speed.log beside the program.
set -u
dnnbench=${1:?usage: speed.sh DNNBENCH [MS_PER_PROBLEM] [ROW_PATTERN]}
ms=${2:-300}
pattern=${3:-.}
shapes=$(dirname "$0")/shapes
log=$(dirname "$dnnbench")/speed.log
status=0
: >"$log"

# row TITLE THREADS LINES ARGUMENT...: runs dnnbench, and joins the lines that start with LINES.
row() {
    title=$1 threads=$2 lines=$3
    shift 3
    echo "$title" | grep -qE "$pattern" || return 0
    output=$("$dnnbench" --mode=P --max-ms-per-prb="$ms" --threads="$threads" "$@") ||
        { status=1 title="$title FAILED"; }
    printf '== %s, threads: %s\n%s\n' "$title" "$threads" "$output" >>"$log"
    summary=$(echo "$output" | grep -E "^($lines)" | paste -sd '|' - | sed 's/|/ | /g')
    printf '%-20s threads:%s  %s\n' "$title" "$threads" "$summary"
}

memory='ratio vs|share of roofline'
for t in 1 2; do
    row unpacked $t 'ratio vs best' --vs=onednn,openblas --matmul --batch="$shapes/unpacked"
    row large $t 'share of peak' --matmul --batch="$shapes/large"
    row packed $t 'ratio vs' --vs=onednn --matmul --batch="$shapes/packed"
    row packed-few-rows $t "$memory" --vs=onednn --cold-cache=wei --matmul \
        --batch="$shapes/packed_few_rows"
    row unpacked-few-rows $t 'ratio vs best|share of roofline' --vs=onednn,openblas \
        --cold-cache=wei --matmul --batch="$shapes/unpacked_few_rows"
    row tiny-sgemm $t 'ratio vs' --vs=openblas --matmul --batch="$shapes/tiny"
    row ip-1d $t "$memory" --vs=onednn --ip --batch="$shapes/ip_1d"
    row ip-3d $t "$memory" --vs=onednn --ip --batch="$shapes/ip_3d"
done
# These two forms never leave the calling thread.
row tiny-resolved 1 'ratio vs' --vs=libxsmm --matmul --call=tiny --batch="$shapes/tiny"
row tiny-inline 1 'ratio vs' --vs=libxsmm --matmul --call=inline --batch="$shapes/tiny"
row second-thread 2 'ratio vs' --vs=serial --matmul --batch="$shapes/ladder"
row pool 2 threadpool --threadpool
exit $status
