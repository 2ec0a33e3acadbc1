#!/bin/sh
# run.sh full|quick [PATTERN]
# Builds what the runs whose NAME:THREADS match need, makes them, records them and redraws the page.
# `make scoreboard` calls it from the top of the tree, with its variables. See docs/dnnbench.md.
# shellcheck disable=SC2086 # flags and commands are lists
set -eu
export LC_ALL=C
form=${1:?usage: run.sh full|quick [PATTERN]} pattern=${2:-.}
here=bench/scoreboard
native=$BUILD out=$BUILD/scoreboard
status=0

if [ "$form" = quick ]; then
    results=$out/quick/results page=$out/quick/performance.md
    export RANDOM_SHAPES=40
else
    results=$here/results page=docs/performance.md
    export RANDOM_SHAPES=300
fi

# Prints NAME|THREADS|MS|MARKS|COMMAND for each run that is wanted.
select_runs() {
    awk -f $here/expand.awk $here/runs.txt | PATTERN=$pattern awk -F '|' -v form="$form" -v ms="$SCOREBOARD_MS" '
        form == "full" || $3 ~ /quick/ {
            own_ms = $3 ~ /long/ ? 5 * ms : $3 ~ /brief/ ? int((ms + 3) / 4) : ms
            for (threads = 1; threads <= 2; threads++)
                if (index($2, threads) && ($1 ":" threads) ~ ENVIRON["PATTERN"])
                    print $1 "|" threads "|" own_ms "|" $3 "|" $4
        }'
}

wants() { grep -q -e "$1" "$out/runs"; }
describe() { $here/machine.sh $CC $CFLAGS $ARCH; }
has_clang() { command -v "$CLANG" >/dev/null; }
build() { MAKEFLAGS='' make -s -j"$(nproc)" CFLAGS="$CFLAGS" ARCH="$ARCH" PEERS="$PEERS" "$@"; }

# use_build native|avx2
use_build() {
    export BUILD="$native" ARCH=-march=native TWIN="$out/$1-clang"
    [ "$1" = native ] || BUILD=$out/avx2 ARCH=-march=haswell
}

start_building() {
    targets=bench
    if wants '|graph$'; then targets="$targets $BUILD/graph_bench"; fi
    build CC="$CC" BUILD="$BUILD" $targets &
    builders="$builders $!"
    if wants --vs=twin && has_clang; then
        build CC="$CLANG" BUILD="$TWIN" twin &
        builders="$builders $!"
    fi
}

# Each line of the input replaces the one with the same first word in $file.
record() {
    cat - "$file" | awk '!seen[$1]++' | sort >"$out/recorded"
    cat "$out/recorded" >"$file"
}

# The peers' versions and the machine's roofs, from a log.
learn_from() {
    sed -n -e 's/ DYNAMIC_ARCH.*//' -e 's/^peer \([a-z]*\): /peer.\1 /p' \
        -e 's|^machine: .* threads:1 peak(GFLOP/s):\([0-9]*\).*(GB/s):\([0-9]*\).*|roofs \1 GFLOP/s in f32, and \2 GB/s|p' "$1"
}

# why_not MARKS COMMAND
why_not() {
    case $1 in *wide*) [ "$isa" = AVX-512 ] || echo 'it needs AVX-512' ;; esac
    case $2 in
    *--vs=twin*) has_clang || echo "it needs $CLANG" ;;
    *--vs=pytorch*) [ -e "$PEERS/pytorch.so" ] || echo 'it needs make peer-pytorch' ;;
    esac
}

# measure NAME THREADS MS COMMAND
measure() {
    log=$logs/$1.$2.log
    start=$(date +%s)
    if $here/measure.sh "$2" "$3" $4 >"$log" 2>&1 </dev/null; then
        summary=$(awk -f $here/summarise.awk "$log")
    elif grep -q 'it ran none of the problems' "$log" && grep -q ' failed:0 ' "$log"; then
        summary=absent=peer
    else
        summary=absent=failed status=1
        echo "FAILED: see $log" >&2
    fi
    { learn_from "$log" && echo "run.$1.$2 commit=$commit ms=$SCOREBOARD_MS $summary"; } | record
    printf '%-28s %3d s  %s\n' "$1:$2" $(($(date +%s) - start)) \
        "$(echo "$summary" | tr ' ' '\n' | grep -vE '\.(each|count|furthest|total)=|under_' | paste -sd ' ' -)"
}

measure_build() {
    machine=$(describe)
    isa=$(echo "$machine" | sed -n 's/^isa //p')
    slug=$(echo "$isa $(echo "$machine" | sed -n 's/^cpu //p')" | tr 'A-Z ' 'a-z_' | tr -cd 'a-z0-9_')
    file=$results/$slug.txt logs=$out/logs/$slug
    mkdir -p "$logs"
    touch "$file"
    echo "$machine" | record
    if wants --vs=twin && has_clang; then echo "clang clang $("$CLANG" -dumpversion)" | record; fi
    echo "== $file, with the full output in $logs"
    while IFS='|' read -r name threads ms marks command; do
        reason=$(why_not "$marks" "$command")
        if [ -n "$reason" ]; then
            printf '%-28s not run: %s\n' "$name:$threads" "$reason"
        else
            measure "$name" "$threads" "$ms" "$command"
        fi
    done <"$out/runs"
}

case $SCOREBOARD_MS in '' | 0* | *[!0-9]*) echo 'scoreboard: SCOREBOARD_MS is a whole number from 1' >&2 && exit 2 ;; esac
mkdir -p "$out"
select_runs >"$out/runs"
[ -s "$out/runs" ] || { echo "scoreboard: no $form run in $here/runs.txt matches '$pattern'" >&2 && exit 2; }
[ "$form" = full ] || { rm -rf "$results" && mkdir -p "$results" && cp docs/performance.md "$page"; }
commit=$(git log -1 --format=%h -- 'dnn*.h' 'ops/*.h' 2>/dev/null) || commit=unknown
git diff --quiet HEAD -- 'dnn*.h' 'ops/*.h' 2>/dev/null || commit=${commit}_changed

use_build native
builds=native builders=
if describe | grep -qx 'isa AVX-512'; then builds='native avx2'; fi
for each in $builds; do use_build $each && start_building; done
for builder in $builders; do wait "$builder" || status=1; done
[ $status -eq 0 ] || exit $status
for each in $builds; do
    use_build $each
    measure_build
done
$here/draw.sh "$results" "$page"
echo "The tables and the chart are in $page"
exit $status
