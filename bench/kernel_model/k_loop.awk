# Prints the K loop of the main tile from a compiler's assembly, after a line "# RxV N FP" that
# gives the tile, the number of multiplies and any frame pointer. The main tile is the largest
# instance of `kernel`, and of those the widest; the double-width tiles of one or two rows do not
# count. Its K loop is the innermost loop with the most instructions named `multiply`.

function start_function(name,    size) {
    split(substr(name, length(kernel) + 1), size, /[x:]/)
    tile = size[1] "x" size[2]
    rank = size[1] > 2 ? size[1] * size[2] * 100 + size[2] : 0
    count = last_loop_end = 0
    frame = ""
    split("", label_at)
}

function consider_loop(label,    i, multiplies, text) {
    for (i = label_at[label] + 1; i <= count; i++) {
        multiplies += is_multiply[i]
        text = text code[i] "\n"
    }
    if (multiplies && (rank > best_rank || (rank == best_rank && multiplies > best_multiplies))) {
        best_rank = rank
        best_multiplies = multiplies
        best = "# " tile " " multiplies " " frame "\n" label ":\n" text
    }
}

$1 ~ "^" kernel "[0-9]+x[0-9]+:" { start_function($1); next }
$1 == ".size" { tile = "" }
tile == "" { next }

{ sub(/[ \t]*(\/\/|@ |# ).*/, "") }
$1 ~ /:$/ { label_at[substr($1, 1, length($1) - 1)] = count; next }
NF == 0 || $1 ~ /^[.#@]/ { next }

# A frame pointer is a second way to the stack.
/mov.*%rsp, %rbp/ { frame = "rbp" }
/(mov|add)[ \t]+x29, sp/ { frame = "x29" }
/addi[ \t]+s0, ?sp/ { frame = "s0" }

{
    code[++count] = $0
    is_multiply[count] = ($1 == "{vex}" ? $2 : $1) ~ "^" multiply "$"
    if (rank > largest_rank && is_multiply[count])
        largest_rank = rank
}

$NF in label_at {
    if (label_at[$NF] >= last_loop_end)
        consider_loop($NF)
    last_loop_end = count
}

END {
    if (!best || best_rank != largest_rank)
        exit 1
    printf "%s", best
}
