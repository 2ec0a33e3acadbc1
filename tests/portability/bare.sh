#!/bin/sh
# bare.sh FOLDER LEVEL: on Cortex-M4 the whole library needs no heap, threads, atomics, stdio or double
# arithmetic, by itself or through what it takes from the C library. The ONNX reader, which works out
# coordinates in doubles, is left out.
# shellcheck disable=SC2086 source=tests/portability/common.sh
. tests/portability/common.sh

forbidden='alloc|_free_r|printf|puts|fopen|fwrite|pthread|__atomic|__sync|__aeabi_(d|.*2d$)'
atomic_instructions='\b(ldrex|strex|dmb)'

# Prints whatever bare metal may lack. A symbol left undefined is something that a system provides.
stands_alone() {
    $cc $strict_c "$@" -x none -r -nostdlib -lm -lc -lgcc -o "$out/linked.o" &&
        arm-none-eabi-nm "$out/linked.o" >"$out/symbols" &&
        ! grep -v ' dnn_' "$out/symbols" | grep -E " U |$forbidden" &&
        arm-none-eabi-objdump -d "$out/linked.o" >"$out/code" &&
        ! grep -E "$atomic_instructions" "$out/code"
}

# catches CAUSE STATEMENT
catches() {
    printf '#include <stdio.h>\n#include <stdlib.h>\nfloat x; int n; void *p;\n' >"$out/fault.c"
    echo "void fault(void) { $2; }" >>"$out/fault.c"
    check "the check catches $1" refuses "$1" stands_alone "$out/fault.c"
}

use_compiler gcc m4
without_onnx=$(echo $own_headers | sed 's|-include [^ ]*dnn_onnx.h||')
check "the library at -$1" stands_alone "-$1" -DDNN_IMPLEMENTATION $without_onnx $here/caller.c
catches malloc 'p = malloc(1)'
catches puts 'puts("text")'
catches __aeabi_dmul 'x = (float)(x * 0.1)'
catches ldrex '__atomic_fetch_add(&n, 1, __ATOMIC_RELAXED)'
finish
