#!/bin/sh
# alone.sh FOLDER COMPILER: each header compiles when it is the only one included, with no -I.
# shellcheck disable=SC2086 source=tests/portability/common.sh
. tests/portability/common.sh

compiles_alone() {
    header=$1
    shift
    echo "#include \"$PWD/$header\"" >"$out/alone.c"
    $cc "$@" -c "$out/alone.c" -o "$out/alone.o"
}

use_compiler "$1" host
for header in $HEADERS; do
    check "$header" compiles_alone "$header" $WARNINGS -Werror
    check "$header with DNN_STATIC" compiles_alone "$header" $WARNINGS -Werror -DDNN_STATIC
done
finish
