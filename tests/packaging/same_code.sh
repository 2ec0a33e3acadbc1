#!/bin/sh
# same_code.sh FOLDER COMPILER TARGET: the single header and the separate ones give the same lines of code.
# shellcheck disable=SC2086,SC2317 source=tests/packaging/common.sh
. tests/packaging/common.sh

# code_of HEADERS BEFORE BETWEEN: includes the headers twice, with a macro defined before each time.
code_of() {
    for macro in "$2" "$3"; do
        echo "#define $macro"
        printf '#include "%s"\n' $1
    done | $cc -std=c11 -DDNN_CBLAS -I"$folder" -E -P -x c - >code && tr -d ' ' <code | LC_ALL=C sort | grep .
}

same_code() {
    folder=$checkout && code_of "$(printf '%s\n' $HEADERS | grep -v dnn_isa_)" "$@" >separate &&
        folder=$work && code_of dnn_single.h "$@" >single && diff separate single
}

use_compiler "$1" "$2"
check "make single" make_in "$checkout" single BUILD="$work"
check "the implementation after the declarations" same_code NOTHING DNN_IMPLEMENTATION
if [ "$2" = portable ]; then
    check "declarations" same_code NOTHING NOTHING
    check "DNN_IMPLEMENTATION" same_code DNN_IMPLEMENTATION NOTHING
    check "DNN_STATIC" same_code DNN_STATIC NOTHING
fi
finish
