# Prints runs.txt or tables.txt without comments, braces, or spaces around the bars.

# Takes choice i of each group, and leaves the number of choices in `choice_count`.
function choose(line, i,    choices, count, start, end) {
    choice_count = 0
    while (match(line, /[{][^}]*[}]/)) {
        start = RSTART; end = RSTART + RLENGTH
        count = split(substr(line, start + 1, end - start - 2), choices, ";")
        if (choice_count && count != choice_count) {
            print FILENAME ":" FNR ": the groups differ in length" | "cat >&2"
            exit 1
        }
        choice_count = count
        line = substr(line, 1, start - 1) choices[i] substr(line, end)
    }
    gsub(/ *[|] */, "|", line)
    return line
}

/^#/ || !NF { next }

{
    i = 1
    do print choose($0, i); while (i++ < choice_count)
}
