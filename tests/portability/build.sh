#!/bin/sh
# build.sh FOLDER COMPILER TARGET LEVEL [cxx]: the whole library compiles without a warning.
# shellcheck disable=SC2086 source=tests/portability/common.sh
. tests/portability/common.sh

if [ "${4-}" = cxx ]; then
    use_compiler "$1" "$2" c++
    strict=$strict_cxx
else
    use_compiler "$1" "$2"
    strict=$strict_c
fi
check "$cc -$3 $strict" $cc "-$3" $strict -DDNN_IMPLEMENTATION $every_header \
    -c $here/caller.c -o "$out/library.o"
finish
