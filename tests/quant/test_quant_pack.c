/* Packing group-quantised weights from each source, their blobs, and lookup in them. */
#include "support/contexts.h"
#include "support/elements.h"
#include "support/expect.h"
#include "support/quant_problem.h"
#include "support/typed_calls.h"

static void expect_weights(const quant_problem *p, const guarded *packed) {
    const dnn_qgemm_desc *d = &p->spec.desc;
    guarded rows = quant_all_rows(packed);
    for (size_t i = 0; i < d->n * d->k; i++)
        if (((const float *)rows.data)[i] != quant_weight(p, i / d->k, i % d->k))
            cr_assert(false, "seed %u: weight %u differs", (unsigned)p->spec.seed, (unsigned)i);
    guarded_free(&rows);
}

static void open_weights(quant_problem *p, unsigned format, size_t n, size_t k) {
    quant_spec spec = plain_quant_spec(format, 1, n, k);
    quant_open(p, &spec);
}

Test(quant_pack, codes_come_back_exactly) {
    for (unsigned format = 0; format < QUANT_FORMATS; format++) {
        for (size_t k = 1; k < 400; k += full_or_short(7, 131)) {
            quant_problem p;
            open_weights(&p, format, k == 1 ? quant_panel() + 1 : 5, k);
            expect_weights(&p, &p.packed);
            quant_close(&p);
        }
    }
}

/* The default format, and the order of nibbles in the source and in the blob. */
Test(quant_pack, blob_is_as_documented) {
    const dnn_qgemm_desc d = {.n = 1, .k = 41};
    const dnn_layout alone = {1, 1};
    const uint8_t codes[21] = {0x10, 0x32, 0x54, 0x76, [16] = 0xBA, [20] = 0xFC};
    const dnn_f16 scales[] = {0x3C00, 0xC000};
    const uint8_t words[8][4] = {{0x40, 0x51, 0x62, 0x73},
                                 [4] = {0x0A, 0x0B, 0, 0},
                                 {0x8C, 0x88, 0x88, 0x88},
                                 {0x88, 0x88, 0x88, 0x88},
                                 {0x88, 0x88, 0x88, 0x88}};
    guarded packed = quant_blob_buffer(&d, &alone);
    EXPECT_OK(
        dnn_qgemm_pack_codes(NULL, &d, &alone, codes, scales, NULL, packed.data, packed.bytes));
    const uint32_t *data = (const uint32_t *)packed.data + 16;
    EXPECT(packed.bytes == 128 && data[0] == 0xC0003C00U && data[9] == 0 && data[15] == 0);
    EXPECT(same_bytes(data + 1, words, sizeof words));
    guarded_free(&packed);
}

static void expect_gguf(dnn_type type, const uint8_t *blocks, size_t bytes, const float *expected) {
    /* The two blocks as two rows, as one, and as one whose last block is partly unused. */
    static const size_t shapes[][2] = {{2, 32}, {1, 64}, {1, 51}};
    guarded source = guarded_copy(blocks, bytes, GUARD_END);
    for (size_t i = 0; i < COUNT(shapes); i++) {
        const dnn_qgemm_desc d = {.n = shapes[i][0], .k = shapes[i][1], .b_type = type};
        guarded packed = quant_blob_buffer(&d, NULL);
        EXPECT_OK(dnn_qgemm_pack_gguf(NULL, &d, NULL, source.data, packed.data, packed.bytes));
        guarded rows = quant_all_rows(&packed);
        for (size_t at = 0; at < d.n * d.k; at++)
            EXPECT(((const float *)rows.data)[at] == expected[at]);
        guarded_free(&rows);
        guarded_free(&packed);
    }
    guarded_free(&source);
}

Test(quant_pack, gguf_q4_0) {
    /* clang-format off */
    static const uint8_t blocks[] = {
        0x00, 0x3C, /* 1 */
        0xF0, 0xE1, 0xD2, 0xC3, 0xB4, 0xA5, 0x96, 0x87, 0x78, 0x69, 0x5A, 0x4B, 0x3C, 0x2D, 0x1E, 0x0F,
        0x00, 0xB8, /* -0.5 */
        0x80, 0x88, 0x0F, 0x88, 0x88, 0x88, 0x88, 0x88, 0x88, 0x88, 0x88, 0x88, 0x88, 0x88, 0x88, 0xA9};
    static const float expected[64] = {
        -8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7,
        7, 6, 5, 4, 3, 2, 1, 0, -1, -2, -3, -4, -5, -6, -7, -8,
        4, 0, -3.5F, [47] = -0.5F, [50] = 4, [63] = -1};
    /* clang-format on */
    expect_gguf(DNN_U4, blocks, sizeof blocks, expected);
}

