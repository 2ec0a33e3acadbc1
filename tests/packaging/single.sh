#!/bin/sh
# single.sh FOLDER: the single header serves as the separate ones do.
# shellcheck disable=SC2086,SC2317 source=tests/packaging/common.sh
. tests/packaging/common.sh

carries_licence() {
    sed -n 's/^ \* \{0,1\}//p' dnn_single.h | grep -A "$(($(wc -l <"$checkout/LICENSE") - 1))" '^MIT License' |
        cmp - "$checkout/LICENSE"
}

holds_each_header_once() {
    for header in $HEADERS; do
        count=$(grep -cxF "$(head -n 1 "$checkout/$header")" dnn_single.h)
        [ "$count" -eq 1 ] || { echo "$header is there $count times" && return 1; }
    done
}

fails_cleanly() {
    copy_library "$work/broken" && make_in broken single && cp -R broken/build before &&
        rm broken/dnn_isa_rvv.h && refuses "dnn_isa_rvv.h, which is missing" make_in broken single &&
        diff -r before broken/build
}

compiles() { $cc "$@" -Werror -fsyntax-only; }

cblas_is_optional() {
    echo 'int cblas_sgemm;' | compiles -x c -DDNN_NO_SIMD -DDNN_IMPLEMENTATION -include dnn_single.h - &&
        echo 'void f(void) { (void)cblas_sgemm; }' | compiles -x c -DDNN_NO_SIMD -DDNN_CBLAS -include dnn_single.h -
}

check "make single" without cc make_in "$checkout" single BUILD="$work"
check "the version" grep "all of dnn $version," dnn_single.h
check "the licence" carries_licence
check "each header once" holds_each_header_once
check "a missing header is an error, and the last output stays" fails_cleanly

need "${CC%% *}"
cc=$CC
sed 's/"dnn_gemm.h"/"dnn_single.h"/' "$consumer/main.c" >main.c
check "the consumer" consumer_runs "$work" -pthread -lm
check "CBLAS only on request" cblas_is_optional

printf '#include "dnn_single.h"\n#define DNN_IMPLEMENTATION\n#include "dnn_single.h"\n' >twice.c
check "declarations, then the implementation" compiles $WARNINGS -DDNN_CBLAS -DDNN_NO_SIMD twice.c
use_compiler gcc portable c++
check "the same in C++" compiles -x c++ -std=c++11 ${WARNINGS#-std=c11} -DDNN_CBLAS twice.c
finish
