#!/bin/sh
# tile.sh FOLDER COMPILER [cxx]: the compiler takes the tile macros without a warning, and names
# each misuse of them.
# shellcheck disable=SC2086 source=tests/portability/common.sh
. tests/portability/common.sh

compiles() { $cc $strict "$@" -fsyntax-only $here/tile_misuse.c; }

# diagnoses CAUSE STATEMENT: an error by the standard, and not by -Werror.
diagnoses() { check "$2" refuses "$1" compiles -Wno-error -pedantic-errors "-DMISUSE=$2"; }

if [ "${2-}" = cxx ]; then
    use_compiler "$1" portable c++
    strict=$strict_cxx
else
    use_compiler "$1" portable
    strict=$strict_c
fi
check "right use" compiles
diagnoses 'uses must be' 'dnn_tile_mad(&sum, &b, &a, &sum)'
diagnoses 'uses must be' 'dnn_tile_mad(&a, &b, &sum, &sum)'
diagnoses 'shapes must be' 'dnn_tile_mad(&shorter, &a, &b, &shorter)'
diagnoses 'types must be' 'dnn_tile_mad(&sum, &a, &bytes, &sum)'
diagnoses 'shapes differ' 'dnn_tile_copy(&shorter, &sum)'
diagnoses 'holds integers' 'dnn_tile_apply_f32(&bytes, twice, NULL)'
diagnoses 'distinct pointer types' 'dnn_tile_load(&a, out, 8, DNN_TILE_ROW_MAJOR)'
diagnoses 'from 1 to DNN_TILE_MAX' 'DNN_TILE(a, f32, 1025, 1) tall'
check "a user's own DNN_TILE_API" refuses 'do not define it' compiles -DDNN_TILE_API=1
finish
