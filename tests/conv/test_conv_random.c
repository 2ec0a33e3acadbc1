/* Seeded random convolutions on every path, against the reference. */
#include "support/contexts.h"
#include "support/conv_problem.h"
#include "support/expect.h"

static void solve_on_a_random_context(conv_problem *p, rng *r) {
    dnn_ctx ctx = random_below(r, 3) ? plain_ctx() : tiny_cache_ctx();
    backwards_pool pool;
    guarded workspace = {0};
    if (random_below(r, 2))
        use_backwards_pool(&ctx, &pool, 2 + random_below(r, 6));
    size_t memory = random_below(r, 4);
    if (memory < 2) {
        size_t size = memory ? conv_asked_workspace(p, &ctx) : conv_least_workspace(p);
        workspace = use_workspace(&ctx, size, p->spec.guard);
    }
    conv_solve(p, &ctx);
    guarded_free(&workspace);
}

/* Mostly small, for the edges; now and then large enough for several blocks and threads. */
static size_t draw_work(rng *r) {
    size_t usual = full_or_short(60000, 5000) + vector_work(full_or_short(4000, 300));
    return random_below(r, 16) ? usual : 10 * usual;
}

static void sweep(dnn_conv_path path, bool narrow) {
    const size_t cases = full_or_short(400, 64);
    size_t ran[CONV_PATHS] = {0};
    rng r = {1000 * (uint32_t)path + narrow};
    for (size_t i = 0; i < cases; i++) {
        conv_spec spec = random_conv(&r, path, narrow ? 1 + i % NARROW_MIXES : 0, draw_work(&r));
        conv_problem p;
        conv_open(&p, &spec);
        solve_on_a_random_context(&p, &r);
        ran[p.path]++;
        conv_close(&p);
    }
    EXPECT(ran[DNN_CONV_DIRECT] == 0 && ran[DNN_CONV_AUTO] == 0);
    if (path > DNN_CONV_AUTO)
        EXPECT(ran[path] == cases);
    else if (path == DNN_CONV_DIRECT || narrow)
        EXPECT(ran[DNN_CONV_WINOGRAD_2] == 0 && ran[DNN_CONV_WINOGRAD_4] == 0);
}

Test(conv, random_direct) { sweep(DNN_CONV_DIRECT, false); }
Test(conv, random_auto) { sweep(DNN_CONV_AUTO, false); }
Test(conv, random_general) { sweep(DNN_CONV_GENERAL, false); }
Test(conv, random_gemm) { sweep(DNN_CONV_GEMM, false); }
Test(conv, random_few_inputs) { sweep(DNN_CONV_FEW_INPUTS, false); }
Test(conv, random_few_outputs) { sweep(DNN_CONV_FEW_OUTPUTS, false); }
Test(conv, random_depthwise) { sweep(DNN_CONV_DEPTHWISE, false); }
Test(conv, random_winograd_2) { sweep(DNN_CONV_WINOGRAD_2, false); }
Test(conv, random_winograd_4) { sweep(DNN_CONV_WINOGRAD_4, false); }

Test(conv_narrow, random_direct) { sweep(DNN_CONV_DIRECT, true); }
Test(conv_narrow, random_auto) { sweep(DNN_CONV_AUTO, true); }
Test(conv_narrow, random_general) { sweep(DNN_CONV_GENERAL, true); }
Test(conv_narrow, random_gemm) { sweep(DNN_CONV_GEMM, true); }
Test(conv_narrow, random_few_inputs) { sweep(DNN_CONV_FEW_INPUTS, true); }
Test(conv_narrow, random_few_outputs) { sweep(DNN_CONV_FEW_OUTPUTS, true); }
Test(conv_narrow, random_depthwise) { sweep(DNN_CONV_DEPTHWISE, true); }

/* Some of a bias, a residual and a relu. Mostly the residual lies as y does, which the kernels can
 * take in registers; a dense one beside a slice of y, or one for all images, they cannot. */
static void draw_epilogue(conv_spec *spec, rng *r) {
    const dnn_conv_desc *d = &spec->desc;
    const size_t pixels = geometry_of(d).out_pixels;
    const size_t parts = 2 + random_below(r, 6);
    const size_t ld = d->ldy && random_below(r, 4) ? d->ldy : d->out_channels;
    const step residual = {.kind = STEP_ADD,
                           .batch_stride = random_below(r, 8) ? pixels * ld : 0,
                           .row_stride = ld,
                           .col_stride = 1};
    spec->step_count = 0;
    spec->count_visits = false;
    if (parts & 1)
        spec->steps[spec->step_count++] = random_step(r, STEP_BIAS, pixels, d->out_channels);
    if (parts & 2)
        spec->steps[spec->step_count++] = residual;
    if (parts & 4)
        spec->steps[spec->step_count++] = (step){.kind = STEP_RELU};
}

