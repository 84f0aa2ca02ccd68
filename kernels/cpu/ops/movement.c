// reshape, slice, concat, gather and scatter, on the CPU.
#include "kernels/ops/shapes/movement.h"
#include "kernels/cpu/ops/copies.h"
#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/vectorize.h"

#define GRAIN (4 * TD_GRAIN)

// Rows of fewer blocks than this are copied together, as many as stay in the cache.
#define FEW_BLOCKS 16
#define ROWS_AT_A_TIME 128

typedef struct {
    const td_op_call *call;
    const td_tensor *in;
    td_block_copy plan;
    const int64_t *places; // by block, or NULL
} copy_job;

static int64_t source_of(const copy_job *job, int64_t row, int64_t block)
{
    const td_block_copy *plan = &job->plan;

    return plan->in_start + row * plan->in_pitch +
           (job->places ? job->places[block] : block) * plan->in_step;
}

static void *target_of(const copy_job *job, int64_t row, int64_t block, int64_t within)
{
    const td_block_copy *plan = &job->plan;

    return td_element_at(&job->call->outputs[0],
                         plan->out_start + row * plan->out_pitch + block * plan->length + within);
}

// Whole blocks of one row.
static void copy_along(const copy_job *job, int64_t row, int64_t block, int64_t count)
{
    const td_block_copy *plan = &job->plan;
    const int64_t size = (int64_t)td_dtype_size(job->in->dtype);
    const int64_t start =
        job->places ? plan->in_start + row * plan->in_pitch : source_of(job, row, block);

    td_copy_blocks(&(td_blocks){target_of(job, row, block, 0), plan->length * size,
                                td_element_at(job->in, start), plan->in_step * size, count,
                                plan->length * size, job->places ? job->places + block : NULL});
}

// Whole rows, a block of each at a time.
static void copy_down(const copy_job *job, int64_t row, int64_t count)
{
    const td_block_copy *plan = &job->plan;
    const int64_t size = (int64_t)td_dtype_size(job->in->dtype);

    for (int64_t block = 0; block < plan->blocks; block++) {
        td_copy_blocks(&(td_blocks){target_of(job, row, block, 0), plan->out_pitch * size,
                                    td_element_at(job->in, source_of(job, row, block)),
                                    plan->in_pitch * size, count, plan->length * size, NULL});
    }
}

// The range is of the elements copied, so that one long block is shared out too.
static void copy_range(const void *context, int64_t from, int64_t to, int member)
{
    const copy_job *job = context;
    const td_block_copy *plan = &job->plan;
    const td_dtype dtype = job->call->outputs[0].dtype;
    const int64_t row_length = plan->blocks * plan->length;

    (void)member;
    for (int64_t count; from < to; from += count) {
        const int64_t row = from / row_length;
        const int64_t block = from % row_length / plan->length;
        const int64_t within = from % row_length % plan->length;
        const int64_t blocks = TD_MIN((to - from) / plan->length, plan->blocks - block);

        if (within > 0 || blocks == 0 || job->in->dtype != dtype) {
            count = TD_MIN(to - from, plan->length - within);
            td_read_run_as(job->call->cpu, target_of(job, row, block, within), dtype, job->in,
                           source_of(job, row, block) + within, count);
        } else if (blocks == plan->blocks && blocks < FEW_BLOCKS) {
            const int64_t rows = TD_MIN((to - from) / row_length, ROWS_AT_A_TIME);

            copy_down(job, row, rows);
            count = rows * row_length;
        } else {
            copy_along(job, row, block, blocks);
            count = blocks * plan->length;
        }
    }
}

static void copy_blocks(const td_op_call *call, td_block_copy plan, const int64_t *places)
{
    const copy_job job = {call, &call->inputs[0], plan, places};

    td_parallel_for(call->cpu, plan.rows * plan.blocks * plan.length, GRAIN, copy_range, &job);
}

td_status td_reshape_on_cpu(td_op_call *call, td_error *error)
{
    return td_cast_on_cpu(call, error);
}

td_status td_slice_on_cpu(td_op_call *call, td_error *error)
{
    (void)error;
    copy_blocks(call, td_plan_slice(call), NULL);
    return TD_OK;
}

// The range is of the output's rows. Each input adds its part while they are in the cache.
static void join_rows(const void *context, int64_t from, int64_t to, int member)
{
    copy_job job = {.call = context};

    for (int i = 0; i < job.call->input_count; i++) {
        job.in = &job.call->inputs[i];
        job.plan = td_plan_concat(job.call, i, &job.plan);
        copy_range(&job, from * job.plan.length, to * job.plan.length, member);
    }
}

td_status td_concat_on_cpu(td_op_call *call, td_error *error)
{
    const td_axis_view out = td_view_axis(&call->outputs[0].shape, call->attributes.axis);
    const int64_t width = out.size * out.inner;
    copy_job job = {.call = call};

    (void)error;
    if (width <= GRAIN) {
        td_parallel_for(call->cpu, out.outer, td_grain_for(width), join_rows, call);
        return TD_OK;
    }
    for (int i = 0; i < call->input_count; i++) {
        job.in = &call->inputs[i];
        job.plan = td_plan_concat(call, i, &job.plan);
        td_parallel_for(call->cpu, out.outer * job.plan.length, GRAIN, copy_range, &job);
    }
    return TD_OK;
}

