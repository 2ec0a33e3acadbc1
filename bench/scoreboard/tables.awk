# Copies the page, with each table drawn afresh between its markers. It goes with results.awk.

# ---- Figures ----

function rounded(x) { return sprintf(x >= 10 ? "%.0f" : x >= 1 ? "%.1f" : "%.2f", x) }
function is_share(key) { return key ~ /^(peak|roofline)[.]|_share$/ }

function with_unit(key, x, more_digits) {
    if (key ~ /_kb$/) return x >= 1024 ? rounded(x / 1024) " MB" : sprintf("%.0f KB", x)
    if (key ~ /_ms$/) return x >= 1000 ? rounded(x / 1000) " s" : rounded(x) " ms"
    if (key ~ /_ns$/) return rounded(x) " ns"
    if (key ~ /_s$/) return rounded(x) " s"
    if (key ~ /steps$/) return x " steps"
    if (key ~ /count$/) return x
    if (is_share(key)) return sprintf(x > 0 && x < 0.01 ? "%.2f%%" : more_digits ? "%.1f%%" : "%.0f%%", 100 * x)
    return sprintf(more_digits ? "%.3f" : x >= 10 ? "%.0f" : "%.2f", x)
}

# ---- Targets ----

function amount(words) { return words ~ /%/ ? words / 100 : words + 0 }

function misses(x, goal,    ends) {
    if (goal == "") return 0
    if (split(goal, ends, " to ") == 2) return x < ends[1] + 0 || x > ends[2] + 0
    if (sub(/^<= /, "", goal)) return x > amount(goal) + 1e-9
    return x < amount(goal) - 1e-9
}

# What a row's first or second figure must reach on a machine, or "".
function goal_of(row, which, machine, threads,    goal, parts) {
    goal = target[row]
    if (goal == "less") {
        goal = figure(row, 2, machine, threads)
        return which == 1 && goal != "" ? "<= " goal : ""
    }
    if (split(goal, parts, " on ") == 2) goal = index(about[machine, "model"], parts[2]) ? parts[1] : ""
    sub(/^or /, "", goal)
    split(goal, parts, / ?[()]/)
    return parts[which]
}

function is_excused(row, machine, threads,    other, x) {
    other = target[row] ~ /^or / ? row - 1 : target[row + 1] ~ /^or / ? row + 1 : 0
    x = other ? figure(other, 1, machine, threads) : ""
    return x != "" && !misses(x, goal_of(other, 1, machine, threads))
}

# A miss is bold, and has another digit if it would round to its target.
function judged(row, which, machine, threads,    x, key, goal, words) {
    x = figure(row, which, machine, threads); key = statistic[row, which]
    goal = goal_of(row, which, machine, threads)
    words = with_unit(key, x, 0)
    if (!misses(x, goal) || is_excused(row, machine, threads)) return words
    return "**" with_unit(key, x, !misses(amount(words), goal)) "**"
}

# ---- Tables ----

function cell(row, machine, threads,    names, words) {
    split(runs_of[row], names, " ")
    if (!index(threads_of[names[1]], threads)) return ""
    if (value(row, "absent", machine, threads) != "")
        return result[machine, names[1], threads, "absent"] == "peer" ? "no peer" : "**failed**"
    if (figure(row, 1, machine, threads) == "") return "not run"
    words = judged(row, 1, machine, threads)
    if (figure(row, 2, machine, threads) != "") words = words " (" judged(row, 2, machine, threads) ")"
    return words (is_inexact(row, machine, threads) ? " \\*" : "")
}

function most_threads(table,    row, names) {
    for (row = first_row[table]; row <= last_row[table]; row++)
        if (split(runs_of[row], names, " ") && index(threads_of[names[1]], 2)) return 2
    return 1
}

# The ISA that the CPUs of a table lack, if none of the others stands in.
function missing_isa(count,    i, isa) {
    for (i = 1; i <= count; i++) {
        if (about[shown[i], "lacks"] == "") return ""
        isa = about[shown[i], "lacks"]
    }
    return isa
}

function print_heading(line,    rule) {
    rule = line
    gsub(/[^|]+/, "---", rule)
    print line "\n" rule
}

function print_table(table,    count, threads, missing, line, row, i, t) {
    if (!(table in first_row)) fail("there is no table " table)
    if (!(count = find_machines(table))) { print "Not run."; return }
    threads = most_threads(table); missing = missing_isa(count)
    line = "| " heading[table] " | Target |"
    for (i = 1; i <= count; i++) line = line " " label(shown[i]) ", 1 thread |" (threads > 1 ? " 2 threads |" : "")
    print_heading(line (missing == "" ? "" : " " missing " |"))
    for (row = first_row[table]; row <= last_row[table]; row++) {
        line = "| " title[row] " | " target[row] " |"
        sub(/<=/, "at most", line)
        for (i = 1; i <= count; i++)
            for (t = 1; t <= threads; t++) line = line " " cell(row, shown[i], t) " |"
        print line (missing == "" ? "" : " not run |")
    }
}

function machine_row(name, key,    line, machine) {
    line = "| " name " |"
    for (machine = 1; machine <= machines; machine++)
        line = line " " (key == "" ? label(machine) : about[machine, key]) " |"
    return line
}

function print_machines() {
    print_heading(machine_row("Machine", ""))
    print machine_row("CPU", "model")
    print machine_row("Not run, for lack of it", "lacks")
    print machine_row("Caches", "caches")
    print machine_row("Roofs of one core", "roofs")
    print machine_row("Build", "build")
    print machine_row("Second compiler", "clang")
    print machine_row("Peers", "peers")
    print machine_row("The headers' commit", "commit")
    print machine_row("`SCOREBOARD_MS`", "ms")
}

part != "page" { next }
$0 == "<!-- end -->" { skipping = 0 }
!skipping { print }

$1 $2 $4 == "<!--scoreboard:-->" {
    print ""
    if ($3 == "machines") print_machines()
    else print_table($3)
    print ""
    skipping = 1
}

END { if (skipping) fail("a table has no <!-- end -->") }