Test(quant_pack, gguf_q8_0) {
    /* Scales of 2, and of 3 / 2^24, which is subnormal. */
    static const uint8_t blocks[68] = {
        0x00, 0x40, 0x01, 0xFF, 0x7F, 0x80, [33] = 0x05, 0x03, 0x00, 0x40, [67] = 0xC0};
    static const float expected[64] = {
        2, -2, 254, -256, [31] = 10, 3.0F / 262144, [63] = -3.0F / 262144};
    expect_gguf(DNN_U8, blocks, sizeof blocks, expected);
}

/* ---- The quantiser --------------------------------------------------------------------------- */

static guarded quantised(const dnn_qgemm_desc *d, const float *b) {
    guarded packed = quant_blob_buffer(d, NULL);
    EXPECT_OK(dnn_qgemm_pack_f32(NULL, d, NULL, b, packed.data, packed.bytes));
    guarded rows = quant_all_rows(&packed);
    guarded_free(&packed);
    return rows;
}

static void expect_within_half_a_step(const dnn_qgemm_desc *d, const float *weights,
                                      const float *rounded, size_t count) {
    double up = 0;
    double down = 0;
    double last = d->b_type == DNN_U8 ? 255 : 15;
    for (size_t i = 0; i < count; i++) {
        up = fmax(up, weights[i]);
        down = fmax(down, -weights[i]);
    }
    double unit = d->zero_points
                      ? (up + down) / last
                      : fmax(fmax(up, down) / (last + 1), fmin(up, down) / (last - 1)) * 2;
    for (size_t i = 0; i < count; i++) {
        EXPECT(is_close(rounded[i], weights[i], 0.501 * unit + ldexp(1, -25)));
        EXPECT(weights[i] != 0 || rounded[i] == 0);
    }
}

/* Rows of mixed signs, of each sign alone, of zeros, and at both ends of a scale's range. */
Test(quant_pack, quantiser_is_within_half_a_step) {
    static const float sizes[] = {1, 0.02F, 3, 0, 458528, 1e-5F, 1e-9F};
    static const float offsets[] = {0, 0.02F, -4, 0, 0, 0, 0};
    rng r = {7};
    for (unsigned i = 0; i < full_or_short(8, 1) * QUANT_FORMATS; i++) {
        dnn_qgemm_desc d = quant_desc(i % QUANT_FORMATS, 0, COUNT(sizes), 130 + 3 * i);
        d.ldb = d.k + i % 3;
        guarded source = guarded_new(((d.n - 1) * d.ldb + d.k) * sizeof(float), GUARD_END);
        float *b = source.data;
        for (size_t j = 0; j < d.n; j++)
            for (size_t at = 0; at < d.k; at++)
                b[j * d.ldb + at] = at % 50 == 7 ? 0 : offsets[j] + sizes[j] * random_float(&r);
        guarded rows = quantised(&d, b);
        for (size_t j = 0; j < d.n; j++)
            for (size_t at = 0; at < d.k; at += d.group)
                expect_within_half_a_step(&d, b + j * d.ldb + at,
                                          (const float *)rows.data + j * d.k + at,
                                          d.k - at < d.group ? d.k - at : d.group);
        guarded_free(&rows);
        guarded_free(&source);
    }
}

Test(quant_pack, quantiser_uses_all_sixteen_codes) {
    float b[2][16];
    for (size_t i = 0; i < 16; i++) {
        b[0][i] = (float)i / 4 - 2;
        b[1][i] = -b[0][i];
    }
    const dnn_qgemm_desc d = {.n = 2, .k = 16};
    guarded rows = quantised(&d, b[0]);
    for (size_t i = 0; i < 32; i++)
        EXPECT(((const float *)rows.data)[i] == b[i / 16][i % 16]);
    guarded_free(&rows);
}

/* ---- Blobs and lookup ------------------------------------------------------------------------ */

static void expect_repacks_to(const guarded *from, const dnn_layout *layout, const guarded *to) {
    size_t size = 0;
    EXPECT_OK(dnn_repack_size(from->data, from->bytes, layout, &size));
    guarded repacked = guarded_new(size, GUARD_END);
    EXPECT_OK(dnn_repack(from->data, from->bytes, layout, repacked.data, size));
    EXPECT(size == to->bytes && same_bytes(repacked.data, to->data, size));
    guarded_free(&repacked);
}

