#!/bin/sh
# criterion.sh PROGRAM OPTIONS...: runs it, and puts its totals in the form that tally.sh reads.
report=$("$@" --jobs=1 --color=never 2>&1)
status=$?
printf '%s\n' "$report" | sed -E 's/.*Passing: ([0-9]+) \| Failing: ([0-9]+).*/\1 passed, \2 failed/'
exit $status
