// Convolutions, plain and transposed. A member of the team takes a tile of output channels and
// positions through its products, its bias and its activation.
//
// In a transposed one, outputs that are a stride apart meet the same taps. Each such phase is a
// plain convolution with those taps alone, so no product is spent on the gaps between inputs.
#include "kernels/cpu/images/patches.h"
#include "kernels/cpu/images/planes.h"
#include "kernels/cpu/ops/matrix.h"

#define TILE_CHANNELS 128
#define TILE_POSITIONS 112 // an odd multiple of 16, so that the patches are multiplied in place
#define TILE_DEPTH 256

// A phase along one axis: the outputs that its positions write, and the taps that its window has.
// A plain convolution has one phase, with all of both.
typedef struct {
    int64_t first_output;
    int64_t output_step;
    int64_t first_tap;
    int64_t tap_step;
} phase;

typedef struct {
    const td_cpu_lane *lane;
    const td_convolution *convolution;
    td_dtype dtype;   // of the sums
    int64_t channels; // of the output, in a group
    int64_t phases[TD_IMAGE_AXES];
    int64_t channel_tiles;
    int64_t position_tiles; // of the first phase, which is the largest
    int64_t count;
    int64_t work; // the products in a tile, at most

    // A member's scratch begins with its sums.
    char *scratch;
    size_t patches_offset;
    size_t weights_offset;
    size_t strip_offset;
    size_t member_bytes;
} tiling;

typedef struct {
    const tiling *job;
    char *scratch;
    int64_t image;
    int64_t group;
    td_range channels; // within the group
    td_range positions;
    td_sweep sweeps[TD_IMAGE_AXES];
    phase phases[TD_IMAGE_AXES];
    int64_t taps;
} tile;

// ---- Cutting the work ----

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

// Tap t takes input i to output i * stride - padding + t * dilation.
static void choose_phase(tile *part, int axis, int64_t first_output)
{
    const td_window *window = &part->job->convolution->windows[axis];
    const int64_t outputs = td_image_size(&part->job->convolution->out, axis);
    const int64_t divisor = common_divisor(window->stride, window->dilation);
    const int64_t tap_step = window->stride / divisor;
    const int64_t reach = first_output + window->padding;
    int64_t tap = 0;

    while (tap < window->taps && (reach - tap * window->dilation) % window->stride != 0) {
        tap++;
    }
    part->phases[axis] = (phase){first_output, window->stride, tap, tap_step};
    part->sweeps[axis] = (td_sweep){
        .window = {.taps = TD_DIVIDE_UP(window->taps - tap, tap_step),
                   .stride = 1,
                   .padding = (tap * window->dilation - reach) / window->stride,
                   .dilation = -window->dilation / divisor},
        .positions = TD_DIVIDE_UP(outputs - first_output, window->stride),
    };
}

static tile tile_at(const tiling *job, int64_t index, int member)
{
    const td_convolution *convolution = job->convolution;
    tile part = {job, job->scratch + member * job->member_bytes, .taps = 1};
    int64_t positions = 1;

    part.channels = td_tile_range(index % job->channel_tiles, TILE_CHANNELS, job->channels);
    index /= job->channel_tiles;
    for (int axis = TD_IMAGE_AXES - 1; axis >= 0; axis--) {
        if (convolution->transposed) {
            choose_phase(&part, axis, index % job->phases[axis]);
            index /= job->phases[axis];
        } else {
            part.phases[axis] = (phase){.output_step = 1, .tap_step = 1};
            part.sweeps[axis] =
                (td_sweep){convolution->windows[axis], td_image_size(&convolution->out, axis)};
        }
        positions *= part.sweeps[axis].positions;
        part.taps *= part.sweeps[axis].window.taps;
    }
    part.positions = td_tile_range(index % job->position_tiles, TILE_POSITIONS, positions);
    index /= job->position_tiles;
    part.group = index % convolution->groups;
    part.image = index / convolution->groups;
    return part;
}

