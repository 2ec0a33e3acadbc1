#include "support/blobs.h"
#include "support/expect.h"

void require_little_endian(void) {
    if (!same_bytes(&(uint32_t){0x504E4E44}, "DNNP", 4))
        cr_skip_test("the blobs are little-endian");
}

bool same_blob(const guarded *x, const guarded *y) {
    return x->bytes == y->bytes && same_bytes(x->data, y->data, x->bytes);
}

bool same_layout(dnn_layout x, dnn_layout y) {
    return x.panel == y.panel && x.k_group == y.k_group;
}

guarded repacked(const guarded *source, const dnn_layout *layout) {
    size_t size = 0;
    EXPECT_OK(dnn_repack_size(source->data, source->bytes, layout, &size));
    guarded blob = guarded_new(size, GUARD_END);
    EXPECT_OK(dnn_repack(source->data, source->bytes, layout, blob.data, size));
    return blob;
}

dnn_status refusal_to_load(const void *blob, size_t size, size_t target_size) {
    guarded info = guarded_new(sizeof(dnn_packed_info), GUARD_END);
    guarded target = guarded_new(target_size, GUARD_END);
    dnn_status status = dnn_packed_check(blob, size, info.data);
    EXPECT(dnn_repack(blob, size, NULL, target.data, target.bytes) == status);
    EXPECT(guarded_is_unwritten(&info) && guarded_is_unwritten(&target));
    guarded_free(&info);
    guarded_free(&target);
    return status;
}

uint32_t checksum_of(const uint32_t *words, size_t count) {
    uint32_t checksum = 0;
    for (uint32_t i = 0; i < count; i++)
        checksum += (words[i] ^ words[i] >> 15) * (0x9E3779B1u + i * 0x3C6EF362u);
    return checksum;
}
