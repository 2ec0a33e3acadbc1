# Reads the output of `cc -E -dD` and prints the library's public declarations under the header of
# each, one to a line. A field carries its place in its struct, and an enumerator its value.

function tidy(text) {
    gsub(/_Bool/, "bool", text)
    gsub(/[ \t]+/, " ", text)
    gsub(/^ | $/, "", text)
    gsub(/\( /, "(", text)
    gsub(/ \)/, ")", text)
    gsub(/ ,/, ",", text)
    gsub(/\* /, "*", text)
    return text
}

function is_private(name) { return name ~ /^(dnn|DNN)__/ || name ~ /^_/ }

function emit(line) {
    if (!(header in listing)) headers[++header_count] = header
    if (!seen[line]++) listing[header] = listing[header] "    " line "\n"
}

# The name that a declaration declares: f in `int f(int x)` and in `int (*f)(int x)`, a in `int a[3]`.
function name_of(text) {
    if (text ~ /^[^(]*\(\*/) sub(/^[^(]*\(\*/, "", text)
    sub(/[[()].*/, "", text)
    sub(/.*[ *]/, "", text)
    return text
}

function list_macro(text,    name, value) {
    sub(/^#define /, "", text)
    match(text, /^[A-Za-z0-9_]+(\([^)]*\))?/)
    name = substr(text, 1, RLENGTH)
    value = tidy(substr(text, RLENGTH + 1))
    if (is_private(name) || name ~ /_H$/) return
    gsub(/, */, ", ", name)
    # A function-like macro may change how it works, and a version its value.
    emit("#define " name (name ~ /\(|^DNN_VERSION_|^DNN_TILE_API$/ ? "" : " " value))
}

function list_enumerators(type, body,    items, count, i, parts, value) {
    count = split(body, items, ",")
    value = -1
    for (i = 1; i <= count; i++) {
        if (split(items[i], parts, "=") > 1) value = tidy(parts[2])
        else value = value ~ /^-?[0-9]+$/ ? value + 1 : value " + 1"
        if (tidy(parts[1]) != "" && !is_private(tidy(parts[1])))
            emit(tidy("enum " type) ": " tidy(parts[1]) " = " value)
    }
}

function list_field(type, text) {
    if (name_of(text) !~ /_$/) emit("struct " type ", field " ++field_count[type] ": " text)
}

# `const float *a, b[3]` declares two fields on one base type.
function list_fields(type, body,    members, count, i, member, base, declarators, n, j) {
    count = split(body, members, ";")
    for (i = 1; i < count; i++) {
        member = tidy(members[i])
        if (member ~ /\(/) {
            list_field(type, member)
            continue
        }
        n = split(member, declarators, ",")
        base = declarators[1]
        sub(/ ?(\*.*|[A-Za-z0-9_]+(\[.*)?)$/, "", base)
        list_field(type, declarators[1])
        for (j = 2; j <= n; j++) list_field(type, tidy(base " " declarators[j]))
    }
}

function list_type(head, body, alias,    tag) {
    tag = head
    sub(/^(typedef )?(struct|enum) ?/, "", tag)
    if (is_private(tag)) return
    if (alias != "") emit(head " " alias)
    if (head ~ /enum/) list_enumerators(tag, body)
    else list_fields(tag, body)
}

function list_plain(text) {
    sub(/^(extern|static inline|static) /, "", text)
    if (text != "" && !is_private(name_of(text))) emit(text)
}

# Gathers what stands before, within and after the outermost braces of a declaration.
function take(c) {
    if (c == "}" && --depth == 0) {
        closed = 1
        if (head !~ /\) *$/) return
        body = "" # of an inline function, which has no semicolon
        c = ";"
    }
    if (c == "{" && depth++ == 0) return
    if (depth) body = body c
    else if (c != ";" && closed) alias = alias c
    else if (c != ";") head = head c
    else {
        if (body != "") list_type(tidy(head), body, tidy(alias))
        else list_plain(tidy(head))
        head = body = alias = closed = ""
    }
}

/^# [0-9]+ "/ {
    header = $3
    gsub(/"|^"\.\/|ops\/\.\.\//, "", header)
    sub(/^(\.\/)+/, "", header)
    next
}
header !~ /^(ops\/)?dnn[a-z0-9_]*\.h$/ { next }
/^#define / { list_macro($0) }
/^#/ { next }
{
    for (at = 1; at <= length($0); at++) take(substr($0, at, 1))
    take(" ")
}
END { for (i = 1; i <= header_count; i++) printf "%s\n%s\n", headers[i], listing[headers[i]] }
