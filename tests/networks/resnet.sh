#!/bin/sh
# resnet.sh FOLDER FLAGS...: the ResNet example, as a static musl binary, on small seeded networks.
# shellcheck disable=SC2086
: "${HEADERS=}" "${WARNINGS=}" "${MUSL_CC:=musl-gcc}"
. tests/portability/common.sh
need $MUSL_CC
classify=$out/classify seeded=$out/seeded
rm -f "$classify" "$seeded" "$out"/*.logits

check "the example builds" $MUSL_CC -static "$@" -O0 examples/networks/resnet/classify.c -pthread -lm -o "$classify"
check "the reference builds" $MUSL_CC -static "$@" -O2 tests/networks/resnet_seeded.c -lm -o "$seeded"
[ "$failed" -eq 0 ] || finish

# names_the_best KIND THREADS
names_the_best() {
    "$classify" "$out/$1" "$out/photo" "$2" 1 "$out/$1.$2.logits" >"$out/top" &&
        [ "$(grep -c '%  class' "$out/top")" -eq 5 ] && head -n 1 "$out/top" | grep -q "%  $best\$"
}

for kind in basic bottleneck; do
    best=$("$seeded" write $kind "$out/$kind" "$out/photo")
    for threads in 1 2 3; do
        check "$kind: the best class on $threads threads" names_the_best $kind $threads
    done
    check "$kind: the logits" "$seeded" compare $kind "$out/$kind.1.logits"
    check "$kind: the same bits on 2 threads" cmp "$out/$kind.1.logits" "$out/$kind.2.logits"
    check "$kind: the same bits on 3 threads" cmp "$out/$kind.1.logits" "$out/$kind.3.logits"
done
check "another network's logits" refuses "logit . is" "$seeded" compare basic "$out/bottleneck.1.logits"

model=$out/basic photo=$out/photo
check "a missing model" refuses "cannot open $out/none" "$classify" "$out/none" "$photo"
check "a missing photograph" refuses "cannot open $out/none" "$classify" "$model" "$out/none"
for bytes in 5 200 100000 $(($(wc -c <"$model") - 1)); do
    head -c "$bytes" "$model" >"$out/cut"
    check "a model of $bytes bytes" refuses "cut is truncated" "$classify" "$out/cut" "$photo"
done
head -c 1000 "$photo" >"$out/cut"
check "a truncated photograph" refuses "cut is truncated" "$classify" "$model" "$out/cut"
check "a text as the photograph" refuses "not a flattened" "$classify" "$model" README.md
check "a model as the photograph" refuses "not a photograph" "$classify" "$model" "$model"
check "a photograph as the model" refuses "another model" "$classify" "$photo" "$photo"
check "a word for the threads" refuses "not a number" "$classify" "$model" "$photo" two
check "logits over a file" refuses "cannot create" "$classify" "$model" "$photo" 1 0 "$photo"
finish
