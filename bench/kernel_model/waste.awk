# Prints each spill and vector register copy in the output of k_loop.awk, and each integer that it
# reads from the stack. Those cost what reading an argument from a struct does.
NR == 1 { stack = "[^a-z0-9](r?sp" ($4 ? "|" $4 : "") ")([^a-z0-9]|$)"; next }

# A K loop has nothing to store, so any store is a spill, wherever it points.
function is_store() {
    return $1 ~ /^(st[rpu1-4]|vst[rm1-4]|vs[0-9]r|vse[0-9]|f?s[wd]$)/ ||
           ($1 ~ /^(v?mov|add|sub)/ && /^[^(]*,.*\)$/)
}

function is_vector_copy() {
    return ($1 ~ /^v?mov(ap|up|dq)/ && /mm[0-9]+, %[xyz]mm/) ||
           ($1 ~ /^(mov|movprfx|orr)$/ && $2 ~ /^[vz][0-9]/ && $3 ~ /^[vzp][0-9]/) ||
           ($1 ~ /^(vmov|vorr)(\.|$)/ && $2 ~ /^[qd][0-9]/ && $3 ~ /^[qd][0-9]/) ||
           $1 ~ /^vmv([1248]r\.v|\.v\.v)$/
}

function is_integer_read() {
    return ($1 ~ /^(mov|add|sub|cmp)[lq]$/ && !/mm[0-9]/) || $1 ~ /^l[dw]$/ ||
           ($1 ~ /^(ld(u?r|p|rd)|ldr\.w)$/ && $2 ~ /^([xwr][0-9]+|ip|fp|lr),/)
}

is_store() { print "spill:" $0; next }
$0 ~ stack { print (is_integer_read() ? "integer:" : "spill:") $0; next }
is_vector_copy() { print "copy:" $0 }
