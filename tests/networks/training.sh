#!/bin/sh
# training.sh FOLDER FASHION_MNIST COMPILER...: short runs of the training example, and bad files.
# shellcheck source=tests/portability/common.sh
. tests/portability/common.sh
packed=$1
shift
train=$out/train data=$out/data bad=$out/bad
images=t10k-images-idx3-ubyte labels=t10k-labels-idx1-ubyte

check "the example builds" "$@" -O1 -Werror examples/networks/training/train.c -pthread -lm -o "$train"
[ "$failed" -eq 0 ] || finish
check "a missing file" refuses "cannot open $out/nowhere/train-images" "$train" "$out/nowhere"
[ -e "$packed/$images.gz" ] || skip_the_rest "needs Debian's dataset-fashion-mnist"
mkdir -p "$data"
for file in "$packed"/*-ubyte.gz; do
    gzip -dc "$file" >"$data/$(basename "$file" .gz)"
done

# ---- Learning ----
# learn THREADS IMAGES
learn() { "$train" "$data" "$1" 1 "$2" >"$out/$1-$2.log"; }

# What PyTorch 2.10 gives from the same weights and batches, as the mean after 5, 10, 15 and 20.
has_pytorchs_losses() {
    cat "$1"
    awk 'BEGIN { split("3.4561 2.6631 2.1781 1.8917", expected) }
         $4 == "loss" { near += $5 ~ /^[0-9.]+$/ && ($5 - expected[++n]) ^ 2 < 0.001 ^ 2 }
         END { exit near != 4 }' "$1"
}

same_checksum() { [ "$(grep -hE '^checksum.* [0-9a-f]{16}$' "$@" | uniq -c | awk '{ print $1 }')" = $# ]; }
other_checksum() { ! same_checksum "$@"; }
reaches() { cat "$2" && awk -v least="$1" '/accuracy/ { got = $NF + 0 } END { exit got < least }' "$2"; }
is_plain_text() { [ "$(wc -l <"$1")" -eq 6 ] && ! grep -q '[[:cntrl:]]' "$1"; }

for threads in 1 2 3; do
    check "20 steps on $threads threads" learn "$threads" 1280
done
check "the same bits on each" same_checksum "$out"/[123]-1280.log
check "PyTorch's losses" has_pytorchs_losses "$out/1-1280.log"
check "200 steps and a short one" learn 1 12810
check "their accuracy" reaches 84 "$out/1-12810.log"
check "the checksum follows the weights" other_checksum "$out/1-1280.log" "$out/1-12810.log"
check "a log has a few whole lines" is_plain_text "$out/1-12810.log"
check "too many images" refuses 'from 1 to 60000' "$train" "$data" 1 1 60001

# ---- Bad files ----
# spoilt CAUSE FILE COMMAND...: the command's output takes the place of that file.
spoilt() {
    cause=$1 file=$2
    shift 2
    rm -rf "$bad" && mkdir "$bad" && ln -s "$(cd "$data" && pwd)"/* "$bad" && rm "$bad/${file%.gz}"
    "$@" >"$bad/$file"
    check "$cause" refuses "^error: .*$cause" "$train" "$bad" 1 1 1
}

# shellcheck disable=SC2059
with_header() { printf "$1" && tail -c "+$2" "$data/$3"; }

spoilt "$images is truncated: it has 1 of 10000 images" $images head -c 1000 "$data/$images"
spoilt "$labels is truncated: it has 9999 of" $labels head -c 10007 "$data/$labels"
spoilt "$images: it is truncated" $images head -c 10 "$data/$images"
spoilt "$labels: it is truncated" $labels true
spoilt "$labels is still gzipped" $labels cat "$packed/$labels.gz"
spoilt "$labels.gz is still gzipped" $labels.gz cat "$packed/$labels.gz"
spoilt "not an IDX file of images" $images cat "$data/$labels"
spoilt "10000 images, but 60000 labels" $labels cat "$data/train-labels-idx1-ubyte"
spoilt "not 28x28" $images with_header '\0\0\10\3\0\0\0\1\0\0\0\40' 13 $images
spoilt "claims 4294967295 labels" $labels with_header '\0\0\10\1\377\377\377\377' 9 $labels
spoilt "a label above 9" $labels with_header '\0\0\10\1\0\0\47\20\12' 10 $labels
finish
