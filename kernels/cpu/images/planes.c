// A tile's inputs are staged with their padding, and with a block of their own for each remainder
// of the strides. Each tap then reads one stretch of the stage, for all of the tile's outputs.
#include "kernels/cpu/images/planes.h"

#include "kernels/cpu/images/patches.h"
#include "kernels/cpu/ops/matrix.h"

#define STAGE 4096 // floats
#define MAX_TAPS 64

typedef struct {
    td_window window;
    int64_t inputs;
    int64_t outputs;
    int64_t halo; // the places that a block has beyond those of its outputs
    int64_t tile; // outputs
} side;

typedef struct {
    const td_cpu_lane *lane;
    const td_tensor *out;
    const td_tensor *x;
    const td_convolution *convolution; // or else
    const td_pooling *pooling;
    side down;
    side across;
    int64_t pitch; // of a block's rows, and of the results'
    int64_t block;
    int taps;
    int64_t offsets[MAX_TAPS];
} sliding;

typedef struct {
    int64_t plane; // of the output
    td_range rows;
    td_range columns;
} tile;

static bool takes_maxima(const sliding *job)
{
    return job->pooling && job->pooling->kind == TD_POOL_MAX;
}

// ---- A tile ----

// The input that a block begins with, and the places of the block that are on the image.
static td_range places_inside(const side *axis, td_range outputs, int64_t remainder, int64_t *input)
{
    const td_window *window = &axis->window;
    const int64_t first = outputs.from * window->stride - window->padding + remainder;
    const td_range inside =
        td_range_inside(first, window->stride, td_range_length(outputs) + axis->halo, axis->inputs);

    *input = first + inside.from * window->stride;
    return inside;
}

static void stage_block(const sliding *job, const tile *part, float *block, int64_t row_remainder,
                        int64_t column_remainder)
{
    const int64_t copies = job->out->shape.dims[1] / job->x->shape.dims[1];
    const int64_t stride = job->across.window.stride;
    const int64_t step = job->down.window.stride * job->across.inputs;
    const size_t size = td_dtype_size(job->x->dtype);
    int64_t y;
    int64_t x;
    const td_range rows = places_inside(&job->down, part->rows, row_remainder, &y);
    const td_range columns = places_inside(&job->across, part->columns, column_remainder, &x);
    const int64_t count = td_range_length(columns);
    int64_t first = (part->plane / copies * job->down.inputs + y) * job->across.inputs + x;
    double stored[STAGE];

    for (int64_t row = rows.from; row < rows.to && count > 0; row++, first += step) {
        const char *in = (const char *)job->x->data + first * size;
        float *out = block + row * job->pitch + columns.from;

        if (job->x->dtype == TD_F32) {
            td_copy_strided(out, 1, in, stride, count, size);
        } else {
            td_copy_strided(stored, 1, in, stride, count, size);
            td_convert_run(job->lane, out, TD_F32, stored, job->x->dtype, count);
        }
    }
}

typedef struct {
    const sliding *job;
    float *results;
    const float *stage;
    const float *weights;
    int64_t count;
} tap_run;

// A NaN wins every comparison.
TD_INLINE void add_taps(const tap_run run, bool keeps_maximum, int first, int taps)
{
    const float *inputs[3];
    float weights[3];

    for (int tap = 0; tap < taps; tap++) {
        inputs[tap] = run.stage + run.job->offsets[first + tap];
        weights[tap] = run.weights[first + tap];
    }
    TD_SIMD
    for (int64_t i = 0; i < run.count; i++) {
        float result = run.results[i];

#pragma GCC unroll 3
        for (int tap = 0; tap < taps; tap++) {
            const float x = inputs[tap][i];

            result = !keeps_maximum              ? result + x * weights[tap]
                     : ((x > result) | (x != x)) ? x
                                                 : result;
        }
        run.results[i] = result;
    }
}

TD_INLINE void add_all_taps(const tap_run run, bool keeps_maximum)
{
    int tap = 0;

    for (; tap + 3 <= run.job->taps; tap += 3) {
        add_taps(run, keeps_maximum, tap, 3);
    }
    for (; tap < run.job->taps; tap++) {
        add_taps(run, keeps_maximum, tap, 1);
    }
}

TD_INLINE void fill(float *out, float value, int64_t count)
{
    TD_SIMD
    for (int64_t i = 0; i < count; i++) {
        out[i] = value;
    }
}

// The weights of a mean only keep its sum from overflowing.
TD_INLINE void divide(const sliding *job, const tile *part, float *results)
{
    const td_pooling_kind kind = job->pooling->kind;
    const int64_t width = td_range_length(part->columns);
    float counted[STAGE];

    for (int64_t i = 0; i < width; i++) {
        counted[i] = (float)td_cover_of(&job->across.window, kind, job->across.inputs,
                                        part->columns.from + i)
                         .counted;
    }
    for (int64_t y = part->rows.from; y < part->rows.to; y++, results += job->pitch) {
        const float rows = (float)td_cover_of(&job->down.window, kind, job->down.inputs, y).counted;

        TD_SIMD
        for (int64_t i = 0; i < width; i++) {
            results[i] /= rows / MAX_TAPS * counted[i];
        }
    }
}

static void write_tile(const sliding *job, const tile *part, const float *results)
{
    const int64_t first = (part->plane * job->down.outputs + part->rows.from) * job->across.outputs;

    for (int64_t row = 0; row < td_range_length(part->rows); row++) {
        td_write_run(job->lane, job->out, first + row * job->across.outputs + part->columns.from,
                     results + row * job->pitch, td_range_length(part->columns));
    }
}