Test(quant_pack, other_layouts_repack_to_the_same_blob) {
    for (unsigned format = 0; format < QUANT_FORMATS; format++) {
        const dnn_layout layout =
            format % 3 ? (dnn_layout){2 * format + 1, 1} : dnn_layout_portable(DNN_U4);
        quant_problem p;
        dnn_packed_info info;
        open_weights(&p, format, 11, 135);
        guarded foreign = quant_pack(&p, NULL, &layout);
        EXPECT_OK(dnn_packed_check(foreign.data, foreign.bytes, &info));
        EXPECT(info.type == p.spec.desc.b_type && info.group == p.spec.desc.group);
        EXPECT(info.n == 11 && info.k == 135 && info.layout.panel == layout.panel);
        expect_weights(&p, &foreign);
        expect_repacks_to(&foreign, NULL, &p.packed);
        expect_repacks_to(&p.packed, &layout, &foreign);
        guarded_free(&foreign);
        quant_close(&p);
    }
}

Test(quant_pack, threads_write_the_same_blob) {
    quant_problem p;
    dnn_ctx ctx = {0};
    backwards_pool pool;
    use_backwards_pool(&ctx, &pool, 3);
    open_weights(&p, 3, 3 * quant_panel() - 1, 18000 / quant_panel());
    guarded packed = quant_pack(&p, &ctx, NULL);
    EXPECT(pool.most_tasks > 1 && same_bytes(packed.data, p.packed.data, packed.bytes));
    guarded_free(&packed);
    quant_close(&p);
}

Test(quant_pack, lookup_takes_any_order_a_stride_and_threads) {
    enum { K = 257, LD = K + 2 };
    int32_t indices[130];
    quant_problem p;
    dnn_ctx ctx = {0};
    backwards_pool pool;
    rng r = {5};
    use_backwards_pool(&ctx, &pool, 2);
    open_weights(&p, 2, 9, K);
    for (size_t i = 0; i < COUNT(indices); i++)
        indices[i] = (int32_t)random_below(&r, 9);
    guarded table = quant_all_rows(&p.packed);
    guarded rows = guarded_new((COUNT(indices) * LD - 2) * sizeof(float), GUARD_END);
    guarded expected = guarded_new(rows.bytes, GUARD_END);
    for (size_t i = 0; i < COUNT(indices); i++)
        memcpy((float *)expected.data + i * LD, (const float *)table.data + (size_t)indices[i] * K,
               K * sizeof(float));
    EXPECT_OK(dnn_packed_lookup(&ctx, p.packed.data, p.packed.bytes, indices, COUNT(indices),
                                rows.data, LD));
    EXPECT(pool.most_tasks == 2 && same_bytes(rows.data, expected.data, rows.bytes));
    EXPECT_OK(dnn_packed_lookup(&ctx, p.packed.data, p.packed.bytes, NULL, 0, NULL, 0));
    guarded_free(&table);
    guarded_free(&rows);
    guarded_free(&expected);
    quant_close(&p);
}

Test(quant_pack, lookup_reads_ungrouped_weights_too) {
    const dnn_type types[] = {DNN_F32, DNN_BF16, DNN_F16};
    const dnn_ctx ctx = plain_ctx();
    rng r = {6};
    for (size_t round = 0; round < full_or_short(120, 12); round++) {
        const dnn_type type = types[round % 3];
        const size_t n = 1 + random_below(&r, 70);
        const size_t k = 1 + random_below(&r, 300);
        const dnn_gemm_desc desc = {.trans_b = DNN_TRANS, .n = n, .k = k};
        const dnn_layout odd = {1 + random_bits(&r) % 9, 1 + random_bits(&r) % 5};
        const dnn_layout *layout = round % 2 ? &odd : NULL;
        const int32_t indices[] = {(int32_t)n - 1, 0, (int32_t)random_below(&r, n)};
        size_t size;
        EXPECT_OK(typed_pack_size(type, &desc, layout, &size));
        guarded w = guarded_new(n * k * element_bytes(type), GUARD_END);
        guarded blob = guarded_new(size, GUARD_END);
        guarded rows = guarded_new(3 * k * sizeof(float), GUARD_END);
        for (size_t i = 0; i < n * k; i++)
            element_set(type, w.data, i, random_float(&r));
        EXPECT_OK(typed_pack(type, &ctx, &desc, layout, w.data, blob.data, size));
        EXPECT_OK(dnn_packed_lookup(&ctx, blob.data, size, indices, 3, rows.data, 0));
        for (size_t i = 0; i < 3 * k; i++)
            EXPECT(((const float *)rows.data)[i] ==
                   element_get(type, w.data, (size_t)indices[i / k] * k + i % k));
        guarded_free(&w);
        guarded_free(&blob);
        guarded_free(&rows);
    }
}
