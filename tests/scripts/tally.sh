#!/bin/sh
# Runs suites and adds up their results. A suite ends with "N passed, N failed[, N skipped]".
#   tally.sh run LOG COMMAND...   runs one suite, and keeps and shows its output
#   tally.sh skip LOG REASON      records a suite that could not run
#   tally.sh total LOG...         prints each suite's result and the sum; fails unless all is well
set -u
result='^[0-9]+ passed, [0-9]+ failed(, [0-9]+ skipped)?$'
seconds_allowed=900

run() {
    log=$1
    shift
    mkdir -p "$(dirname "$log")"
    start=$(date +%s)
    timeout "$seconds_allowed" "$@" >"$log" 2>&1
    status=$?
    # A crash, a hang or a sanitizer's report at exit is a failure that the suite did not count.
    if [ "$status" -ne 0 ] && ! grep -E "$result" "$log" | tail -n 1 | grep -qv ' 0 failed'; then
        printf 'FAIL exit status %s from: %s\n0 passed, 1 failed\n' "$status" "$*" >>"$log"
    fi
    echo "== $(basename "$log" .log) ($(($(date +%s) - start)) s)"
    sed 's/^/   /' "$log"
}

skip() { run "$1" printf 'SKIP %s\n0 passed, 0 failed, 1 skipped\n' "$2"; }

total() {
    for log; do
        line=$(grep -sE "$result" "$log" | tail -n 1)
        printf '%-22s %s\n' "$(basename "$log" .log)" "${line:-0 passed, 1 failed (no result)}"
    done | awk '
        { print; passed += $2; failed += $4; skipped += $6 }
        END {
            printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped
            exit failed > 0 || passed == 0
        }'
}

case ${1-} in
run | skip | total) "$@" ;;
*) echo "usage: $0 run LOG COMMAND... | skip LOG REASON | total LOG..." >&2 && exit 2 ;;
esac