typedef struct {
    const sliding *job;
    tile part;
} tile_work;

TD_INLINE void loops(const tile_work work)
{
    const sliding *job = work.job;
    const td_convolution *convolution = job->convolution;
    const int64_t channel = work.part.plane % job->out->shape.dims[1];
    const int64_t across = job->across.window.stride;
    const int64_t blocks = job->down.window.stride * across;
    const int64_t count = td_strip_stride((td_range_length(work.part.rows) - 1) * job->pitch +
                                          td_range_length(work.part.columns));
    float start = takes_maxima(job) ? -INFINITY : 0;
    _Alignas(64) float stage[STAGE + 16];
    _Alignas(64) float results[STAGE];
    float weights[MAX_TAPS];

    fill(stage, start, blocks * job->block + 16);
    for (int64_t block = 0; block < blocks; block++) {
        stage_block(job, &work.part, stage + block * job->block, block / across, block % across);
    }
    if (convolution) {
        td_read_run(job->lane, weights, &convolution->weight, channel * job->taps, job->taps);
    } else {
        fill(weights, 1.0f / MAX_TAPS, MAX_TAPS);
    }
    if (convolution && td_is_present(&convolution->bias)) {
        td_read_run(job->lane, &start, &convolution->bias, channel, 1);
    }
    fill(results, start, count);

    const tap_run run = {job, results, stage, weights, count};
    if (takes_maxima(job)) {
        add_all_taps(run, true);
    } else {
        add_all_taps(run, false);
    }
    if (convolution && convolution->activates) {
        td_activate_sums(job->lane, results, TD_F32, convolution->activation, count);
    } else if (!convolution && !takes_maxima(job)) {
        divide(job, &work.part, results);
    }
    write_tile(job, &work.part, results);
}

TD_VECTORIZE(slide_over_tile, loops, tile_work)

// ---- Cutting the work ----

static int64_t tiles_along(const side *axis)
{
    return TD_DIVIDE_UP(axis->outputs, axis->tile);
}

static void slide_over_tiles(const void *context, int64_t from, int64_t to, int member)
{
    const sliding *job = context;
    const int64_t across = tiles_along(&job->across);
    const int64_t down = tiles_along(&job->down);

    (void)member;
    for (int64_t index = from; index < to; index++) {
        const tile part = {index / across / down,
                           td_tile_range(index / across % down, job->down.tile, job->down.outputs),
                           td_tile_range(index % across, job->across.tile, job->across.outputs)};

        slide_over_tile(job->lane, (tile_work){job, part});
    }
}

// Returns false if not even its window fits the stage.
static bool measure_side(side *axis, const sliding *job, const td_window *windows, int number)
{
    const td_window window = windows[number];

    if (window.taps > MAX_TAPS || window.stride > STAGE || window.dilation > STAGE) {
        return false;
    }
    *axis = (side){window, td_image_size(job->x, number), td_image_size(job->out, number),
                   (window.taps - 1) * window.dilation / window.stride, 0};
    return true;
}

static bool slide(sliding job, const td_window *windows)
{
    side *down = &job.down;
    side *across = &job.across;

    if (td_spatial_rank(job.out) > 2 || job.out->dtype == TD_F64 ||
        !measure_side(down, &job, windows, 1) || !measure_side(across, &job, windows, 2)) {
        return false;
    }

    const int64_t room = STAGE / (down->window.stride * across->window.stride);
    const int64_t widest = room / (down->halo + TD_MIN(down->outputs, 8)) - across->halo;

    job.taps = (int)(down->window.taps * across->window.taps);
    if (job.pooling && across->window.stride > 2 && across->outputs < 16) {
        return false; // staging its many short rows would take longer than pooling them in place
    }
    if (job.taps > MAX_TAPS || widest < TD_MIN(across->outputs, 16)) {
        return false;
    }
    across->tile = TD_DIVIDE_UP(across->outputs, TD_DIVIDE_UP(across->outputs, widest));
    job.pitch = across->tile + across->halo;
    down->tile = TD_MIN(down->outputs, room / job.pitch - down->halo);
    job.block = (down->tile + down->halo) * job.pitch;
    for (int tap = 0; tap < job.taps; tap++) {
        const int64_t y = tap / across->window.taps * down->window.dilation;
        const int64_t x = tap % across->window.taps * across->window.dilation;
        const int64_t block =
            y % down->window.stride * across->window.stride + x % across->window.stride;

        job.offsets[tap] =
            block * job.block + y / down->window.stride * job.pitch + x / across->window.stride;
    }
    td_parallel_for(
        job.lane, td_count_between(&job.out->shape, 0, 2) * tiles_along(down) * tiles_along(across),
        td_grain_for(job.block * job.taps / 4), slide_over_tiles, &job);
    return true;
}

bool td_convolve_planes(const td_cpu_lane *lane, const td_convolution *convolution)
{
    const sliding job = {lane, &convolution->out, &convolution->x, .convolution = convolution};

    return !convolution->transposed && convolution->groups > 1 &&
           convolution->groups == convolution->x.shape.dims[1] && slide(job, convolution->windows);
}

bool td_pool_planes(const td_cpu_lane *lane, const td_pooling *pooling)
{
    return slide((sliding){lane, &pooling->out, &pooling->x, .pooling = pooling}, pooling->windows);
}
