// reshape, slice, concat, gather and scatter, on the CPU.
#include "kernels/ops/shapes/movement.h"
#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/vectorize.h"

typedef struct {
    const td_op_call *call;
    const td_tensor *in;
    td_block_copy plan;
    const int64_t *places; // by block, or NULL. A block whose place is negative is left as it is
} copy_job;

static inline int64_t offset_of(const copy_job *job, int64_t block)
{
    return (job->places ? job->places[block] : block) * job->plan.in_step;
}

static inline bool is_copied(const copy_job *job, int64_t block)
{
    return !job->places || job->places[block] >= 0;
}

// `count` blocks of one element each.
TD_INLINE void pick_as(char *out, const char *row, const copy_job *job, int64_t block,
                       int64_t count, int64_t size)
{
    for (int64_t i = 0; i < count; i++) {
        if (is_copied(job, block + i)) {
            memcpy(out + i * size, row + offset_of(job, block + i) * size, (size_t)size);
        }
    }
}

// The range is of the elements copied, so that one long block is shared out too.
static void copy_range(const void *context, int64_t from, int64_t to, int member)
{
    const copy_job *job = context;
    const td_block_copy *plan = &job->plan;
    const td_tensor *y = &job->call->outputs[0];
    int64_t within = from % plan->length;
    int64_t block = from / plan->length % plan->blocks;
    int64_t row = from / plan->length / plan->blocks;

    (void)member;
    for (int64_t count; from < to; from += count, within = 0) {
        const int64_t in_row = plan->in_start + row * plan->in_pitch;
        char *out = td_element_at(y, plan->out_start + row * plan->out_pitch +
                                         block * plan->length + within);

        if (plan->length == 1 && job->in->dtype == y->dtype) {
            count = TD_MIN(to - from, plan->blocks - block);
            TD_WITH_SIZE(td_dtype_size(y->dtype), pick_as, out, td_element_at(job->in, in_row), job,
                         block, count);
            block += count;
        } else {
            count = TD_MIN(to - from, plan->length - within);
            if (is_copied(job, block)) {
                td_read_run_as(job->call->cpu, out, y->dtype, job->in,
                               in_row + offset_of(job, block) + within, count);
            }
            block++;
        }
        if (block == plan->blocks) {
            block = 0;
            row++;
        }
    }
}

static void copy_blocks(const td_op_call *call, int input, td_block_copy plan,
                        const int64_t *places)
{
    const copy_job job = {call, &call->inputs[input], plan, places};

    td_parallel_for(call->cpu, plan.rows * plan.blocks * plan.length, 4 * TD_GRAIN, copy_range,
                    &job);
}

td_status td_reshape_on_cpu(td_op_call *call, td_error *error)
{
    return td_cast_on_cpu(call, error);
}

td_status td_slice_on_cpu(td_op_call *call, td_error *error)
{
    (void)error;
    copy_blocks(call, 0, td_plan_slice(call), NULL);
    return TD_OK;
}

td_status td_concat_on_cpu(td_op_call *call, td_error *error)
{
    td_block_copy plan = {0};

    (void)error;
    for (int i = 0; i < call->input_count; i++) {
        plan = td_plan_concat(call, i, &plan);
        copy_blocks(call, i, plan, NULL);
    }
    return TD_OK;
}

// Puts the call's indices in its workspace, counted from the front.
static td_status read_indices(int64_t **indices, td_op_call *call, td_error *error)
{
    const int64_t count = td_element_count(&call->inputs[1]);
    const int64_t size = call->inputs[0].shape.dims[call->attributes.axis];

    TD_TRY(call->workspace(call, indices, (size_t)count * sizeof **indices, error));

    int64_t *places = *indices;
    for (int64_t i = 0; i < count && td_keep_going_at(i); i++) {
        if (i % TD_RUN == 0) {
            td_read_run(call->cpu, places + i, &call->inputs[1], i, TD_MIN(count - i, TD_RUN));
        }
        if (places[i] < -size || places[i] >= size) {
            return td_fail_index(error, places[i], size);
        }
        places[i] += places[i] < 0 ? size : 0;
    }
    return TD_OK;
}

td_status td_gather_on_cpu(td_op_call *call, td_error *error)
{
    int64_t *indices;

    TD_TRY(read_indices(&indices, call, error));
    copy_blocks(call, 0, td_plan_gather(call), indices);
    return TD_OK;
}

td_status td_scatter_on_cpu(td_op_call *call, td_error *error)
{
    const td_block_copy plan = td_plan_scatter(call);
    const int64_t count = td_element_count(&call->inputs[1]);
    int64_t *sources; // of each entry: the last index that names it
    int64_t *indices;

    TD_TRY(call->workspace(call, &sources, (size_t)plan.blocks * sizeof *sources, error));
    TD_TRY(read_indices(&indices, call, error));
    for (int64_t i = 0; i < plan.blocks && td_keep_going_at(i); i++) {
        sources[i] = -1;
    }
    for (int64_t i = 0; i < count && td_keep_going_at(i); i++) {
        sources[indices[i]] = i;
    }
    TD_TRY(td_cast_on_cpu(call, error));
    copy_blocks(call, 2, plan, sources);
    return TD_OK;
}
