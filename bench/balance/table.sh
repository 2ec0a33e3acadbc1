#!/bin/sh
# Prints the table of docs/scaling.md: one row for each kind of work, at 16 and 64 threads. The line
# of each problem goes to balance.log beside the program.
set -u
balance=${1:?usage: table.sh BALANCE [ROW_PATTERN]}
pattern=${2:-.}
shapes=$(dirname "$0")/../shapes
log=$balance.log
: >"$log"

# cells: turns the program's last line into those of one thread count.
cells() {
    awk -F '[ :]' '/^balance:/ {
        for (i = 3; i < NF; i += 2) of[$i] = $(i + 1)
        if (!of["with_enough_work"]) { printf " 0 of %d | | | |", of["problems"]; next }
        printf " %d of %d | %.0f%% (%.0f%%) | %s |", of["with_enough_work"], of["problems"],
            100 * of["mean_idle"], 100 * of["worst_idle"], of["too_idle"] ? "**" of["too_idle"] "**" : 0
        printf(of["packed"] > 0 ? " %.1f (%.0f) |" : " |", of["packed"], of["worst_packed"])
    }'
}

# row TITLE 'LIST...' 'OPTIONS'...: every list under each set of options.
row() {
    title=$1 lists=$2 arguments=
    shift 2
    echo "$title" | grep -qE "$pattern" || return 0
    for options; do
        for list in $lists; do arguments="$arguments $options --batch=$shapes/$list"; done
    done
    printf '| %s |' "$title"
    for threads in 16 64; do
        # shellcheck disable=SC2086
        output=$("$balance" --threads=$threads $arguments) || exit
        printf '== %s, threads: %s\n%s\n' "$title" $threads "$output" >>"$log"
        printf '%s' "$(echo "$output" | cells)"
    done
    echo
}

# tensor_row TITLE DRIVER 'OPTIONS'...
tensor_row() {
    title=$1 driver=$2
    shift 2
    for options; do shift && set -- "$@" "--$driver $options"; done
    row "$title" "${driver}_cache ${driver}_memory" "$@"
}

echo '| Work | 16 threads: counted | Idle | Over 15% | Packed | 64 threads: counted | Idle | Over 15% | Packed |'
echo '|---|---|---|---|---|---|---|---|---|'
row 'GEMM, unpacked' 'unpacked unpacked_few_rows' --matmul
row 'GEMM, packed f32' 'packed packed_few_rows' --matmul
row 'GEMM, int8' packed '--matmul --dt=u8:s8:s32'
row 'GEMM, 4-bit weights' 'decode prefill' \
    '--matmul --dt=f32:s4:f32 --attr-scales=wei:per_ocic:f16:32x1'
row 'Inner product' 'ip_1d ip_3d' --ip
row 'Convolution, ResNet-50 at batch 1' conv_resnet_50 '--conv --mb=1'
row 'Convolution, ResNet-50 at batch 16' conv_resnet_50 '--conv --mb=16'
row 'Convolution, ResNet-50 in int8' conv_resnet_50 '--conv --dt=u8:s8:u8 --mb=1' '--conv --dt=u8:s8:u8 --mb=16'
row 'Convolution, ResNet-50 with channels first' conv_resnet_50 '--conv --stag=abx --dtag=abx'
row 'Convolution, MobileNet and first layers' 'conv_mobilenet conv_first_layers' --conv
row 'Convolution under auto' 'conv_vgg conv_resnet_50_3x3' '--conv --alg=auto'
row Deconvolution 'deconv_1d deconv_1d_3_outputs deconv_3d' --deconv '--deconv --alg=auto'
row 'Gradient of the data' conv_resnet_50 '--conv --mb=16 --dir=BWD_D'
row 'Gradient of the weights' conv_resnet_50 '--conv --mb=16 --dir=BWD_WB'
row 'Attention, prefill' 'sdpa_bert sdpa_llama' --sdpa
row 'Attention, decoding' sdpa_decode --sdpa
row 'Recurrent networks' rnn_speech_and_translation '--rnn --mb=64' '--rnn --mb=128'
row 'Recurrent networks, backward' rnn_speech_and_translation '--rnn --mb=64 --prop=BWD_DW'
last='--dir=FWD_I --tag=any' first='--dir=FWD_I --tag=abx'
tensor_row Eltwise eltwise --dir=FWD_I --dir=BWD_D
tensor_row Binary binary ''
tensor_row Softmax softmax --dir=FWD_I --dir=BWD_D
tensor_row 'Layer and RMS norm' lnorm --dir=FWD_I --dir=BWD_DW
tensor_row 'Group norm' gnorm "$last" "$first" '--dir=BWD_DW --tag=any'
tensor_row 'Batch norm' bnorm "$last --flags=CH" "$first --flags=GCH" '--dir=BWD_DW --tag=any --flags=CH'
tensor_row Pooling pool "$last" "$first" '--dir=BWD_D --tag=any'
tensor_row Reduction reduction ''
tensor_row Resampling resampling "$last" "$first" '--dir=BWD_D --tag=any'
tensor_row Reorder reorder ''
