#!/bin/sh
# Races the library against its peers on each kind of work, at 1 and 2 threads, and prints one line
# for each. The full output goes to speed.log beside the program.
set -u
dnnbench=${1:?usage: speed.sh DNNBENCH [MS_PER_PROBLEM] [ROW_PATTERN]}
ms=${2:-300}
pattern=${3:-.}
shapes=$(dirname "$0")/shapes
log=$(dirname "$dnnbench")/speed.log
status=0
: >"$log"

# row TITLE THREADS LINES ARGUMENT...: runs dnnbench, and joins the lines that start with LINES.
row() {
    title=$1 threads=$2 lines=$3
    shift 3
    echo "$title" | grep -qE "$pattern" || return 0
    output=$("$dnnbench" --mode=P --max-ms-per-prb="$ms" --threads="$threads" "$@" 2>&1) ||
        case $output in
        *"it ran none of the problems"* | *'`make peer-pytorch`'*) title="$title skipped, no peer" ;;
        *) status=1 title="$title FAILED" ;;
        esac
    printf '== %s, threads: %s\n%s\n' "$title" "$threads" "$output" >>"$log"
    summary=$(echo "$output" | grep -E "^($lines)" | paste -sd '|' - | sed 's/|/ | /g')
    printf '%-26s threads:%s  %s\n' "$title" "$threads" "$summary"
}

# precision_rows THREADS
precision_rows() {
    t=$1
    for type in bf16=bf16 int8-s32=u8:s8:s32 int8-s8-s32=s8:s8:s32; do
        row "${type%=*}-packed" "$t" 'ratio vs' --vs=onednn --matmul --dt="${type#*=}" \
            --batch="$shapes/packed"
    done
    row int8-u8-packed "$t" 'ratio vs' --vs=onednn --matmul --dt=u8:s8:u8 \
        --attr-scales=wei:per_oc --batch="$shapes/packed"
    row bf16-large "$t" 'share of peak' --matmul --dt=bf16 --batch="$shapes/packed_large"
    row int8-large "$t" 'share of peak' --matmul --dt=u8:s8:s32 --batch="$shapes/packed_large"
    row int8-vs-f32 "$t" 'ratio vs' --vs=f32 --matmul --dt=u8:s8:s32 --batch="$shapes/packed"
    row f16-large "$t" 'ratio vs' --vs=f32 --matmul --dt=f16 --batch="$shapes/packed_large"
    row f16-vs-mkl "$t" 'ratio vs' --vs=mkl --matmul --dt=f16 --batch="$shapes/packed"
    row f16-decode "$t" "$memory" --vs=f32 --cold-cache=wei --matmul --dt=f16 \
        --batch="$shapes/decode"
    for bits in 4 8; do
        set -- --matmul --dt=f32:s$bits:f32 --attr-scales=wei:per_ocic:f16:32x1
        row q$bits-decode "$t" 'share of roofline' --cold-cache=wei "$@" --batch="$shapes/decode"
        row q$bits-prefill "$t" 'ratio vs' --vs=f32 "$@" --batch="$shapes/prefill"
        set -- "$@" --attr-fpmath=s8:true
        row q$bits-s8-decode "$t" 'share of roofline' --cold-cache=wei "$@" --batch="$shapes/decode"
        row q$bits-s8-prefill "$t" 'ratio vs' --vs=f32 "$@" --batch="$shapes/prefill"
    done
}

# conv_rows THREADS
conv_rows() {
    t=$1
    for mb in 1 16; do
        set -- "$t" 'ratio vs' --vs=onednn --conv --mb=$mb
        resnet=--batch=$shapes/conv_resnet_50
        row conv-resnet-mb$mb "$@" "$resnet"
        row conv-bf16-mb$mb "$@" --dt=bf16 "$resnet"
        row conv-int8-mb$mb "$@" --dt=u8:s8:u8 --attr-scales=wei:per_oc "$resnet"
        row conv-3x3-auto-mb$mb "$@" --vs=onednn,direct --alg=auto \
            --batch="$shapes/conv_resnet_50_3x3"
    done
    set -- "$t" 'ratio vs' --vs=onednn --conv
    row conv-vgg-auto "$@" --vs=onednn,direct --alg=auto --batch="$shapes/conv_vgg"
    row conv-first-layers "$@" --batch="$shapes/conv_first_layers"
    row conv-mobilenet "$@" --batch="$shapes/conv_mobilenet"
    row conv-depthwise "$@" --batch="$shapes/conv_mobilenet_dw"
    row conv-grad-data "$@" --mb=16 --dir=BWD_D "$resnet"
    row conv-grad-weights "$@" --mb=16 --dir=BWD_WB "$resnet"
    row conv-nchw "$@" --mb=1 --stag=abx --dtag=abx "$resnet"
    set -- "$t" 'ratio vs' --vs=onednn --deconv
    row deconv-1d "$@" --batch="$shapes/deconv_1d"
    row deconv-1d-3-outputs "$@" --batch="$shapes/deconv_1d_3_outputs"
    row deconv-3d "$t" 'ratio vs|share of peak' --vs=onednn --deconv --batch="$shapes/deconv_3d"
    row deconv-3d-auto "$@" --vs=onednn,direct --alg=auto --batch="$shapes/deconv_3d"
}

