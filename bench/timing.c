#include "timing.h"

#include "awake.h"
#include "peak.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MIN_SAMPLES = 5, WANTED_ROUNDS = 30, MAX_ROUNDS = 256, MAX_TURN_SAMPLES = 4096 };

static const double min_sample_seconds = 20e-6; /* a thousand readings of the clock */
static const double warm_up_seconds = 3e-3;     /* waking a virtual CPU can take 2 ms */
static const double long_call_seconds = 50e-3;  /* beside which waking and cache misses vanish */

typedef struct stopwatch {
    contender *contender;
    size_t calls_per_sample, samples;
    double total, min, max; /* seconds: total of samples, the others of a call */
    double rounds[MAX_ROUNDS];
} stopwatch;

void show_progress(const job *j, double fraction) {
    static double last;
    double now = seconds_now();
    if (last == 0)
        last = now;
    if (now - last < 5)
        return;
    last = now;
    fprintf(stderr, "progress: %.0f%% of %s\n", 100 * fmin(fraction, 1), j->repro.chars);
}

static double time_sample(const stopwatch *w) {
    double start = seconds_now();
    const char *failure = run_calls(w->contender, w->calls_per_sample);
    double seconds = seconds_now() - start;
    if (failure)
        die("%s failed while being timed: %s", w->contender->kernel.impl, failure);
    return seconds;
}

/* Wakes the contender's workers and brings its data back into the caches. Meanwhile, doubles the
 * calls in a sample until the clock's own cost is lost in it. */
static void warm_up(stopwatch *w) {
    if (w->samples > 0 && w->min > long_call_seconds)
        return;
    double spent = 0;
    for (size_t done = 0; spent < warm_up_seconds || (done < 2 && spent < long_call_seconds);
         done++) {
        double seconds = time_sample(w);
        spent += seconds;
        if (w->samples == 0 && seconds < min_sample_seconds)
            w->calls_per_sample *= 2;
    }
}

/* Takes samples for `seconds`, or exactly `fixed` of them, and returns the median time of a call.
 */
static double take_turn(stopwatch *w, double seconds, size_t fixed) {
    double times[MAX_TURN_SAMPLES], end = w->total + seconds;
    size_t count = 0;
    do {
        double sample = time_sample(w), call = sample / (double)w->calls_per_sample;
        times[count++ % MAX_TURN_SAMPLES] = call;
        w->total += sample;
        w->min = fmin(w->min, call);
        w->max = fmax(w->max, call);
    } while (fixed ? count < fixed : w->total < end);
    w->samples += count;
    return median(times, min_size(count, MAX_TURN_SAMPLES));
}

/* Busy, so that this core keeps its clock speed. */
static void let_workers_fall_asleep(void) {
    for (double end = seconds_now() + 2e-3 * (double)PEER_SPIN_MS; seconds_now() < end;)
        continue;
}

/* Every contender needs its samples. The time is pooled, or a slow one would run for as many rounds
 * as a fast one needs. */
static double completion(const stopwatch *watches, size_t count, const settings *s) {
    double least = 1, seconds = 0;
    for (const stopwatch *w = watches; w < watches + count; w++) {
        size_t wanted = s->fixed_samples ? s->fixed_samples : MIN_SAMPLES;
        least = fmin(least, (double)w->samples / (double)wanted);
        seconds += w->total;
    }
    return s->fixed_samples ? least : fmin(least, 1e3 * seconds / (double)(count * s->max_ms));
}

static void run_round(stopwatch *watches, size_t count, size_t round, const job *j,
                      const dnn_ctx *ctx, double *peak) {
    const settings *s = j->settings;
    double budget = 1e-3 * (double)s->max_ms;
    double turn = fmax(fmin(budget / (double)WANTED_ROUNDS, 0.01), budget / (MAX_ROUNDS - 1));
    size_t fixed = min_size((s->fixed_samples + WANTED_ROUNDS - 1) / WANTED_ROUNDS,
                            s->fixed_samples ? s->fixed_samples - watches->samples : 0);
    for (size_t i = 0; i < count; i++) {
        stopwatch *w = &watches[(i + round) % count]; /* each leads in turn */
        if (count > 1 && ctx->threads > 1)
            let_workers_fall_asleep();
        if (count > 1 || round == 0)
            warm_up(w);
        w->rounds[round] = take_turn(w, fmax(turn, 1e-3), fixed);
        if (w == watches)
            *peak = measure_peak(ctx, peak_kind_of(&j->problem));
    }
}

static timing summarise(stopwatch *watches, size_t count, size_t rounds, double *peaks,
                        double flops) {
    const stopwatch *first = watches;
    double calls = (double)first->samples * (double)first->calls_per_sample, paired[MAX_ROUNDS];
    timing t = {.seconds = {first->min, first->total / calls, first->max}};
    for (size_t round = 0; round < rounds; round++)
        paired[round] = flops / first->rounds[round] / peaks[round];
    t.peak_share = median(paired, rounds);
    t.peak = median(peaks, rounds);
    for (size_t i = count; i-- > 0;) { /* the first one last, since a median sorts its rounds */
        for (size_t round = 0; round < rounds; round++)
            paired[round] = watches[i].rounds[round] / first->rounds[round];
        t.ratios[i] = median(paired, rounds);
        t.typical[i] = median(watches[i].rounds, rounds);
    }
    return t;
}

timing time_contenders(contender *const *contenders, size_t count, const job *j,
                       const dnn_ctx *ctx) {
    stopwatch watches[MAX_CONTENDERS] = {0};
    for (size_t i = 0; i < count; i++)
        watches[i] =
            (stopwatch){.contender = contenders[i], .calls_per_sample = 1, .min = INFINITY};
    double peaks[MAX_ROUNDS] = {0}, done = 0;
    size_t rounds = 0;
    keep_cpus_awake(count > 1 && ctx->threads > 1 ? ctx->threads : 0);
    for (; done < 1 && rounds < MAX_ROUNDS; rounds++) {
        show_progress(j, done);
        run_round(watches, count, rounds, j, ctx, &peaks[rounds]);
        done = completion(watches, count, j->settings);
    }
    let_cpus_sleep();
    return summarise(watches, count, rounds, peaks, j->problem.flops);
}
