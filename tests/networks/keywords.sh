#!/bin/sh
# keywords.sh FOLDER: the keyword spotter keeps to its limits, and gives what TFLite's reference
# kernels gave. keywords_oracle.py recorded that in keywords_expected.txt.
# shellcheck disable=SC2086
: "${HEADERS=}" "${WARNINGS=}"
. tests/portability/common.sh
need arm-none-eabi-gcc qemu-system-arm python3
expected=tests/networks/keywords_expected.txt
most_ram=32768 most_code=49152

build() {
    make -s BUILD="$BUILD" KEYWORDS="$out" KEYWORDS_MODEL= KEYWORDS_WERROR=-Werror "$@" \
        "$out/main.elf" "$out/trace.elf"
}

# The board prints on qemu's standard error.
run_board() { $M4_QEMU "$out/main.elf" 2>"$out/printed" && $M4_QEMU "$out/trace.elf" 2>"$out/trace"; }

gives_what_tflite_did() {
    { grep ^scores "$out/printed" && echo tensors "$(sha256sum <"$out/trace" | cut -d ' ' -f 1)"; } |
        diff $expected -
}

has_no_heap() {
    arm-none-eabi-nm "$out/main.elf" >"$out/symbols" && grep -q run_layer "$out/symbols" &&
        ! grep -E 'alloc|sbrk' "$out/symbols"
}

flash_of() { arm-none-eabi-size "$1" | awk 'NR == 2 { print $1 + $2 }'; }

check "the example builds" build
[ "$failed" -eq 0 ] || finish
check "it runs" run_board
check "the scores, and every layer's output" gives_what_tflite_did
check "no heap" has_no_heap

# All of flash but the model, so the example's own code and the C library's count too.
code=$(($(flash_of "$out/main.elf") - $(flash_of "$out/model.o")))
static=$(arm-none-eabi-size "$out/main.elf" | awk 'NR == 2 { print $2 + $3 }')
stack=$(awk '/^stack/ { print $2 }' "$out/printed")
echo "code: $code bytes (limit $most_code); RAM: $static static and $stack of stack (limit $most_ram)"
check "the size of the code" test "$code" -le $most_code
check "the stack was measured" test "$stack" -gt 0
# With no paint left, the stack may have gone further.
check "the RAM" test $((static + ${stack:-$most_ram})) -lt $most_ram

model=$out/model.flat
check "a missing model" refuses "cannot open $out/none" "$out/pack" "$out/none"
for bytes in 5 20000 $(($(wc -c <"$model") - 1)); do
    head -c "$bytes" "$model" >"$out/cut"
    check "a model of $bytes bytes" refuses "cut is truncated" "$out/pack" "$out/cut"
done
check "a text as the model" refuses "not a flattened" "$out/pack" README.md

# The first weight of the last convolution, which follows a header of 128 bytes, becomes 1.
name=$(grep -abo '8\.weights' "$model" | cut -d : -f 1)
printf '\1' | dd of="$model" bs=1 seek=$((name - 8 + 128)) conv=notrunc status=none
with_that_model() { "$out/pack" "$model" >"$out/model.c" && build -o "$out/model.c" && run_board; }
rm "$out/model.o"
check "a changed weight builds and runs" with_that_model
check "a changed weight is noticed" refuses "^> tensors" gives_what_tflite_did
finish
