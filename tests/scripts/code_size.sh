#!/bin/sh
# code_size.sh OBJECT COMPILER FLAGS...
# Checks that a program that calls only dnn_sgemm gains at most 64 KB of code and constants.
set -eu
limit=65536
object=$1
shift
mkdir -p "$(dirname "$object")"
start=$(date +%s%N)
"$@" -O2 -c "$(dirname "$0")/../tier/only_sgemm.c" -o "$object"
milliseconds=$((($(date +%s%N) - start) / 1000000))
bytes=$(size "$object" | awk 'NR == 2 { print $1 + $2 }')
echo "dnn_sgemm alone: $bytes bytes (limit $limit), compiled in $milliseconds ms"
if [ "$bytes" -gt "$limit" ]; then
    echo "0 passed, 1 failed"
    exit 1
fi
echo "1 passed, 0 failed"