# sequence_rows THREADS
sequence_rows() {
    t=$1
    peers=onednn,onednn_graph
    for model in bert llama; do
        set -- --sdpa --batch="$shapes/sdpa_$model"
        row sdpa-$model "$t" 'share of peak|ratio vs best' --vs=$peers "$@"
        row sdpa-$model-pytorch "$t" 'ratio vs' --vs=pytorch "$@"
        # Unfused, oneDNN takes minutes over masked bf16 on a CPU that lacks the type.
        row sdpa-$model-bf16 "$t" 'ratio vs' --vs=onednn_graph --sdpa --dt=bf16 "$2"
    done
    for type in f32 f16 bf16; do
        row sdpa-decode-$type "$t" 'share of roofline' --cold-cache=wei --sdpa --dt=f32:$type:f32 \
            --batch="$shapes/sdpa_decode"
    done
    set -- "$t" 'ratio vs|share of peak' --vs=onednn --rnn
    large=--batch=$shapes/rnn_short
    row rnn-mb64 "$@" --mb=64 "$large"
    row rnn-mb128 "$@" --mb=128 "$large"
    row rnn-batch-1 "$@" --batch="$shapes/rnn_batch_1"
    row rnn-backward "$@" --mb=64 --prop=BWD_DW "$large"
}

# family_rows DRIVER OPTIONS NCHW_OPTIONS BACKWARD_OPTIONS BF16_OPTIONS: the rows for each
# size in f32, then for the larger two in other forms. Options of - leave a form out.
family_rows() {
    family=$1 usual=$2
    for size in cache memory tiny; do
        for form in "=" "-nchw=$3" "-backward=$4" "-bf16=$5"; do
            case $size$form in *=- | tiny-*) continue ;; esac
            # shellcheck disable=SC2086 # each holds several options
            row "$family${form%%=*}-$size" "$t" "$memory" --vs=onednn --"$family" $usual ${form#*=} \
                --batch="$shapes/${family}_$size"
        done
    done
}

# tensor_rows THREADS
tensor_rows() {
    t=$1
    both='--sdt=bf16 --ddt=bf16'
    family_rows eltwise --dir=FWD_I - --dir=BWD_D --dt=bf16
    family_rows binary '' - - "$both"
    family_rows softmax --dir=FWD_I - --dir=BWD_D "$both"
    family_rows lnorm --dir=FWD_I - --dir=BWD_DW --dt=bf16
    family_rows gnorm '--dir=FWD_I --tag=any' --tag=abx --dir=BWD_DW --dt=bf16
    family_rows bnorm '--dir=FWD_I --flags=GCH --tag=any' --tag=abx '--dir=BWD_DW --flags=CH' --dt=bf16
    family_rows pool '--dir=FWD_I --tag=any' --tag=abx --dir=BWD_D --dt=bf16
    family_rows reduction '' - - "$both"
    family_rows resampling '--dir=FWD_I --tag=any' --tag=abx --dir=BWD_D "$both"
    family_rows reorder '' - - --ddt=bf16
    for size in cache memory; do
        set -- "$t" 'ratio vs' --vs=onednn
        row bnorm-training-$size "$@" --bnorm --flags=CH --tag=any --batch="$shapes/bnorm_$size"
        row reorder-int8-$size "$@" --reorder --ddt=s8 --attr-scales=dst:common:0.02 \
            --batch="$shapes/reorder_$size"
    done
}

memory='ratio vs|share of roofline'
for t in 1 2; do
    row unpacked $t 'ratio vs best' --vs=onednn,openblas --matmul --batch="$shapes/unpacked"
    row large $t 'share of peak' --matmul --batch="$shapes/large"
    row packed $t 'ratio vs' --vs=onednn --matmul --batch="$shapes/packed"
    row packed-few-rows $t "$memory" --vs=onednn --cold-cache=wei --matmul \
        --batch="$shapes/packed_few_rows"
    row unpacked-few-rows $t 'ratio vs best|share of roofline' --vs=onednn,openblas \
        --cold-cache=wei --matmul --batch="$shapes/unpacked_few_rows"
    row tiny-sgemm $t 'ratio vs' --vs=openblas --matmul --batch="$shapes/tiny"
    row ip-1d $t "$memory" --vs=onednn --ip --batch="$shapes/ip_1d"
    row ip-3d $t "$memory" --vs=onednn --ip --batch="$shapes/ip_3d"
    precision_rows $t
    conv_rows $t
    sequence_rows $t
    tensor_rows $t
done
# These two forms never leave the calling thread.
row tiny-resolved 1 'ratio vs' --vs=libxsmm --matmul --call=tiny --batch="$shapes/tiny"
row tiny-inline 1 'ratio vs' --vs=libxsmm --matmul --call=inline --batch="$shapes/tiny"
row second-thread 2 'ratio vs' --vs=serial --matmul --batch="$shapes/ladder"
row threads 2 threadpool --threadpool
exit $status
