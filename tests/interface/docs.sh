#!/bin/sh
# docs.sh FOLDER COMPILER...
# Compiles each C snippet of the manual and each header's opening example in FOLDER, and runs those
# that are programs. Then checks that the names, make targets and files that the manual mentions
# exist, and that `make help` is complete. Last, it gives each check a faulty page, to show that it
# can fail.
set -eu
export LC_ALL=C
folder=$1
shift
compiler="$* -std=c11 -Wall -Wextra -Wpedantic -Werror -Wno-unused -Wno-unused-parameter"
compiler="$compiler -DDNN_NO_SIMD -I. -Itests -Itests/runner"
passed=0 failed=0

# check WHAT COMMAND...
check() {
    what=$1
    shift
    if "$@"; then passed=$((passed + 1)); else echo "FAIL $what" && failed=$((failed + 1)); fi
}

snippets_of() { awk -v folder="$folder" -f tests/interface/snippets.awk "$@"; }

# A comment after a program's printf is what it must print.
snippet_works() {
    if ! grep -q 'int main(' "$1"; then
        $compiler -fsyntax-only "$1"
    else
        expected=$(sed -n 's|.*printf(.*/\* \(.*\) \*/$|\1|p' "$1")
        $compiler "$1" -o "$folder/program" -pthread -lm && "$folder/program" >"$folder/output" &&
            grep -qF -e "$expected" "$folder/output"
    fi
}

snippets_work() {
    snippets=$(snippets_of "$1")
    [ -n "$snippets" ] || return
    for snippet in $snippets; do snippet_works "$snippet" || return; done
}

# Fails on any line of its input that starts no line of a file. "toy" is the ISA of a worked example.
all_start_lines_of() {
    grep -v toy | sort -u | awk 'FILENAME != "-" { known = known "\n" $0; next }
        !index(known "\n", "\n" $0 (/[-_]$/ ? "" : "\n")) { print "there is no " $0; bad = 1 }
        END { exit bad }' "$1" -
}

names_exist() { grep -ohE '\b(dnn|DNN)_[A-Za-z0-9_]*' "$1" | all_start_lines_of "$folder/names"; }

targets_exist() {
    grep -ohE '(^|`|= *[a-z0-9]+ )make [a-z][a-z0-9-]*' "$1" | sed 's/.*make /make /' |
        all_start_lines_of "$folder/targets"
}

# Fails on any target in a file that `make help` lacks. There test-NAME stands for a whole family.
help_lists() {
    listed=$(awk '/^  / { sub(/NAME/, ".*", $1); print "make " $1 }' "$folder/help")
    ! grep -vx -e "$listed" -e 'make absolute-prefix' "$1"
}

links_lead_somewhere() {
    for link in $(grep -ohE '\]\([^):]*\)' "$1" | tr -d ']()'); do
        file=$(dirname "$1")/${link%%#*}
        case $link in "#"*) file=$1 ;; esac
        [ -e "$file" ] || { echo "there is no $file" && return 1; }
        case $link in *"#"*)
            sed -n 's/^##* //p' "$file" | tr 'A-Z ' 'a-z-' | tr -cd 'a-z0-9_\n-' | grep -qx -e "${link#*#}" ||
                { echo "there is no heading for $link" && return 1; }
            ;;
        esac
    done
}

# refuses CHECK LINE...: the check fails on a page of those lines.
refuses() {
    checker=$1
    shift
    printf '%s\n' "$@" >"$folder/faulty.md"
    ! "$checker" "$folder/faulty.md" >/dev/null 2>&1
}

rm -rf "$folder"
mkdir -p "$folder"
pages="README.md $(find docs -name '*.md' | sort)"
grep -ohE '\b(dnn|DNN)_[A-Za-z0-9_]*' dnn*.h ops/* tools/*.* | sort -u >"$folder/names"
tests/interface/targets.sh | sed 's/^/make /' >"$folder/targets"
MAKEFLAGS='' make -s help >"$folder/help"

# shellcheck disable=SC2086
for file in $(grep -lE '^ *```[cC] *$' $pages) $(grep -lE '^#ifndef DNN_([A-Z][A-Z_]*_)?H$' dnn*.h ops/*.h); do
    check "the code in $file" snippets_work "$file"
done
for page in $pages; do
    check "the names in $page" names_exist "$page"
    check "the make targets in $page" targets_exist "$page"
    check "the links in $page" links_lead_somewhere "$page"
done
check "make help lists every target" help_lists "$folder/targets"

check "a missing argument passes" refuses snippets_work '```c' 'dnn_ctx_init();' '```'
check "an unknown field passes" refuses snippets_work '```c' 'dnn_gemm_desc d = {.rows = 1};' '```'
check "a wrong output passes" refuses snippets_work '```c' '#include <stdio.h>' \
    'int main(void) {' 'printf("4"); /* 5 */' '}' '```'
check "an unknown name passes" refuses names_exist '`dnn_sgemm` and `dnn_dgemm`'
check "an unknown target passes" refuses targets_exist '`make test` and `make tests`'
check "a target without help passes" refuses help_lists 'make test' 'make unlisted'
check "a dead link passes" refuses links_lead_somewhere '[here](#nowhere)'

echo "$passed passed, $failed failed"
[ "$failed" -eq 0 ]
