# Reads what tables.awk and chart.awk show. `part=NAME` among the arguments says what a file is.

function fail(message) {
    print "scoreboard: " message | "cat >&2"
    failed = 1
    exit 1
}

function read_row(    fields, names, i) {
    if (split($0, fields, "|") != 4) fail("a row needs four fields: " $0)
    for (i = split(fields[2], names, " "); i > 0; i--)
        if (!(names[i] in threads_of)) fail("there is no run " names[i])
    if (!(table in first_row)) first_row[table] = rows + 1
    last_row[table] = ++rows
    title[rows] = fields[1]; runs_of[rows] = fields[2]; target[rows] = fields[4]
    if (fields[3] !~ /[._]/) fields[3] = fields[3] ".geomean " fields[3] ".min"
    split(fields[3], names, " ")
    statistic[rows, 1] = names[1]; statistic[rows, 2] = names[2]
}

function add_distinct(machine, key, item) {
    if (index(", " about[machine, key] ", ", ", " item ", ")) return
    about[machine, key] = about[machine, key] (about[machine, key] == "" ? "" : ", ") item
}

function read_result(    name, pair, i) {
    if (FNR == 1) machines++
    if (split($1, name, ".") != 3) {
        if (name[1] != "peer") about[machines, $1] = substr($0, length($1) + 2)
        else if (name[2] != "twin") add_distinct(machines, "peers", substr($0, length($1) + 2))
        return
    }
    for (i = 2; i <= NF; i++) {
        split($i, pair, "=")
        result[machines, name[2], name[3], pair[1]] = pair[2]
        gsub(/_/, " ", pair[2])
        if (pair[1] == "commit" || pair[1] == "ms") add_distinct(machines, pair[1], pair[2])
    }
}

# A statistic of a row's run, or the geometric mean over its runs; "" unless they all have it.
function value(row, key, machine, threads,    names, count, i, product) {
    count = split(runs_of[row], names, " ")
    product = 1
    for (i = 1; i <= count; i++) {
        if (!((machine, names[i], threads, key) in result)) return ""
        product *= result[machine, names[i], threads, key]
    }
    return count == 1 ? product : product ^ (1 / count)
}

function figure(row, which, machine, threads) {
    return value(row, statistic[row, which], machine, threads)
}

function is_inexact(row, machine, threads,    key) {
    key = statistic[row, 1]
    sub(/[.].*/, ".inexact", key)
    return key ~ /inexact/ && value(row, key, machine, threads) != ""
}

function has_outcome(row, machine, threads) {
    return figure(row, 1, machine, threads) value(row, "absent", machine, threads) != ""
}

# Sets shown[1..] to the machines that have something for a table, and returns their number.
function find_machines(table,    machine, row, count) {
    for (machine = 1; machine <= machines; machine++) {
        for (row = first_row[table]; row <= last_row[table]; row++)
            if (has_outcome(row, machine, 1) || has_outcome(row, machine, 2)) break
        if (row <= last_row[table]) shown[++count] = machine
    }
    return count + 0
}

function label(machine) { return about[machine, "cpu"] ", " about[machine, "isa"] }

part == "runs" { split($0, run_fields, "|"); threads_of[run_fields[1]] = run_fields[2] }
part == "tables" && /^\[/ { table = substr($1, 2, length($1) - 2); heading[table] = substr($0, length($1) + 2) }
part == "tables" && !/^\[/ { read_row() }
part == "results" { read_result() }
END { if (failed) exit 1 }
