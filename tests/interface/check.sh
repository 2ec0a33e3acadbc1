#!/bin/sh
# check.sh FOLDER COMPILER...
# Fails if a line of released.txt is no longer true of the library. What is new passes, and is
# listed. Then plants faults in a copy of the tree in FOLDER, to show that each would be noticed.
set -eu
copy=$1
shift
compiler=$*
passed=0 failed=0

pass() { passed=$((passed + 1)); }
fail() { echo "FAIL $*" && failed=$((failed + 1)); }

# The lines of the first listing that the second lacks, each after its heading.
lacking() {
    awk '/^(#|$)/ { next }
        /^[^ ]/ { heading = $0; next }
        FILENAME == ARGV[1] { present[heading, $0] = 1; next }
        !((heading, $0) in present) { print heading ":" $0 }' "$2" "$1"
}

# What the tree in a folder has lost of the released interface.
lost_in() {
    # shellcheck disable=SC2086
    (cd "$1" && tests/interface/list.sh $compiler) >"$copy/listing"
    lacking tests/interface/released.txt "$copy/listing"
}

rm -rf "$copy"
mkdir -p "$copy"
lost=$(lost_in .)
if [ -z "$lost" ]; then pass; else fail "these were released, and have changed or gone:
$lost"; fi
lacking "$copy/listing" tests/interface/released.txt | sed 's/^/not yet in released.txt: /'

# plant FILE SED_SCRIPT...: edits the copy.
plant() {
    file=$1
    shift
    sed -E "$@" "$copy/$file" >"$copy/edited"
    if cmp -s "$copy/edited" "$copy/$file"; then fail "$* does not change $file"; fi
    mv "$copy/edited" "$copy/$file"
}

cp -R Makefile README.md dnn*.h ops tools bench docs examples tests "$copy"
plant dnn.h -e 's/^    struct dnn__shared \*shared_;/& int added;/' -e 's/DNN_U4 = 7,/& DNN_ADDED = 99,/'
plant ops/dnn_lrn.h 's/^typedef struct dnn_lrn_desc/DNN__API void dnn_added(void); &/'
if [ "$(lost_in "$copy")" = "$lost" ]; then pass; else fail "additions count as changes"; fi

plant tests/lint.mk 's/^format:/reformat:/'
if [ "$(lost_in "$copy")" = "$lost" ]; then pass; else fail "a contributors' target is frozen"; fi

plant dnn.h '/^DNN__API dnn_post_op dnn_post_silu\(void\);/d'
plant dnn_gemm.h 's/^    size_t stride_a, stride_b, stride_c;/    size_t stride_b, stride_a, stride_c;/'
plant dnn_conv.h 's/DNN_CONV_AUTO = 1,/DNN_CONV_AUTO = 9,/'
plant dnn.h 's/^    X\(DNN_ERR_ARENA,/    X(DNN_ERR_INSERTED, "") &/'
plant ops/dnn_reorder.h 's/(dnn_shuffle_desc \*desc,) int axis/\1 long axis/'
plant ops/dnn_pool.h 's/ptrdiff_t pad_begin/size_t pad_begin/'
plant ops/dnn_tensor.h 's/DNN_MAX_RANK 8/DNN_MAX_RANK 6/'
plant ops/dnn_tile.h 's/dnn_tile_copy\(to, from\)/dnn_tile_copy(from, to)/'
plant tools/join_headers.awk 's/DNN_CBLAS/DNN_BLAS/'
plant tools/package.mk 's/^dist:/tarball:/'
lost=$(lost_in "$copy")
for sign in 'dnn_post_silu(' stride_a 'DNN_CONV_AUTO = 1' DNN_ERR_ARENA 'dnn_shuffle(' pad_end \
    DNN_MAX_RANK dnn_tile_copy -DDNN_CBLAS 'make dist'; do
    case $lost in
    *"$sign"*) pass ;;
    *) fail "a planted change to $sign went unnoticed" ;;
    esac
done

echo "$passed passed, $failed failed"
[ "$failed" -eq 0 ]
