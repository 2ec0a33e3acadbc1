# Draws the rows of [chart] as SVG, with a panel for each machine. It goes with results.awk.

BEGIN { MARGIN = 220; PANEL = 270; TOP = 104; PITCH = 26; BAR = 10; OCTAVE = 72 }

function text(x, y, anchor, style, words) {
    printf "<text x='%.1f' y='%d' text-anchor='%s'%s>%s</text>\n", x, y, anchor, style, words
}

# Bars stop at 0.45 and 3.4, and their numbers tell the rest.
function x_of(panel, ratio) {
    ratio = ratio < 0.45 ? 0.45 : ratio > 3.4 ? 3.4 : ratio
    return MARGIN + (panel - 1) * PANEL + 100 + OCTAVE * log(ratio) / log(2)
}

function draw_axis(panel, bottom,    ratio) {
    text(x_of(panel, 1), TOP - 26, "middle", " font-weight='bold'", label(shown[panel]))
    for (ratio = 0.5; ratio <= 2; ratio *= 2) {
        printf "<path d='M%.1f %dV%d' stroke='%s'/>\n", x_of(panel, ratio), TOP - 4, bottom,
            (ratio == 1 ? "#1f2328" : "#c9ced6")
        text(x_of(panel, ratio), TOP - 9, "middle", " font-size='11'", ratio "x")
    }
}

function draw_bar(row, panel, threads, y,    ratio, loses, from, to, colour) {
    ratio = figure(row, 1, shown[panel], threads)
    if (ratio == "") return
    loses = ratio < 1
    from = x_of(panel, loses ? ratio : 1); to = x_of(panel, loses ? 1 : ratio)
    colour = loses ? (threads == 1 ? "#c2362b" : "#e89a93") : (threads == 1 ? "#2f6fb7" : "#93b7e0")
    printf "<rect x='%.1f' y='%d' width='%.1f' height='%d' fill='%s'/>\n", from, y, to - from, BAR, colour
    text(to + 4, y + BAR - 1, "start", " font-size='10'" (loses ? " font-weight='bold' fill='#c2362b'" : ""),
         sprintf(loses && ratio >= 0.995 ? "%.3f" : "%.2f", ratio) (is_inexact(row, shown[panel], threads) ? "*" : ""))
}

END {
    panels = find_machines("chart")
    width = MARGIN + (panels < 2 ? 2 : panels) * PANEL
    bottom = TOP + (last_row["chart"] - first_row["chart"] + 1) * PITCH
    printf "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d'", width,
        bottom + 12, width, bottom + 12
    print " font-family='sans-serif' font-size='13' fill='#1f2328'>"
    print "<rect width='100%' height='100%' fill='#fff'/>"
    text(12, 26, "start", " font-size='16' font-weight='bold'", "oneDNN's time over ours: red bars are losses")
    text(12, 46, "start", "", "Dark is one thread and pale two. No bar: not run. *: oneDNN is inexact. Unpacked GEMM also races OpenBLAS.")
    for (y = TOP; y < bottom; y += 2 * PITCH)
        printf "<rect y='%d' width='%d' height='%d' fill='#f3f5f8'/>\n", y, width, PITCH
    for (panel = 1; panel <= panels; panel++) draw_axis(panel, bottom)
    for (row = first_row["chart"]; row <= last_row["chart"]; row++) {
        y = TOP + (row - first_row["chart"]) * PITCH
        text(12, y + 17, "start", "", title[row])
        for (panel = 1; panel <= panels; panel++)
            for (threads = 1; threads <= 2; threads++) draw_bar(row, panel, threads, y + 2 + (threads - 1) * (BAR + 1))
    }
    print "</svg>"
}
