#!/bin/sh
# get_criterion.sh FOLDER COMPILER...
# Writes FOLDER/flags, the compiler options that find Criterion. If the system has none, unpacks
# Debian's or Ubuntu's packages into FOLDER first, which needs no root and changes nothing else.
set -eu
mkdir -p "$1"
folder=$(cd "$1" && pwd)
shift

works_with() {
    echo "$1" >"$folder/flags.new"
    shift
    echo '#include <criterion/criterion.h>' |
        "$@" -x c - "@$folder/flags.new" -lcriterion -o "$folder/probe"
}

# With its own package lists, since the system's may be empty or stale.
private_apt() {
    apt-get -qq -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder/cache" \
        -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)" "$@"
}

unpack() {
    if ! command -v apt-get >/dev/null; then
        echo "Criterion is missing, and there is no apt-get to fetch it: please install it." >&2
        exit 1
    fi
    echo "Fetching Criterion into $folder"
    mkdir -p "$folder/lists/partial" "$folder/cache/archives/partial"
    private_apt update
    private_apt install --yes --download-only --no-install-recommends libcriterion-dev
    for package in "$folder"/cache/archives/*.deb; do
        dpkg-deb --extract "$package" "$folder/root"
    done
    rm -rf "$folder/lists" "$folder/cache"
}

if ! works_with "" "$@" 2>/dev/null; then
    unpack
    triplet=$("$@" -print-multiarch)
    libraries=$folder/root/usr/lib/$triplet
    # An old-style rpath also serves the libraries that Criterion itself loads.
    works_with "-isystem $folder/root/usr/include -L$libraries
        -Wl,--disable-new-dtags,-rpath,$libraries:$folder/root/lib/$triplet" "$@"
fi
mv "$folder/flags.new" "$folder/flags"
