#!/bin/sh
# dist.sh FOLDER: the tarball is the last commit, the same each time, and works without git.
# shellcheck disable=SC2086,SC2317 source=tests/packaging/common.sh
. tests/packaging/common.sh

makes_tarball() { clone_to clone && make_in clone dist && mv clone/build/dnn-*.tar.gz first.tar.gz; }

holds_the_commit() {
    mkdir unpacked && tar -xzf first.tar.gz -C unpacked && [ "$(ls -A unpacked)" = "$name" ] &&
        diff -r -x .git -x build clone "$source" && [ -x "$source/tests/scripts/tally.sh" ]
}

ignores_changes_and_settings() (
    umask 077
    git -C clone config tar.umask 077 && git -C clone config core.autocrlf true &&
        echo '#define DNN_VERSION_STRING "9.9.9"' >clone/dnn.h && touch clone/stray &&
        make_in clone dist 2>warning && grep uncommitted warning && cmp first.tar.gz "clone/build/$name.tar.gz"
)

fails_cleanly() { rm -r clone/build && ! without gzip make_in clone dist && rmdir clone/build; }

refuses_dist() { refuses "clone of dnn itself" make_in "$source" dist && [ ! -e "$source/build" ]; }

refuses_dist_when_vendored() {
    git init --quiet unpacked && git -C unpacked add "$name/dnn.h" &&
        git -C unpacked -c user.name=test -c user.email=test@example.invalid commit --quiet -m vendor &&
        refuses_dist && rm -rf unpacked/.git
}

need tar gzip
need_clone
check "make dist" makes_tarball
name=dnn-$(sed -n 's/^#define DNN_VERSION_STRING "\(.*\)"/\1/p' clone/dnn.h)
source=$work/unpacked/$name
check "one folder, which holds the commit" holds_the_commit
check "the same bytes, whatever is uncommitted or configured" ignores_changes_and_settings
check "a failure leaves nothing" fails_cleanly
check "no tarball outside a clone" refuses_dist
check "nor inside another project" refuses_dist_when_vendored
check "make single and install, without git" without git make_in "$source" single install PREFIX="$work/prefix"

need "${CC%% *}"
cp "$source/examples/consumer/main.c" .
check "the consumer" consumer_runs "$work/prefix" -Iprefix/include/dnn -pthread -lm
check "a part of make test, without git" without git make_in "$source" test CHECKS=size-portable
finish
