/* The command line. */
#include "runner.h"

#include <stdio.h>
#include <stdlib.h>

/* The check in f64 of the largest product takes about half a minute. */
enum { DEFAULT_SIZE = 1920, MAX_SIZE = 4096, MAX_BLOCK = 1000000 };

static const char usage[] =
    "Checks and times seven ways to multiply matrices; see docs/tutorial.md.\n"
    "  --size=N, --size=MxNxK   A is M x K, and B is K x N; each from 1 to 4096 (1920)\n"
    "  --mc=N, --kc=N, --nc=N   the blocks of steps 5 to 7 (from the caches)\n"
    "  --threads=N              for step 7 (every usable core)\n"
    "  --step=N                 only that step, from 1 to 7\n"
    "  --sweep=mc|kc|nc         one step (6) at a range of sizes of that block\n"
    "  --rounds=N               of timing, up to 200 (3 to 51, as ten seconds allow)\n"
    "  --chart=FILE             also draw the results, as SVG\n";

/* What follows `name=`, or NULL for another option. */
static const char *value_of(const char *argument, const char *name) {
    size_t length = strlen(name);
    if (strncmp(argument, name, length) != 0 || (argument[length] && argument[length] != '='))
        return NULL;
    if (!argument[length] || !argument[length + 1])
        quit(EXIT_USAGE, "%s needs a value, as in %s=VALUE", name, name);
    return argument + length + 1;
}

static bool scan_up_to(const char **cursor, size_t most, size_t *number) {
    return scan_count(cursor, number) && *number >= 1 && *number <= most;
}

static bool take_number(const char *argument, const char *name, size_t most, size_t *number) {
    const char *value = value_of(argument, name);
    if (value && (!scan_up_to(&value, most, number) || *value))
        quit(EXIT_USAGE, "%s: expected a whole number from 1 to %zu", argument, most);
    return value != NULL;
}

static bool take_size(const char *argument, options *o) {
    const char *value = value_of(argument, "--size");
    if (!value)
        return false;
    bool valid = scan_up_to(&value, MAX_SIZE, &o->m);
    o->n = o->k = o->m;
    if (valid && *value)
        valid = *value++ == 'x' && scan_up_to(&value, MAX_SIZE, &o->n) && *value++ == 'x' &&
                scan_up_to(&value, MAX_SIZE, &o->k) && !*value;
    if (!valid)
        quit(EXIT_USAGE, "%s: expected N or MxNxK, each from 1 to %d", argument, MAX_SIZE);
    return true;
}

static bool take_sweep(const char *argument, options *o) {
    const char *value = value_of(argument, "--sweep");
    static const char *const blocks[] = {"mc", "kc", "nc", NULL};
    size_t index;
    text why;
    if (!value)
        return false;
    if (!choose(value, blocks, &index, &why))
        quit(EXIT_USAGE, "%s: %s", argument, why.chars);
    o->sweep = blocks[index][0];
    return true;
}

static bool take_chart(const char *argument, options *o) {
    const char *value = value_of(argument, "--chart");
    o->chart = value ? value : o->chart;
    return value != NULL;
}

static bool take(const char *argument, options *o) {
    return take_size(argument, o) || take_sweep(argument, o) || take_chart(argument, o) ||
           take_number(argument, "--mc", MAX_BLOCK, &o->mc) ||
           take_number(argument, "--kc", MAX_BLOCK, &o->kc) ||
           take_number(argument, "--nc", MAX_BLOCK, &o->nc) ||
           take_number(argument, "--threads", DNN_MAX_THREADS, &o->threads) ||
           take_number(argument, "--rounds", MAX_ROUNDS, &o->rounds) ||
           take_number(argument, "--step", STEP_COUNT, &o->step);
}

options parse_options(int count, char **arguments) {
    options o = {.m = DEFAULT_SIZE, .n = DEFAULT_SIZE, .k = DEFAULT_SIZE};
    for (int i = 1; i < count; i++) {
        if (strcmp(arguments[i], "--help") == 0) {
            fputs(usage, stdout);
            exit(EXIT_SUCCESS);
        }
        if (!take(arguments[i], &o))
            quit(EXIT_USAGE, "unknown option %s; --help lists them", arguments[i]);
    }
    if (o.sweep && o.step && o.step < FIRST_BLOCKED_STEP)
        quit(EXIT_USAGE, "step %zu has no blocks to sweep; steps 5 to 7 do", o.step);
    if ((o.sweep == 'm' && o.mc) || (o.sweep == 'k' && o.kc) || (o.sweep == 'n' && o.nc))
        quit(EXIT_USAGE, "%cc cannot be both set and swept", o.sweep);
    return o;
}
