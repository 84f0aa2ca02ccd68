// Gathers a tile of a convolution's patches.
#include "kernels/cpu/images/patches.h"

// What one tap reads in a plane, for positions that follow each other along the last axis.
typedef struct {
    int64_t offset;  // of the first element that is on the image
    td_range inside; // the positions that have one
} reach;

static reach reach_of(const td_patches *tile, const int64_t *position, int64_t count, int64_t tap)
{
    int64_t input[TD_IMAGE_AXES];

    for (int axis = TD_IMAGE_AXES - 1; axis >= 0; axis--) {
        const td_window *window = &tile->sweeps[axis].window;

        input[axis] = position[axis] * window->stride - window->padding +
                      tap % window->taps * window->dilation;
        tap /= window->taps;
    }

    const int64_t height = td_image_size(tile->x, 1);
    const int64_t width = td_image_size(tile->x, 2);
    if (input[0] < 0 || input[0] >= td_image_size(tile->x, 0) || input[1] < 0 ||
        input[1] >= height) {
        return (reach){0};
    }

    const int64_t stride = tile->sweeps[2].window.stride;
    const td_range inside = td_range_inside(input[2], stride, count, width);
    return (reach){(input[0] * height + input[1]) * width + input[2] + inside.from * stride,
                   inside};
}

// Fills `count` columns of every row. Rows of one tap share their reach, so they go together.
static void gather_line(char *out, const td_patches *tile, const int64_t *position, int64_t count)
{
    const td_sweep *sweeps = tile->sweeps;
    const int64_t taps = sweeps[0].window.taps * sweeps[1].window.taps * sweeps[2].window.taps;
    const int64_t plane = td_plane_size(tile->x);
    const int64_t size = (int64_t)td_dtype_size(tile->x->dtype);
    const int64_t row_bytes = td_range_length(tile->columns) * size;
    const td_range rows = tile->rows;

    for (int64_t first = rows.from; first < TD_MIN(rows.from + taps, rows.to); first++) {
        const reach tap = reach_of(tile, position, count, first % taps);
        const int64_t offset = (tile->first_plane + first / taps) * plane + tap.offset;
        const int64_t length = td_range_length(tap.inside);
        const int64_t stride = sweeps[2].window.stride;
        const td_blocks channels = {
            .out = out + (first - rows.from) * row_bytes + tap.inside.from * size,
            .out_step = taps * row_bytes,
            .in = (const char *)tile->x->data + (length > 0 ? offset * size : 0),
            .in_step = plane * size,
            .count = length > 0 ? TD_DIVIDE_UP(rows.to - first, taps) : 0,
            .length = length * size,
        };

        if (stride == 1) {
            td_copy_blocks(&channels);
            continue;
        }
        for (int64_t i = 0; i < channels.count; i++) {
            td_copy_strided((char *)channels.out + i * channels.out_step, 1,
                            (const char *)channels.in + i * channels.in_step, stride, length, size);
        }
    }
}

void td_gather_patches(void *out, const td_patches *tile)
{
    const int64_t height = tile->sweeps[1].positions;
    const int64_t width = tile->sweeps[2].positions;
    const size_t size = td_dtype_size(tile->x->dtype);
    const td_range columns = tile->columns;

    memset(out, 0, td_range_length(tile->rows) * td_range_length(columns) * size);
    for (int64_t column = columns.from; column < columns.to;) {
        const int64_t position[] = {column / width / height, column / width % height,
                                    column % width};
        const int64_t count = TD_MIN(width - position[2], columns.to - column);

        gather_line((char *)out + (column - columns.from) * size, tile, position, count);
        column += count;
    }
}
