# Turns the output of a run into one line of KEY=VALUE. Lines of that form pass through.

function put(key, value) { line = line " " key "=" value }

# The number after "NAME:" on this line, or "".
function number(name,    i) {
    for (i = 1; i <= NF; i++)
        if (index($i, name ":") == 1) return substr($i, length(name) + 2) + 0
    return ""
}

function put_number(key, name) { if (number(name) != "") put(key, number(name)) }
function name_in(field) { return substr(field, 1, length(field) - 1) }
function distance_from_1(ratio) { return ratio > 1 ? ratio : 1 / (ratio + 1e-9) }

function put_spread(rival,    ratios, count, i, under_90, under_70, furthest) {
    count = split(each[rival], ratios, ",")
    furthest = 1
    for (i = 1; i <= count; i++) {
        under_90 += ratios[i] < 0.9
        under_70 += ratios[i] < 0.7
        if (distance_from_1(ratios[i]) > distance_from_1(furthest)) furthest = ratios[i]
    }
    put(rival ".count", count)
    put(rival ".under_90_share", under_90 / count)
    put(rival ".under_70_count", under_70)
    put(rival ".furthest", furthest)
    put(rival ".each", each[rival])
}

/^[a-z0-9_.]+=[^ ]*$/ { line = line " " $0 }

/^vs [a-z0-9_]+: ratio:/ {
    rival = name_in($2)
    each[rival] = each[rival] (each[rival] == "" ? "" : ",") number("ratio")
}

/^(ratio vs|share of) / {
    rival = name_in($3)
    put_number(rival ".geomean", "geomean"); put_number(rival ".min", "min")
    put_number(rival ".total", "total"); put_number(rival ".avg", "avg")
    if ($NF == "(inexact)") put(rival ".inexact", 1)
    if (rival in each) put_spread(rival)
}

/^total perf: / { put_number("total_ms", "avg(ms)") }

/^costs / {
    put_number(name_in($2) ".first_ms", "first_result(ms)")
    put(name_in($2) ".loaded_ms", number("first_result(ms)") - number("load(ms)"))
    put_number(name_in($2) ".workspace_kb", "workspace(KB)")
}

/^threadpool empty: / { put_number("empty_ns", "median(ns)") }
/^threadpool round-trip: / { put_number("round_trip_ns", "median(ns)") }
/^threadpool idle: / { put("idle_share", number("cpu(%)") / 100) }

# graph_bench
/ same bits$/ {
    network = $1 == "ResNet-50" ? "resnet" : $1
    put(network ".steps", $(NF - 7)); put(network ".ratio", $(NF - 3) + 0)
    put(network ".arena_kb", $(NF - 2) / 1024)
}

/^(chain|fan|many alive) / {
    for (i = 0; i < 2; i++) {
        ms = $(NF - i) + 0
        if (!(i in most) || ms > most[i]) most[i] = ms
        if (!(i in least) || ms < least[i]) least[i] = ms
    }
}

END {
    for (i = 0; i in most; i++) {
        put("nodes_" (i ? 10000 : 100000) ".most_ms", most[i])
        put("nodes_" (i ? 10000 : 100000) ".least_ms", least[i])
    }
    print substr(line, 2)
}