static tiling tiling_of(const td_cpu_lane *lane, const td_convolution *convolution)
{
    const td_tensor *out = &convolution->out;
    tiling job = {
        .lane = lane,
        .convolution = convolution,
        .dtype = td_compute_dtype(out->dtype),
        .channels = out->shape.dims[1] / convolution->groups,
        .count = out->shape.dims[0] * convolution->groups,
    };
    int64_t positions = 1;

    for (int axis = 0; axis < TD_IMAGE_AXES; axis++) {
        const int64_t step = convolution->transposed ? convolution->windows[axis].stride : 1;

        job.phases[axis] = TD_MIN(step, td_image_size(out, axis));
        job.count *= job.phases[axis];
        positions *= TD_DIVIDE_UP(td_image_size(out, axis), step);
    }
    job.channel_tiles = TD_DIVIDE_UP(job.channels, TILE_CHANNELS);
    job.position_tiles = TD_DIVIDE_UP(positions, TILE_POSITIONS);
    job.count *= job.channel_tiles * job.position_tiles;

    // The operands may be as wide as f64 even where the sums are not.
    const int64_t whole_depth = td_element_count(&convolution->weight) / out->shape.dims[1];
    const int64_t depth = TD_MIN(whole_depth, TILE_DEPTH);
    const int64_t rows = TD_MIN(job.channels, TILE_CHANNELS);
    const int64_t columns = td_strip_stride(TD_MIN(positions, TILE_POSITIONS));
    const size_t size = td_dtype_size(job.dtype);

    job.work = rows * columns * depth;
    job.patches_offset = rows * columns * size;
    job.weights_offset = job.patches_offset + depth * columns * sizeof(double);
    job.strip_offset =
        job.weights_offset + (convolution->transposed ? rows * depth * sizeof(double) : 0);
    job.member_bytes =
        TD_ROUND_UP(job.strip_offset + td_strip_scratch(rows, depth, columns) * size, 64);
    return job;
}

// ---- A tile ----

// Where one of the phase's taps is among all of the kernel's.
static int64_t kernel_offset(const tile *part, int64_t tap)
{
    int64_t offset = 0;
    int64_t unit = 1;

    for (int axis = TD_IMAGE_AXES - 1; axis >= 0; axis--) {
        const int64_t taps = part->sweeps[axis].window.taps;

        offset += (part->phases[axis].first_tap + tap % taps * part->phases[axis].tap_step) * unit;
        unit *= part->job->convolution->windows[axis].taps;
        tap /= taps;
    }
    return offset;
}

// [the tile's channels, depth]. A plain convolution's are in place, and a phase's are gathered.
static td_matrix weights_of(const tile *part, td_range depth)
{
    const tiling *job = part->job;
    const td_tensor *weight = &job->convolution->weight;
    const int64_t taps = td_plane_size(weight);
    const int64_t row = weight->shape.dims[1] * taps;

    if (!job->convolution->transposed) {
        const int64_t channel = part->group * job->channels + part->channels.from;

        return (td_matrix){
            weight->dtype, td_element_at(weight, channel * row + depth.from), row, 1, {0}};
    }

    const int64_t first_input = part->group * (weight->shape.dims[0] / job->convolution->groups);
    const td_matrix gathered = {
        weight->dtype, part->scratch + job->weights_offset, td_range_length(depth), 1, {0}};
    for (int64_t k = depth.from; k < depth.to; k++) {
        const int64_t first = (first_input + k / part->taps) * row + part->channels.from * taps +
                              kernel_offset(part, k % part->taps);

        td_copy_strided(td_matrix_at(gathered, k - depth.from).data, gathered.row_stride,
                        td_element_at(weight, first), taps, td_range_length(part->channels),
                        td_dtype_size(weight->dtype));
    }
    return gathered;
}

// Adds what an input gives to the sums. Its weights follow `skipped` others, and the result is
// where they end.
static int64_t add_input(const tile *part, const td_tensor *x, int64_t skipped)
{
    const tiling *job = part->job;
    const int64_t channels = x->shape.dims[1] / job->convolution->groups;
    const int64_t depth = channels * part->taps;
    const int64_t columns = td_range_length(part->positions);
    char *gathered = part->scratch + job->patches_offset;

    for (int64_t index = 0; index * TILE_DEPTH < depth && td_keep_going(); index++) {
        const td_patches patches = {
            .sweeps = part->sweeps,
            .x = x,
            .first_plane = part->image * x->shape.dims[1] + part->group * channels,
            .rows = td_tile_range(index, TILE_DEPTH, depth),
            .columns = part->positions,
        };
        const td_strip strip = {
            .sums = part->scratch,
            .dtype = job->dtype,
            .a = weights_of(part,
                            (td_range){skipped + patches.rows.from, skipped + patches.rows.to}),
            .b = {x->dtype, gathered, columns, 1, {0}},
            .rows = td_range_length(part->channels),
            .depth = td_range_length(patches.rows),
            .columns = columns,
        };

        td_gather_patches(gathered, &patches);
        td_accumulate_strip(job->lane, &strip, part->scratch + job->strip_offset);
    }
    return skipped + depth;
}

