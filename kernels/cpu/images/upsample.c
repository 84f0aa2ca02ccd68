// Resampling, by the nearest input or linearly. The lines of a task share the sources that it has
// found along the last axis.
#include "kernels/cpu/images/image.h"

typedef struct {
    const td_cpu_lane *lane;
    const td_resampling *resampling;
} resampling_job;

static td_source_place source_of(const td_resampling *resampling, int axis, int64_t output)
{
    const td_resampled_axis along = td_resampled_axis_of(resampling, axis);

    return td_source_of(&along, output);
}

// An input with no share is not read: it may lie beyond the image, or be infinite.
TD_INLINE void add_line(double *values, const void *line, double weight,
                        const td_source_place *sources, int64_t count, td_dtype dtype)
{
    for (int64_t i = 0; i < count; i++) {
        const td_source_place from = sources[i];
        double value = td_load_real(line, from.first, dtype);

        if (from.share > 0) {
            value =
                value * (1 - from.share) + td_load_real(line, from.first + 1, dtype) * from.share;
        }
        values[i] += value * weight;
    }
}

static void resample_run(double *values, const td_resampling *resampling, int64_t index,
                         const td_source_place *sources, int64_t count)
{
    const td_tensor *x = &resampling->x;
    const td_image_line line = td_image_line_at(&resampling->out, index);
    const td_source_place z = source_of(resampling, 0, line.z);
    const td_source_place y = source_of(resampling, 1, line.y);

    // Adding to this changes no value, and not even the sign of a zero.
    for (int64_t i = 0; i < count; i++) {
        values[i] = -0.0;
    }
    for (int i = 0; i <= (z.share > 0); i++) {
        for (int j = 0; j <= (y.share > 0); j++) {
            const int64_t slice = line.plane * td_image_size(x, 0) + z.first + i;
            const int64_t first = (slice * td_image_size(x, 1) + y.first + j) * td_last_dim(x);
            const double weight = (i ? z.share : 1 - z.share) * (j ? y.share : 1 - y.share);

            TD_WITH_FLOAT(x->dtype, add_line, values, td_element_at(x, first), weight, sources,
                          count);
        }
    }
}

static void resample_lines(const void *context, int64_t from, int64_t to, int member)
{
    const resampling_job *job = context;
    const td_tensor *out = &job->resampling->out;
    const int64_t width = td_last_dim(out);
    td_source_place sources[TD_RUN];
    double values[TD_RUN];

    (void)member;
    for (int64_t first = 0; first < width && td_keep_going(); first += TD_RUN) {
        const int64_t count = TD_MIN(width - first, TD_RUN);

        for (int64_t i = 0; i < count; i++) {
            sources[i] = source_of(job->resampling, 2, first + i);
        }
        for (int64_t index = from; index < to; index++) {
            resample_run(values, job->resampling, index, sources, count);
            td_write_run(job->lane, out, index * width + first, values, count);
        }
    }
}

// Each output is a copy of an input, and a line is often a copy of the one before.
static void repeat_lines(const void *context, int64_t from, int64_t to, int member)
{
    const td_resampling *resampling = ((const resampling_job *)context)->resampling;
    const td_tensor *x = &resampling->x;
    const int64_t width = td_last_dim(&resampling->out);
    const int64_t size = (int64_t)td_dtype_size(x->dtype);
    int64_t places[TD_RUN];

    (void)member;
    for (int64_t first = 0; first < width && td_keep_going(); first += TD_RUN) {
        const int64_t count = TD_MIN(width - first, TD_RUN);
        int64_t previous = -1;

        for (int64_t i = 0; i < count; i++) {
            places[i] = source_of(resampling, 2, first + i).first;
        }
        for (int64_t index = from; index < to; index++) {
            const td_image_line line = td_image_line_at(&resampling->out, index);
            const int64_t z =
                line.plane * td_image_size(x, 0) + source_of(resampling, 0, line.z).first;
            const int64_t source = z * td_image_size(x, 1) + source_of(resampling, 1, line.y).first;
            char *out = td_element_at(&resampling->out, index * width + first);

            if (source == previous) {
                memcpy(out, out - width * size, (size_t)(count * size));
            } else {
                td_copy_blocks(&(td_blocks){out, size, td_element_at(x, source * td_last_dim(x)),
                                            size, count, size, places});
            }
            previous = source;
        }
    }
}

void td_cpu_resample(const td_cpu_lane *lane, const td_resampling *resampling)
{
    const int64_t width = td_last_dim(&resampling->out);

    td_parallel_for(lane, td_element_count(&resampling->out) / width, td_grain_for(width),
                    resampling->linear ? resample_lines : repeat_lines,
                    &(resampling_job){lane, resampling});
}

td_status td_upsample_on_cpu(td_op_call *call, td_error *error)
{
    const td_resampling resampling = td_resampling_of(call);

    (void)error;
    td_cpu_resample(call->cpu, &resampling);
    return TD_OK;
}