Test(conv, random_residuals_and_relus) {
    for (conv_walk w = conv_walk_of(false, full_or_short(60, 8)); conv_walk_next(&w);) {
        conv_spec spec = w.round % 4 ? random_conv(&w.r, w.path, 0, draw_work(&w.r))
                                     : plain_conv(small_layer(w.path));
        draw_epilogue(&spec, &w.r);
        conv_problem p;
        conv_open(&p, &spec);
        solve_on_a_random_context(&p, &w.r);
        conv_close(&p);
    }
}

/* Layers on which an ordinary tile would starve, and so have kernels or blocks of their own. */
typedef enum starved { FEW_CHANNELS, SMALL_IMAGE, NARROW_GROUPS, MANY_TAPS, STARVED_KINDS } starved;

static dnn_conv_desc starved_layer(rng *r, starved kind) {
    const size_t panel = tile_cols() < 64 ? tile_cols() : 64;
    const size_t taps = 1 + random_below(r, 3);
    const size_t side = kind == MANY_TAPS ? 12 : 3 + random_below(r, 3);
    const size_t groups = kind == NARROW_GROUPS ? 2 + random_below(r, 24) : 1;
    const size_t kernel = kind == MANY_TAPS ? side : kind == SMALL_IMAGE ? 3 : taps;
    const size_t inputs = kind == SMALL_IMAGE ? 150 : 1;
    const size_t outputs = 1 + random_below(r, kind <= SMALL_IMAGE ? 3 * panel : 6);
    const ptrdiff_t pad = (ptrdiff_t)kernel / 2;
    return (dnn_conv_desc){.batch = 1 + random_below(r, 2),
                           .groups = groups,
                           .in_channels = groups * (inputs + random_below(r, 4)),
                           .out_channels = groups * outputs,
                           .in_size = {side, kind == SMALL_IMAGE ? side : 8 + random_below(r, 16)},
                           .kernel = {kernel, kernel},
                           .dilation = {1, kind == SMALL_IMAGE ? 1 : 1 + random_below(r, 2)},
                           .pad_begin = {pad, pad},
                           .pad_end = {pad, 2 * pad},
                           .path = random_below(r, 2) ? DNN_CONV_GENERAL : DNN_CONV_DIRECT};
}

Test(conv, random_layers_that_starve_a_tile) {
    rng r = {7};
    for (size_t i = 0; i < full_or_short(160, 12); i++) {
        conv_spec spec = plain_conv(starved_layer(&r, (starved)(i % STARVED_KINDS)));
        if (random_below(&r, 3))
            draw_epilogue(&spec, &r);
        conv_problem p;
        conv_open(&p, &spec);
        solve_on_a_random_context(&p, &r);
        conv_close(&p);
    }
}

/* A depthwise layer that keeps its size, as real ones do. Few channels are folded into rows, and
 * many take tiles of every width. */
static dnn_conv_desc depthwise_layer(rng *r, bool few_channels) {
    const size_t lanes = vector_lanes();
    const size_t kernels[] = {1, 2, 3, 3, 3, 4, 5, 5, 7, 9};
    const size_t steps[] = {1, 1, 1, 1, 2, 2, 3, 7};
    const size_t groups = 1 + random_below(r, few_channels ? lanes + 2
                                              : lanes < 32 ? 9 * lanes
                                                           : 300);
    dnn_conv_desc d = {.batch = 1 + random_below(r, 2),
                       .groups = groups,
                       .in_channels = groups,
                       .out_channels = groups * (random_below(r, 6) ? 1 : 2 + random_below(r, 2)),
                       .path = DNN_CONV_DEPTHWISE};
    for (size_t axis = 0; axis < 2; axis++) {
        d.kernel[axis] = axis ? RANDOM_ITEM(r, kernels) : 1 + random_below(r, 3);
        d.stride[axis] = RANDOM_ITEM(r, steps);
        d.dilation[axis] = RANDOM_ITEM(r, steps);
        d.in_size[axis] = 1 + random_below(r, !axis ? 6 : few_channels ? 150 : 20);
    }
    EXPECT(dnn_conv_pad_same(&d) == DNN_OK);
    d.x_format = random_below(r, 5) ? DNN_CHANNELS_LAST : DNN_CHANNELS_FIRST;
    d.y_format = random_below(r, 5) ? DNN_CHANNELS_LAST : DNN_CHANNELS_FIRST;
    d.ldx = random_below(r, 5) ? 0 : d.in_channels + 1;
    d.ldy = random_below(r, 5) ? 0 : d.out_channels + 1;
    return d;
}

