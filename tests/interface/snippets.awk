# Writes each ```c block of the Markdown files, and the example that opens each header, as a C file
# in `folder`, and prints its name. A block with a main is left as it is. Any other gets the names of
# snippet_context.h and, unless it defines a function, becomes the body of one.

function begin() { inside = 1; first_line = FNR + is_page; directives = body = "" }

function add(line) {
    sub(/^ *\.\.\./, "", line)
    if (body == "" && line ~ /^#/) { directives = directives line "\n"; first_line++ }
    else body = body line "\n"
}

function write(    page, path, source) {
    page = FILENAME
    gsub(/[^A-Za-z0-9]/, "_", page)
    path = folder "/" page "_" first_line ".c"
    source = "#line " first_line " \"" FILENAME "\"\n" body
    if (body !~ /int main\(/) {
        # A header's example must make do with what it includes.
        if (!is_page && directives == "") directives = "#include \"" FILENAME "\"\n"
        if (is_page && directives == "") directives = "#include \"ops/dnn_graph.h\"\n" everything_else
        directives = directives "#define PAGE_" page "\n#include \"interface/snippet_context.h\"\n"
        if (body !~ /(^|\n)(static [^=\n]*|Test)\([^\n]*\) \{/) source = "void snippet(void) {\n" source "}\n"
    }
    printf "%s%s", directives, source >path
    close(path)
    print path
    inside = 0
}

BEGIN {
    count = split("cblas conv_grad onnx quant rnn tile", names)
    for (i = 1; i <= count; i++) everything_else = everything_else "#include \"ops/dnn_" names[i] ".h\"\n"
}
FNR == 1 { is_page = FILENAME ~ /\.md$/; in_preface = !is_page }

is_page && inside && /^ *```/ { write() }
is_page && inside { add($0) }
is_page && /^ *```[cC] *$/ { begin() }

in_preface && !inside && /^ \*     [^ ]/ { begin() }
in_preface && inside && !/^ \*(     |$)/ { write(); in_preface = 0 }
in_preface && inside { add(substr($0, 8)) }
/\*\// { in_preface = 0 }
