#include "support/guarded.h"
#include "support/expect.h"
#include "support/system.h"

enum { POISON = 0xFF, MARGIN = 64 };

/* Without page protection, the side that would have had it needs poison as well. */
static size_t margin_at_guard(void) { return page_bytes() > MARGIN ? 0 : MARGIN; }

static size_t margin_before(const guarded *buffer) {
    size_t room = (size_t)((unsigned char *)buffer->data - buffer->pages);
    return room < MARGIN ? room : MARGIN;
}

static size_t margin_after(const guarded *buffer) {
    size_t start = (size_t)((unsigned char *)buffer->data - buffer->pages);
    size_t room = buffer->mapped_bytes - start - buffer->bytes;
    return room < MARGIN ? room : MARGIN;
}

static bool is_poison(const unsigned char *bytes, size_t count) {
    return count == 0 || (bytes[0] == POISON && same_bytes(bytes, bytes + 1, count - 1));
}

guarded guarded_new(size_t bytes, guard_side side) {
    size_t page = page_bytes(), gap = margin_at_guard();
    size_t mapped = (gap + bytes + MARGIN + page - 1) / page * page;
    unsigned char *pages = map_pages(mapped);
    unsigned char *data = pages + (side == GUARD_START ? gap : mapped - gap - bytes);
    guarded buffer = {data, bytes, pages, mapped};
    size_t before = margin_before(&buffer);
    memset(data - before, POISON, before + bytes + margin_after(&buffer));
    return buffer;
}

guarded guarded_copy(const void *source, size_t bytes, guard_side side) {
    guarded copy = guarded_new(bytes, side);
    memcpy(copy.data, source, bytes);
    return copy;
}

void guarded_make_read_only(const guarded *buffer) {
    make_pages_read_only(buffer->pages, buffer->mapped_bytes);
}

bool guarded_is_unwritten(const guarded *buffer) { return is_poison(buffer->data, buffer->bytes); }

bool guarded_margins_intact(const guarded *buffer) {
    const unsigned char *data = buffer->data;
    return is_poison(data - margin_before(buffer), margin_before(buffer)) &&
           is_poison(data + buffer->bytes, margin_after(buffer));
}

void guarded_free(guarded *buffer) {
    if (!buffer->pages)
        return;
    EXPECT(guarded_margins_intact(buffer));
    unmap_pages(buffer->pages, buffer->mapped_bytes);
    *buffer = (guarded){0};
}