static void sweep_depthwise_layers(bool narrow) {
    rng r = {11 + narrow};
    for (size_t i = 0; i < (narrow ? full_or_short(1200, 64) : full_or_short(200, 16)); i++) {
        const dnn_conv_desc desc = depthwise_layer(&r, random_below(&r, 3) == 0);
        conv_spec spec = conv_with_mix(plain_conv(desc), &r, narrow ? 1 + i % NARROW_MIXES : 0);
        if (random_below(&r, 2))
            draw_epilogue(&spec, &r);
        spec.packed = true;
        spec.guard = random_below(&r, 2) ? GUARD_START : GUARD_END;
        spec.seed = random_bits(&r);
        conv_problem p;
        conv_open(&p, &spec);
        solve_on_a_random_context(&p, &r);
        conv_close(&p);
    }
}

Test(conv, random_depthwise_layers) { sweep_depthwise_layers(false); }
Test(conv_narrow, random_depthwise_layers) { sweep_depthwise_layers(true); }

/* Solves a layer in random types, with a random epilogue, against either guard page. */
static void solve_in_any_form(dnn_conv_desc desc, rng *r, size_t mix) {
    const conv_spec spec = random_conv_of(r, desc, mix);
    conv_problem p;
    conv_open(&p, &spec);
    solve_on_a_random_context(&p, r);
    conv_close(&p);
}

/* Groups that fill whole vectors, which some ISAs spread by permuting. */
static dnn_conv_desc layer_of_narrow_groups(rng *r) {
    const size_t outputs = (size_t)2 << random_below(r, 4);
    const size_t inputs[] = {outputs, outputs, outputs, 2, 3, 4, 8, 12, 16};
    dnn_conv_desc d = {.batch = 1 + random_below(r, 2), .path = DNN_CONV_DEPTHWISE};
    d.out_channels = 16 * (1 + random_below(r, 5));
    d.groups = d.out_channels / outputs;
    d.in_channels = d.groups * RANDOM_ITEM(r, inputs);
    d.transposed = random_below(r, 4) == 0;
    for (size_t axis = 0; axis < 2; axis++) {
        d.kernel[axis] = 1 + random_below(r, 3);
        d.stride[axis] = 1 + random_below(r, 2);
        d.dilation[axis] = 1 + (random_below(r, 4) == 0);
        d.in_size[axis] = 1 + random_below(r, axis ? 40 : 4);
    }
    EXPECT(dnn_conv_pad_same(&d) == DNN_OK);
    d.x_format = random_below(r, 5) ? DNN_CHANNELS_LAST : DNN_CHANNELS_FIRST;
    d.ldx = random_below(r, 5) ? 0 : d.in_channels + 1;
    return d;
}

static void sweep_narrow_groups(bool narrow) {
    rng r = {17 + narrow};
    for (size_t i = 0; i < (narrow ? full_or_short(600, 32) : full_or_short(100, 8)); i++)
        solve_in_any_form(layer_of_narrow_groups(&r), &r, narrow ? 1 + i % NARROW_MIXES : 0);
}

Test(conv, random_narrow_groups) { sweep_narrow_groups(false); }
Test(conv_narrow, random_narrow_groups) { sweep_narrow_groups(true); }

/* One tap with channels first, whose factors change places. */
static void sweep_planes(bool narrow) {
    rng r = {19 + narrow};
    for (size_t i = 0; i < (narrow ? full_or_short(400, 24) : full_or_short(100, 8)); i++) {
        dnn_conv_desc d = {
            .kernel = {1}, .x_format = DNN_CHANNELS_FIRST, .y_format = DNN_CHANNELS_FIRST};
        d.batch = 1 + random_below(&r, 3);
        d.in_channels = 1 + random_below(&r, 50);
        d.out_channels = 1 + random_below(&r, 80);
        d.in_size[0] = 1 + random_below(&r, 200);
        d.ldx = random_below(&r, 4) ? 0 : d.in_channels + 1;
        d.ldy = random_below(&r, 4) ? 0 : d.out_channels + 1;
        solve_in_any_form(d, &r, narrow ? 1 + i % NARROW_MIXES : 0);
    }
}

Test(conv, random_planes_of_one_tap) { sweep_planes(false); }
Test(conv_narrow, random_planes_of_one_tap) { sweep_planes(true); }

/* Some ISAs take four lines of bytes at a time, two lines of y and bands of up to 256 pixels. These
 * layers have any padding, odd and even heights, and channels that end within each width of kernel.
 */
