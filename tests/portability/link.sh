#!/bin/sh
# link.sh FOLDER COMPILER: C and C++ files that all include every header make one working program,
# whichever language holds the implementation.
# shellcheck disable=SC2086 source=tests/portability/common.sh
. tests/portability/common.sh

unit() {
    name=$1
    shift
    $cc "$@" $every_header -c -o "$out/$name.o"
}

links_and_runs() {
    $cc "$out/$1.o" "$out/main.o" "$out/from_c.o" "$out/from_cxx.o" "$out/from_private.o" \
        -pthread -lm -o "$out/$1" && "$out/$1"
}

# The tile macros expand to private calls, and the CBLAS header has its owners' names.
exports_only_public_names() {
    ! nm -g --defined-only "$1" | grep -Ev ' (dnn_[a-z]|dnn__tile_|cblas_|dnnl_|sgemm_$)'
}

use_compiler "$1" host c++
check "main" unit main $strict_c $here/link_main.c
check "declarations in C" unit from_c $strict_c -DCALLER=from_c $here/caller.c
check "declarations in C++" unit from_cxx $strict_cxx -DCALLER=from_cxx $here/caller.c
check "a private copy" unit from_private $strict_c -DCALLER=from_private -DDNN_STATIC $here/caller.c
check "implementation in C" unit c $strict_c -DDNN_IMPLEMENTATION /dev/null
check "implementation in C++" unit cxx $strict_cxx -fno-exceptions -DDNN_IMPLEMENTATION /dev/null
check "exports" exports_only_public_names "$out/c.o"
check "program on the C implementation" links_and_runs c
check "program on the C++ implementation" links_and_runs cxx
finish
