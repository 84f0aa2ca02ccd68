// The gradient of a convolution's weight: the output's gradient times the input's patches,
// transposed. One member sums a tile of it over the whole batch, so the order is fixed.
#include "kernels/cpu/images/patches.h"
#include "kernels/cpu/ops/matrix.h"

// A weight is small beside its images, so small tiles keep more of the team at work.
#define TILE_CHANNELS 64
#define TILE_DEPTH 64
#define TILE_POSITIONS 256

typedef struct {
    const td_cpu_lane *lane;
    td_convolution convolution;
    td_sweep sweeps[TD_IMAGE_AXES];
    td_dtype dtype;   // of the sums
    int64_t channels; // of the output, in a group
    int64_t depth;    // the weights of one of them
    int64_t channel_tiles;
    int64_t depth_tiles;

    // A member's scratch begins with its sums.
    char *scratch;
    size_t patches_offset;
    size_t strip_offset;
    size_t member_bytes;
} tiling;

typedef struct {
    int64_t group;
    td_range channels; // among those of all groups
    td_range depth;
} tile;

static void add_image(const tiling *job, char *scratch, const tile *part, int64_t image)
{
    const td_tensor *x = &job->convolution.x;
    const td_tensor *grad = &job->convolution.out;
    const int64_t positions = td_plane_size(grad);
    const int64_t first = (image * grad->shape.dims[1] + part->channels.from) * positions;
    char *gathered = scratch + job->patches_offset;

    for (int64_t index = 0; index * TILE_POSITIONS < positions && td_keep_going(); index++) {
        const td_patches patches = {
            .sweeps = job->sweeps,
            .x = x,
            .first_plane =
                image * x->shape.dims[1] + part->group * job->convolution.weight.shape.dims[1],
            .rows = part->depth,
            .columns = td_tile_range(index, TILE_POSITIONS, positions),
        };
        const int64_t count = td_range_length(patches.columns);
        const td_strip strip = {
            .sums = scratch,
            .dtype = job->dtype,
            .a =
                {grad->dtype, td_element_at(grad, first + patches.columns.from), positions, 1, {0}},
            .b = {x->dtype, gathered, 1, count, {0}},
            .rows = td_range_length(part->channels),
            .depth = count,
            .columns = td_range_length(part->depth),
        };

        td_gather_patches(gathered, &patches);
        td_accumulate_strip(job->lane, &strip, scratch + job->strip_offset);
    }
}

static void sum_tiles(const void *context, int64_t from, int64_t to, int member)
{
    const tiling *job = context;
    char *scratch = job->scratch + member * job->member_bytes;

    for (int64_t index = from; index < to && td_keep_going(); index++) {
        const int64_t group = index / job->depth_tiles / job->channel_tiles;
        const td_range own = td_tile_range(index / job->depth_tiles % job->channel_tiles,
                                           TILE_CHANNELS, job->channels);
        const tile part = {
            .group = group,
            .channels = {group * job->channels + own.from, group * job->channels + own.to},
            .depth = td_tile_range(index % job->depth_tiles, TILE_DEPTH, job->depth),
        };
        const int64_t columns = td_range_length(part.depth);
        const size_t row_bytes = td_strip_stride(columns) * td_dtype_size(job->dtype);

        memset(scratch, 0, td_range_length(own) * row_bytes);
        for (int64_t image = 0; image < job->convolution.x.shape.dims[0] && td_keep_going();
             image++) {
            add_image(job, scratch, &part, image);
        }
        for (int64_t row = 0; row < td_range_length(own); row++) {
            td_write_run_as(job->lane, &job->convolution.weight,
                            (part.channels.from + row) * job->depth + part.depth.from,
                            scratch + row * row_bytes, job->dtype, columns);
        }
    }
}

td_status td_conv_grad_on_cpu(td_op_call *call, td_error *error)
{
    tiling job = {.lane = call->cpu, .convolution = td_convolution_of(call)};
    const td_tensor *weight = &job.convolution.weight;

    for (int axis = 0; axis < TD_IMAGE_AXES; axis++) {
        job.sweeps[axis] =
            (td_sweep){job.convolution.windows[axis], td_image_size(&job.convolution.out, axis)};
    }
    job.dtype = td_compute_dtype(weight->dtype);
    job.channels = weight->shape.dims[0] / job.convolution.groups;
    job.depth = td_element_count(weight) / weight->shape.dims[0];
    job.channel_tiles = TD_DIVIDE_UP(job.channels, TILE_CHANNELS);
    job.depth_tiles = TD_DIVIDE_UP(job.depth, TILE_DEPTH);

    const size_t size = td_dtype_size(job.dtype);
    job.patches_offset = size * TILE_CHANNELS * TILE_DEPTH;
    job.strip_offset = job.patches_offset + size * TILE_DEPTH * TILE_POSITIONS;
    job.member_bytes =
        job.strip_offset + size * td_strip_scratch(TILE_CHANNELS, TILE_POSITIONS, TILE_DEPTH);
    TD_TRY(call->workspace(call, &job.scratch, job.member_bytes * td_team_size(job.lane->team),
                           error));
    td_parallel_for(job.lane, job.convolution.groups * job.channel_tiles * job.depth_tiles, 1,
                    sum_tiles, &job);
    return TD_OK;
}