static dnn_conv_desc layer_to_stack(rng *r, size_t axes, bool is_long) {
    const size_t stride = 1 + random_below(r, 2);
    dnn_conv_desc d = {.batch = 1 + random_below(r, 2), .path = DNN_CONV_DEPTHWISE};
    d.groups = 1 + random_below(r, is_long ? tile_cols() : 2 * tile_cols() + 20);
    d.in_channels = d.groups;
    d.out_channels = d.groups;
    for (size_t axis = 0; axis < axes; axis++) {
        const bool is_last = axis + 1 == axes;
        const bool is_free = !is_last && stride == 2;
        d.kernel[axis] = 2 + random_below(r, axes == 3 ? 2 : 5);
        d.stride[axis] = is_free ? 1 + random_below(r, 3) : stride;
        d.dilation[axis] = is_free ? 1 + random_below(r, 2) : 1;
        d.pad_begin[axis] = (ptrdiff_t)random_below(r, d.kernel[axis] + 1) - 1;
        d.pad_end[axis] = (ptrdiff_t)random_below(r, d.kernel[axis]);
        d.in_size[axis] =
            d.kernel[axis] * d.dilation[axis] + 1 + random_below(r, is_long && is_last ? 300 : 6);
    }
    return d;
}

Test(conv_narrow, depthwise_bytes_in_stacks_of_lines) {
    rng r = {13};
    for (size_t i = 0; i < full_or_short(600, 40); i++) {
        const bool is_long = i % 8 == 0;
        dnn_conv_desc d = layer_to_stack(&r, i % 3 || is_long ? 2 : 3, is_long);
        d.x_format = i % 5 ? DNN_CHANNELS_LAST : DNN_CHANNELS_FIRST;
        conv_spec spec = conv_with_mix(plain_conv(d), &r, 9 + random_below(&r, 8));
        if (random_below(&r, 2))
            draw_epilogue(&spec, &r);
        spec.guard = random_below(&r, 2) ? GUARD_START : GUARD_END;
        conv_problem p;
        conv_open(&p, &spec);
        EXPECT(element_bytes(spec.x_type) == 1);
        solve_on_a_random_context(&p, &r);
        conv_close(&p);
    }
}

/* The sweeps prove little unless their geometries have these traits, on the last axis at least. */
Test(harness, random_geometries_have_every_trait) {
    enum { TRAITS = 17 };
    size_t seen[TRAITS] = {0};
    const size_t draws = full_or_short(1000, 400);
    rng r = {1};
    for (size_t i = 0; i < draws; i++) {
        const dnn_conv_desc drawn = random_geometry(&r, DNN_CONV_GENERAL, 60000);
        const conv_geometry g = geometry_of(&drawn);
        const dnn_conv_desc *d = &g.desc;
        const size_t last = g.axes - 1;
        const size_t span = (d->kernel[last] - 1) * d->dilation[last] + 1;
        const bool has[TRAITS] = {
            g.axes == 1,
            g.axes == 2,
            g.axes == 3,
            d->transposed && d->stride[last] > 1 && d->dilation[last] > 1,
            !d->transposed && d->stride[last] > 1 && d->dilation[last] > 1,
            d->pad_begin[last]<0, d->pad_end[last] >= (ptrdiff_t)span, d->output_padding[last]> 0,
            d->groups > 1 && g.group_inputs == 1 && g.group_outputs == 1,
            d->groups > 1 && g.group_inputs == 1 && g.group_outputs > 1,
            d->groups > 1 && g.group_inputs > 1,
            d->x_format != d->y_format,
            d->ldx > d->in_channels && d->x_format == DNN_CHANNELS_FIRST,
            d->ldy > d->out_channels && d->batch > 1,
            g.taps > 64,
            g.group_outputs > 32,
            g.out_pixels > 100};
        for (size_t trait = 0; trait < TRAITS; trait++)
            seen[trait] += has[trait];
    }
    for (size_t trait = 0; trait < TRAITS; trait++)
        cr_assert(seen[trait] >= draws / 100, "trait %u was drawn %u times", (unsigned)trait,
                  (unsigned)seen[trait]);
}

Test(harness, conv_reference_notices_any_spoiled_element_or_other_channel) {
    const dnn_conv_path paths[] = {DNN_CONV_GENERAL, DNN_CONV_WINOGRAD_4};
    dnn_ctx ctx = plain_ctx();
    for (size_t i = 0; i < COUNT(paths); i++) {
        conv_spec spec = plain_conv(small_layer(paths[i]));
        spec.desc.out_channels = 2;
        spec.desc.ldy = 3;
        spec.count_visits = true;
        conv_problem p;
        conv_open(&p, &spec);
        EXPECT(conv_is_untouched(&p) && conv_fault(&p));
        conv_solve(&p, &ctx);
        float *y = p.y;
        for (size_t at = 0; at < p.memory.y.bytes / sizeof(float); at++) {
            float right = y[at];
            y[at] = at % 2 ? NAN : right + 1e-3f;
            EXPECT(conv_fault(&p));
            y[at] = right;
        }
        *(unsigned char *)p.memory.visits.data = 2;
        EXPECT(conv_fault(&p));
        conv_close(&p);
    }
}
