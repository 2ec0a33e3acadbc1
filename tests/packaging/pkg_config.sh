#!/bin/sh
# pkg_config.sh FOLDER: a program builds on a moved installation, through pkg-config.
# shellcheck disable=SC2086,SC2317 source=tests/packaging/common.sh
. tests/packaging/common.sh

need "${CC%% *}" pkg-config
root="$work/moved here"
export PKG_CONFIG_LIBDIR="$root/share/pkgconfig"

check "make install" make_in "$checkout" install PREFIX="$work/first"
mv first "$root"
check "the version" test "$(pkg-config --modversion dnn)" = "$version"

# pkg-config escapes spaces for a shell to read, as make's does.
eval "set -- $(pkg-config --cflags --libs dnn)"
cp "$consumer/main.c" .
check "the consumer" consumer_runs "$root" "$@"
printf '#include "%s"\n' $HEADERS | grep -v dnn_isa_ >every.c
check "every header, by its name in the checkout" builds "$root" $CC -H -DDNN_NO_SIMD -fsyntax-only every.c "$@"
finish
