#!/bin/sh
# system.sh FOLDER COMPILER TARGET SYSTEM: built as if for SYSTEM (apple, freebsd or other), the library
# uses only ISO C and POSIX. This follows its guards; the system's headers are still Linux's.
# shellcheck disable=SC2086 source=tests/portability/common.sh
. tests/portability/common.sh

iso_c='mem(cpy|move|set|cmp)|str(len|cmp|ncmp)|malloc|free|timespec_get|fe[gs]et(env|exceptflag)'
iso_c="$iso_c|fe(test|clear|raise)except"
maths='(fabs|fma|fmax|fmin|sqrt|exp|log|pow|floor|ceil|round|l?rint|nearbyint|frexp|ldexp)f?'
maths="$maths|(fmod|a?(sin|cos|tan)h?)f"
posix='pthread_(create|join|once|self|equal|sigmask|setcancelstate|(mutex|cond)_[a-z]+)'
posix="$posix|sched_yield|getpid|sysconf|clock_gettime|sig(fill|del)set"
compiler='__aeabi_.*|__aarch64_.*|__stack_chk_.*|_GLOBAL_OFFSET_TABLE_'
allowed="$iso_c|$maths|$posix|$compiler"
not_linux='-U__linux__ -U__linux -U__gnu_linux__'
shows_posix=-D_POSIX_C_SOURCE=200809L # as macOS and the BSDs do, even to strict C

# Prints whatever is not portable.
is_portable() {
    $cc $strict_c "$@" -DDNN_IMPLEMENTATION $own_headers -c /dev/null -o "$out/library.o" &&
        nm -u "$out/library.o" >"$out/symbols" &&
        ! awk '{ print $NF }' "$out/symbols" | grep -Evx "$allowed" &&
        ! strings "$out/library.o" | grep -E '/(proc|sys)/'
}

reads_apple_caches() {
    $cc $strict_c $here/apple_caches.c -pthread -lm -o "$out/apple_caches" && "$out/apple_caches"
}

use_compiler "$1" "$2"
case $3 in
apple)
    allowed="$allowed|sysctlbyname"
    check "symbols" is_portable $not_linux $shows_posix -D__APPLE__
    [ "$2" != host ] || check "cache sizes from a mock sysctlbyname" reads_apple_caches
    ;;
freebsd) check "symbols" is_portable $not_linux $shows_posix -D__FreeBSD__=14 ;;
other)
    check "symbols" is_portable $not_linux
    [ "$2" != host ] || check "the Linux build is refused" refuses sched_getaffinity is_portable
    ;;
*) echo "unknown system $3" && exit 2 ;;
esac
finish
