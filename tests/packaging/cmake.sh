#!/bin/sh
# cmake.sh FOLDER: a program builds on a staged and moved installation, through CMake.
# shellcheck disable=SC2086,SC2317 source=tests/packaging/common.sh
. tests/packaging/common.sh

need "${CC%% *}" cmake
root="$work/moved here"

builds_consumer() {
    cp -R "$consumer" source &&
        cmake -S source -B build -DCMAKE_PREFIX_PATH="$root" -DCMAKE_C_FLAGS="$quick" &&
        builds "$root" cmake --build build && is_right build/consumer
}

answers_requests() {
    copy_library "$work/later" &&
        sed 's/\(define DNN_VERSION_STRING\) .*/\1 "2.10.3"/' "$checkout/dnn.h" >later/dnn.h &&
        make_in later install PREFIX="$work/2.10.3" &&
        cmake -S "$checkout/tests/packaging/versions" -B requests -DINSTALLED="$work/2.10.3"
}

check "make install" make_in "$checkout" install DESTDIR="$work/stage" PREFIX="$work/final"
mv "stage$work/final" "$root"
check "the consumer" builds_consumer
need c++
check "version requests" answers_requests
finish
