#!/bin/sh
# copy.sh FOLDER: three headers copied beside a program are enough for GEMM.
# shellcheck disable=SC2086,SC2317 source=tests/packaging/common.sh
. tests/packaging/common.sh

need "${CC%% *}"
case $($CC -dumpmachine) in
aarch64* | arm*) isa=neon_sve ;;
riscv*) isa=rvv ;;
*) isa=x86 ;;
esac

cp "$consumer/main.c" .
check "headers from the checkout are noticed" refuses "is not in" \
    builds "$work" $CC $quick -E -I"$checkout" main.c -o preprocessed
cp "$checkout/dnn.h" "$checkout/dnn_gemm.h" "$checkout/dnn_isa_$isa.h" .
check "the consumer" consumer_runs "$work" -UDNN_STATIC -pthread -lm
finish
