#include "cuda/pin.h"

#include "proto/error.h"

static size_t rest_of_piece(const char *address) {
    return PIN_PIECE - (uintptr_t)address % PIN_PIECE;
}

static size_t piece_at(const struct memory *memory, size_t at) {
    return MIN(rest_of_piece(memory->base + at), memory->size - at);
}

int pin_up_to(struct memory *memory, size_t end) {
    while (memory->flags & MEMORY_IN_PIECES && memory->pinned < end) {
        size_t at = memory->pinned;
        size_t size = piece_at(memory, at);
        void *on_device;

        TRY(device_pin(memory->device, memory->base + at, size, false, &on_device));
        memory->pinned += size;
        if (!at) {
            memory->first_piece = on_device;
        } else if (on_device != memory->first_piece + at) {
            /* This GPU gives each piece an address of its own, and kernels need one range. */
            unpin(memory);
            memory->flags &= ~(unsigned)MEMORY_IN_PIECES;
        }
    }
    return 0;
}

int pin_rest(struct memory *memory) {
    int r = pin_up_to(memory, memory->size);
    void *on_device = memory->first_piece;

    if (r < 0)
        unpin(memory);
    TRY(r);
    if (!(memory->flags & MEMORY_IN_PIECES))
        TRY(device_pin(memory->device, memory->base, memory_span(memory),
                       memory->flags & MEMORY_READ_ONLY, &on_device));
    memory->on_device = on_device;
    return 0;
}

void unpin(struct memory *memory) {
    if (memory->on_device && !memory->pinned)
        device_unpin(memory->device, memory->base);
    for (size_t at = 0; at < memory->pinned; at += piece_at(memory, at))
        device_unpin(memory->device, memory->base + at);
    memory->on_device = NULL;
    memory->pinned = 0;
}

static int copy_row(struct device *device, struct stream *stream, char *to, const char *from,
                    size_t size, bool from_host) {
    for (size_t at = 0, part; at < size; at += part) {
        part = MIN(size - at, rest_of_piece((from_host ? from : to) + at));
        TRY((from_host ? stream_upload : stream_copy)(device, stream, to + at, from + at, part));
    }
    return 0;
}

int stream_copy_in_pieces(struct device *device, struct stream *stream, const struct copy *copy,
                          bool from_host) {
    if (copy_is_contiguous(copy))
        return copy_row(device, stream, copy->to, copy->from, copy->rows * copy->width, from_host);

    struct copy part = *copy;
    for (size_t row = 0; row < copy->rows; row += part.rows) {
        part.to = (char *)copy->to + row * copy->to_pitch;
        part.from = (const char *)copy->from + row * copy->from_pitch;
        size_t room = rest_of_piece(from_host ? part.from : part.to);
        part.rows = MIN(room / (from_host ? copy->from_pitch : copy->to_pitch), copy->rows - row);
        if (part.rows > 1) {
            TRY(stream_copy_rows(device, stream, &part));
        } else {
            TRY(copy_row(device, stream, part.to, part.from, part.width, from_host));
            part.rows = 1;
        }
    }
    return 0;
}
