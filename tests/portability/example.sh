#!/bin/sh
# example.sh FOLDER NAME: an example builds without a warning, by its own make target, and is right.
# shellcheck disable=SC2086 source=tests/portability/common.sh
. tests/portability/common.sh

# prints PATTERN COMMAND...
prints() {
    pattern=$1
    shift
    timeout 300 "$@" >"$out/printed" 2>&1
    status=$?
    cat "$out/printed"
    [ $status -eq 0 ] && grep -q "$pattern" "$out/printed"
}

example_prints() { prints "$2" "$MAKE" -s "example-$1" WARNINGS="$WARNINGS -Werror"; }

host_isa() {
    case $(grep -m 1 '^flags' /proc/cpuinfo) in
    *avx512vl*) echo avx512 ;;
    *avx2*) echo avx2 ;;
    *) echo sse2 ;;
    esac
}

picks() {
    check "$1 picks $2" prints "^$2.* 0 outputs wrong" qemu-x86_64 -cpu "$1" "$EXAMPLES/dispatch"
}

case $1 in
linear | conv | tile-*) check "$1" example_prints "$1" ' 0 outputs wrong' ;;
dispatch)
    need_x86
    check "this CPU" example_prints dispatch "^$(host_isa).* 0 outputs wrong"
    need qemu-x86_64
    picks qemu64,-sse3 sse2
    picks Haswell avx2
    picks Haswell,-fma sse2
    picks Haswell,-xsave sse2
    ;;
cortex-m4)
    need arm-none-eabi-gcc qemu-system-arm
    check "cortex-m4" example_prints cortex-m4 '^portable: success, outputs right'
    ;;
*) echo "unknown example $1" && exit 2 ;;
esac
finish