static void add_bias(void *sums, td_dtype dtype, double bias, int64_t count)
{
    if (dtype == TD_F32) {
        TD_SIMD
        for (int64_t i = 0; i < count; i++) {
            ((float *)sums)[i] += (float)bias;
        }
    } else {
        TD_SIMD
        for (int64_t i = 0; i < count; i++) {
            ((double *)sums)[i] += bias;
        }
    }
}

// Puts a channel's values where its positions are in a plane of the output.
static void scatter(const tile *part, char *plane, const char *values)
{
    const td_tensor *out = &part->job->convolution->out;
    const size_t size = td_dtype_size(out->dtype);
    const int64_t height = part->sweeps[1].positions;
    const int64_t width = part->sweeps[2].positions;

    for (int64_t at = part->positions.from; at < part->positions.to;) {
        const int64_t position[] = {at / width / height, at / width % height, at % width};
        const int64_t count = TD_MIN(width - position[2], part->positions.to - at);
        int64_t offset = 0;

        for (int axis = 0; axis < TD_IMAGE_AXES; axis++) {
            offset = offset * td_image_size(out, axis) + part->phases[axis].first_output +
                     position[axis] * part->phases[axis].output_step;
        }
        td_copy_strided(plane + offset * size, part->phases[2].output_step, values, 1, count, size);
        values += count * size;
        at += count;
    }
}

static void finish_channel(const tile *part, void *sums, int64_t channel)
{
    const tiling *job = part->job;
    const td_convolution *convolution = job->convolution;
    const td_tensor *out = &convolution->out;
    const td_tensor *bias = &convolution->bias;
    const int64_t count = td_range_length(part->positions);
    const int64_t plane = (part->image * out->shape.dims[1] + channel) * td_plane_size(out);
    td_run run;

    if (td_is_present(bias)) {
        add_bias(sums, job->dtype, td_load_real(bias->data, channel, bias->dtype), count);
    }
    if (convolution->activates) {
        td_activate_sums(job->lane, sums, job->dtype, convolution->activation, count);
    }
    if (convolution->transposed) {
        td_convert_run(job->lane, &run, out->dtype, sums, job->dtype, count);
        scatter(part, td_element_at(out, plane), (const char *)&run);
    } else {
        td_write_run_as(job->lane, out, plane + part->positions.from, sums, job->dtype, count);
    }
}

static void convolve_tile(const tile *part)
{
    const tiling *job = part->job;
    const size_t row_bytes =
        td_strip_stride(td_range_length(part->positions)) * td_dtype_size(job->dtype);

    memset(part->scratch, 0, td_range_length(part->channels) * row_bytes);

    const int64_t skipped = add_input(part, &job->convolution->x, 0);
    if (td_is_present(&job->convolution->joined)) {
        add_input(part, &job->convolution->joined, skipped);
    }
    for (int64_t row = 0; row < td_range_length(part->channels); row++) {
        finish_channel(part, part->scratch + row * row_bytes,
                       part->group * job->channels + part->channels.from + row);
    }
}

static void convolve_tiles(const void *context, int64_t from, int64_t to, int member)
{
    for (int64_t index = from; index < to && td_keep_going(); index++) {
        const tile part = tile_at(context, index, member);

        // A later phase may have fewer tiles than the first.
        if (td_range_length(part.positions) > 0) {
            convolve_tile(&part);
        }
    }
}

size_t td_cpu_convolution_scratch(const td_cpu_lane *lane, const td_convolution *convolution)
{
    return tiling_of(lane, convolution).member_bytes * td_team_size(lane->team);
}

void td_cpu_convolve(const td_cpu_lane *lane, const td_convolution *convolution, void *scratch)
{
    tiling job = tiling_of(lane, convolution);

    job.scratch = scratch;
    td_parallel_for(lane, job.count, td_grain_for(job.work), convolve_tiles, &job);
}

td_status td_conv_on_cpu(td_op_call *call, td_error *error)
{
    const td_convolution convolution = td_convolution_of(call);
    void *scratch;

    if (td_convolve_planes(call->cpu, &convolution)) {
        return TD_OK;
    }
    TD_TRY(call->workspace(call, &scratch, td_cpu_convolution_scratch(call->cpu, &convolution),
                           error));
    td_cpu_convolve(call->cpu, &convolution, scratch);
    return TD_OK;
}
