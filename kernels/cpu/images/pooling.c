// Maximum and mean pooling. What planes.c does not take goes a line of the output at a time.
#include "kernels/cpu/images/planes.h"

typedef struct {
    const td_cpu_lane *lane;
    const td_pooling *pooling;
    int64_t sizes[TD_IMAGE_AXES]; // of the input
} pooling_job;

TD_INLINE td_cover cover_of(const pooling_job *job, int axis, int64_t output)
{
    return td_cover_of(&job->pooling->windows[axis], job->pooling->kind, job->sizes[axis], output);
}

// A NaN wins every comparison.
TD_INLINE double pool_window(const pooling_job *job, const void *plane, td_cover z, td_cover y,
                             td_cover x, td_dtype dtype)
{
    double greatest = -INFINITY;
    double sum = 0;
    bool has_nan = false;
    const bool is_large = z.count * y.count * x.count > TD_RUN;

    for (int64_t i = 0; i < z.count; i++) {
        for (int64_t j = 0; j < y.count && (!is_large || td_keep_going()); j++) {
            const int64_t line = (z.first + i * z.step) * job->sizes[1] + y.first + j * y.step;

            for (int64_t k = 0; k < x.count && td_keep_going_at(k); k++) {
                const double value =
                    td_load_real(plane, line * job->sizes[2] + x.first + k * x.step, dtype);

                greatest = value > greatest ? value : greatest;
                has_nan |= isnan(value) != 0;
                sum += value;
            }
        }
    }
    if (job->pooling->kind == TD_POOL_MAX) {
        return has_nan ? NAN : greatest;
    }
    return sum / ((double)z.counted * (double)y.counted * (double)x.counted);
}

TD_INLINE void pool_line(const pooling_job *job, int64_t index, td_dtype dtype)
{
    const td_pooling *pooling = job->pooling;
    const td_image_line line = td_image_line_at(&pooling->out, index);
    const void *plane = td_element_at(&pooling->x, line.plane * td_plane_size(&pooling->x));
    const int64_t width = td_last_dim(&pooling->out);
    const td_cover z = cover_of(job, 0, line.z);
    const td_cover y = cover_of(job, 1, line.y);
    double values[TD_RUN];

    for (int64_t first = 0; first < width && td_keep_going(); first += TD_RUN) {
        const int64_t count = TD_MIN(width - first, TD_RUN);

        for (int64_t i = 0; i < count; i++) {
            values[i] = pool_window(job, plane, z, y, cover_of(job, 2, first + i), dtype);
        }
        td_write_run(job->lane, &pooling->out, index * width + first, values, count);
    }
}

static void pool_lines(const void *context, int64_t from, int64_t to, int member)
{
    const pooling_job *job = context;

    (void)member;
    for (int64_t index = from; index < to; index++) {
        TD_WITH_FLOAT(job->pooling->x.dtype, pool_line, job, index);
    }
}

void td_cpu_pool(const td_cpu_lane *lane, const td_pooling *pooling)
{
    const td_tensor *x = &pooling->x;
    const pooling_job job = {
        lane, pooling, {td_image_size(x, 0), td_image_size(x, 1), td_image_size(x, 2)}};
    const int64_t lines = td_element_count(&pooling->out) / td_last_dim(&pooling->out);

    if (!td_pool_planes(lane, pooling)) {
        td_parallel_for(lane, lines, td_grain_for(td_element_count(x) / lines), pool_lines, &job);
    }
}

td_status td_pooling_on_cpu(td_op_call *call, td_error *error)
{
    const td_pooling pooling = td_pooling_of(call);

    (void)error;
    td_cpu_pool(call->cpu, &pooling);
    return TD_OK;
}
