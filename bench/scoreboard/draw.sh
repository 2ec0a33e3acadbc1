#!/bin/sh
# draw.sh [RESULTS [PAGE [TABLES]]]
# Redraws the tables of a page, and images/scoreboard.svg beside it, from a folder of results.
set -eu
export LC_ALL=C
here=$(dirname "$0")
results=${1:-$here/results} page=${2:-$here/../../docs/performance.md} tables=${3:-$here/tables.txt}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

awk -f "$here/expand.awk" "$here/runs.txt" >"$scratch/runs"
awk -f "$here/expand.awk" "$tables" >"$scratch/tables"
set -- part=runs "$scratch/runs" part=tables "$scratch/tables" part=results "$results"/*.txt
awk -f "$here/results.awk" -f "$here/chart.awk" "$@" >"$scratch/chart"
awk -f "$here/results.awk" -f "$here/tables.awk" "$@" part=page "$page" >"$scratch/page"
mkdir -p "$(dirname "$page")/images"
cat "$scratch/chart" >"$(dirname "$page")/images/scoreboard.svg"
cat "$scratch/page" >"$page"
