#!/bin/sh
# keywords_oracle.sh FOLDER PYTHON MODEL: the board's every tensor against LiteRT's reference kernels,
# afresh: for MODEL or, if that is empty, for four seeded .tflite files.
# shellcheck disable=SC2086
: "${HEADERS=}" "${WARNINGS=}"
. tests/portability/common.sh
need arm-none-eabi-gcc qemu-system-arm
python=$1
oracle="$python -B tests/networks/keywords_oracle.py"
export_model="$python -B examples/networks/keywords/export.py"

agrees() {
    make -s BUILD="$BUILD" KEYWORDS="$out" KEYWORDS_MODEL="$1" "$out/trace.elf" &&
        $M4_QEMU "$out/trace.elf" 2>"$out/trace" && $oracle compare "$1" "$out/trace"
}

if [ -n "$2" ]; then
    check "$2" agrees "$2"
    [ "$failed" -gt 0 ] || cat "$out/output"
    finish
fi

for seed in 4 3 2 1; do
    check "seed $seed builds" $oracle build $seed "$out/$seed.tflite"
    check "seed $seed" agrees "$out/$seed.tflite"
done
cat "$out/output"
check "another model's trace" refuses "bytes differ" $oracle compare "$out/2.tflite" "$out/trace"
$oracle record "$out/1.tflite" >"$out/expected.txt"
check "the recorded values are $out/expected.txt" cmp "$out/expected.txt" tests/networks/keywords_expected.txt

check "a missing model" refuses "No such file" $export_model "$out/none" "$out/refused"
check "a text as the model" refuses "not a TFLite model" $export_model README.md "$out/refused"
$oracle spoil "$out/1.tflite" "$out/spoilt.tflite"
check "another architecture" refuses "another stride" $export_model "$out/spoilt.tflite" "$out/refused"
for bytes in 20 20000 $(($(wc -c <"$out/1.tflite") - 8)); do
    head -c "$bytes" "$out/1.tflite" >"$out/cut"
    check "a model of $bytes bytes" refuses "truncated" $export_model "$out/cut" "$out/refused"
done
finish
