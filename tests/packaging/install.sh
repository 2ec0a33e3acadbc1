#!/bin/sh
# install.sh FOLDER: what make install writes, and what make uninstall removes.
# shellcheck disable=SC2086,SC2317 source=tests/packaging/common.sh
. tests/packaging/common.sh

stage="$work/a stage"
prefix="/it's a prefix"
root=$stage$prefix

staged() { make_in "$checkout" DESTDIR="$stage" PREFIX="$prefix" BUILD="$work/build" "$@"; }

installs_under_tight_umask() (umask 077 && without cc staged install)

has_every_file() {
    for header in $HEADERS; do
        cmp "$checkout/$header" "$root/include/dnn/$header" || return
    done
    cmp "$checkout/LICENSE" "$root/share/doc/dnn/LICENSE"
}

anyone_can_read() { ! find "$stage" \( -type f ! -perm 644 \) -o \( -type d ! -perm -755 \) | grep .; }

# A folder in the way stops the last file from being written.
fails_cleanly() {
    obstacle=$root/share/cmake/dnn/dnn-config-version.cmake.new
    echo older >"$root/include/dnn/dnn.h" && mkdir "$obstacle" && cp -R "$root" before &&
        refuses dnn-config-version staged install && diff -r before "$root" && rmdir "$obstacle"
}

installs_again() { staged install && has_every_file; }

# The libraries are stand-ins, which make is told not to rebuild: tests/cblas tests the real ones.
installs_cblas() {
    mkdir build && echo shared >build/libdnn_cblas.so && echo static >build/libdnn_cblas.a &&
        staged -o cblas install-cblas && diff -r build "$root/lib"
}

uninstalls_only_its_own() {
    touch "$root/include/dnn/mine.h" "$root/share/pkgconfig/other.pc" && staged uninstall && staged uninstall &&
        [ "$(cd "$root" && find . -type f -o -name '*dnn*' -o -name ops | LC_ALL=C sort | xargs)" = \
            "./include/dnn ./include/dnn/mine.h ./share/pkgconfig/other.pc" ]
}

has_default_prefix() { make_in "$checkout" install DESTDIR="$work/default" && [ -f default/usr/local/include/dnn/dnn.h ]; }

check "make install, with no compiler" installs_under_tight_umask
check "every file" has_every_file
check "permissions" anyone_can_read
check "nothing is built" test ! -e build
check "a failure changes nothing" fails_cleanly
check "over an older installation" installs_again
check "make install-cblas" installs_cblas
check "make uninstall" uninstalls_only_its_own
check "the default prefix" has_default_prefix
check "a relative prefix" refuses "absolute path" staged install PREFIX=relative
finish