typedef struct {
    int64_t *places;
    const int64_t *given;
    int64_t count;
    int64_t size;
    bool *is_outside;
} index_run;

TD_INLINE void loops(const index_run run)
{
    int64_t is_outside = 0;

#pragma omp simd reduction(| : is_outside)
    for (int64_t i = 0; i < run.count; i++) {
        run.places[i] = run.given[i] + (run.given[i] < 0 ? run.size : 0);
        is_outside |= (uint64_t)run.places[i] >= (uint64_t)run.size;
    }
    *run.is_outside = is_outside;
}

TD_VECTORIZE(count_from_front, loops, index_run)

// Puts the call's indices in its workspace, counted from the front.
static td_status read_indices(int64_t **indices, td_op_call *call, td_error *error)
{
    const int64_t count = td_element_count(&call->inputs[1]);
    const int64_t size = call->inputs[0].shape.dims[call->attributes.axis];
    td_run buffer;

    TD_TRY(call->workspace(call, indices, (size_t)count * sizeof **indices, error));
    for (int64_t first = 0; first < count && td_keep_going(); first += TD_RUN) {
        const int64_t part = TD_MIN(count - first, TD_RUN);
        const int64_t *given =
            td_view_run(call->cpu, &buffer, TD_I64, &call->inputs[1], first, part);
        bool is_outside;

        count_from_front(call->cpu, (index_run){*indices + first, given, part, size, &is_outside});
        for (int64_t i = 0; is_outside && i < part; i++) {
            if (given[i] < -size || given[i] >= size) {
                return td_fail_index(error, given[i], size);
            }
        }
    }
    return TD_OK;
}

td_status td_gather_on_cpu(td_op_call *call, td_error *error)
{
    int64_t *indices;

    TD_TRY(read_indices(&indices, call, error));
    copy_blocks(call, td_plan_gather(call), indices);
    return TD_OK;
}

// A band is so many columns of every entry in one row. The range is of bands.
#define BAND TD_RUN

TD_INLINE void put_elements(char *out, const char *in, const int64_t *places, int64_t count,
                            size_t size)
{
    for (int64_t i = 0; i < count && td_keep_going_at(i); i++) {
        memcpy(out + places[i] * size, in + i * size, size);
    }
}

// One thread writes a band's values in order, so where an index repeats the last stays.
static void scatter_bands(const void *context, int64_t from, int64_t to, int member)
{
    const copy_job *job = context;
    const td_block_copy *plan = &job->plan;
    const int64_t bands = TD_DIVIDE_UP(plan->length, BAND);
    const size_t size = td_dtype_size(job->in->dtype);

    (void)member;
    for (int64_t band = from; band < to; band++) {
        const int64_t row = band / bands;
        const int64_t column = band % bands * BAND;
        const size_t bytes = TD_MIN(plan->length - column, BAND) * size;
        const char *in = td_element_at(job->in, row * plan->out_pitch + column);
        char *out = td_element_at(&job->call->outputs[0], row * plan->in_pitch + column);

        if (plan->length == 1) {
            TD_WITH_SIZE(size, put_elements, out, in, job->places, plan->blocks);
            continue;
        }
        for (int64_t i = 0; i < plan->blocks && (i % 256 || td_keep_going()); i++) {
            memcpy(out + job->places[i] * plan->length * size, in + i * plan->length * size, bytes);
        }
    }
}

// The same for short rows of few values, many rows at a time. The range is of rows.
static void scatter_rows(const void *context, int64_t from, int64_t to, int member)
{
    const copy_job *job = context;
    const td_block_copy *plan = &job->plan;
    const int64_t size = (int64_t)td_dtype_size(job->in->dtype);

    (void)member;
    for (int64_t row = from; row < to; row += ROWS_AT_A_TIME) {
        for (int64_t block = 0; block < plan->blocks; block++) {
            td_copy_blocks(
                &(td_blocks){td_element_at(&job->call->outputs[0], source_of(job, row, block)),
                             plan->in_pitch * size,
                             td_element_at(job->in, row * plan->out_pitch + block * plan->length),
                             plan->out_pitch * size, TD_MIN(to - row, ROWS_AT_A_TIME),
                             plan->length * size, NULL});
        }
    }
}

// It makes the copies of gather, backwards.
td_status td_scatter_on_cpu(td_op_call *call, td_error *error)
{
    const td_block_copy plan = td_plan_gather(call);
    int64_t *indices;

    TD_TRY(read_indices(&indices, call, error));
    TD_TRY(td_cast_on_cpu(call, error));

    const copy_job job = {call, &call->inputs[2], plan, indices};
    const bool has_short_rows = plan.blocks < FEW_BLOCKS && plan.length <= BAND;
    td_parallel_for(call->cpu, plan.blocks > 0 ? plan.rows * TD_DIVIDE_UP(plan.length, BAND) : 0,
                    td_grain_for(plan.blocks * TD_MIN(plan.length, BAND)),
                    has_short_rows ? scatter_rows : scatter_bands, &job);
    return TD_OK;
}
