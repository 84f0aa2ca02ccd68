// Attention. What flash attention cannot take is done in f32 or f64, as two products and a softmax,
// a part at a time so that the scores held are bounded.
#include "kernels/cuda/ops/matrix.h"
#include "kernels/ops/shapes/rules.h"

#define PART_SCORES ((int64_t)1 << 24)

// A causal part skips the keys that none of its queries see, so short ones do less work. That pays
// for their launches once there are many scores.
#define CAUSAL_ROWS 512
#define MANY_SCORES ((int64_t)1 << 22)

// Some queries of some heads.
typedef struct {
    td_shape batch;
    int64_t rows;
    int64_t corner[3]; // of the batch
    int64_t first;     // query
} part;

static part largest_part(const td_attention *attention)
{
    int64_t room = TD_MAX(PART_SCORES / attention->keys, 1);
    const bool skips = attention->causal && td_batch_count(&attention->batch) * attention->queries >
                                                MANY_SCORES / attention->keys;
    const int64_t most_rows = skips ? TD_MIN(CAUSAL_ROWS, room) : room;
    part largest = {attention->batch, TD_MIN(attention->queries, most_rows), {0}, 0};

    room /= largest.rows;
    for (int axis = 2; axis >= 0; axis--) {
        largest.batch.dims[axis] = TD_MIN(largest.batch.dims[axis], room);
        room /= largest.batch.dims[axis];
    }
    return largest;
}

// Returns false if there are fewer parts.
static bool find_part(part *found, const td_attention *attention, const part *largest,
                      int64_t index)
{
    const int64_t strips = TD_DIVIDE_UP(attention->queries, largest->rows);

    *found = *largest;
    found->first = index % strips * largest->rows;
    found->rows = TD_MIN(attention->queries - found->first, largest->rows);
    index /= strips;
    for (int axis = 2; axis >= 0; axis--) {
        const int64_t whole = attention->batch.dims[axis];
        const int64_t most = largest->batch.dims[axis];

        found->corner[axis] = index % TD_DIVIDE_UP(whole, most) * most;
        found->batch.dims[axis] = TD_MIN(whole - found->corner[axis], most);
        index /= TD_DIVIDE_UP(whole, most);
    }
    return index == 0;
}

static td_matrix rows_from(const td_matrix *matrix, const part *piece, int64_t row)
{
    int64_t offset = row * matrix->row_stride;

    for (int axis = 0; axis < 3; axis++) {
        offset += piece->corner[axis] * matrix->steps[axis];
    }
    return td_matrix_at(*matrix, offset);
}

static td_status attend_part(td_op_call *call, const td_attention *attention, const part *piece,
                             void *room, td_error *error)
{
    const td_dtype dtype = attention->out.dtype;
    const int64_t last = piece->first + piece->rows - 1;

    // A product needs some depth, and is faster with aligned rows. Surplus keys get no share.
    const int64_t seen = TD_MAX(td_keys_seen(attention, last), 1);
    const int64_t keys = TD_MIN(TD_ROUND_UP(seen, 4), attention->keys);
    const int64_t head = piece->rows * keys;
    const int64_t group = piece->batch.dims[2] * head;
    const td_matrix scores = {dtype, room, keys, 1, {piece->batch.dims[1] * group, group, head}};
    const td_matmul scoring = {
        .out = scores,
        .a = rows_from(&attention->q, piece, piece->first),
        .b = td_transposed(rows_from(&attention->k, piece, 0)),
        .batch = piece->batch,
        .rows = piece->rows,
        .depth = attention->size,
        .columns = keys,
        .dtype = dtype,
    };
    const td_matmul mixing = {
        .out = rows_from(&attention->out, piece, piece->first),
        .a = scores,
        .b = rows_from(&attention->v, piece, 0),
        .batch = piece->batch,
        .rows = piece->rows,
        .depth = keys,
        .columns = attention->value_size,
        .dtype = dtype,
    };

    TD_TRY(td_cuda_multiply(call, &scoring, error));
    td_cuda_share_scores(call->cuda, attention, scores, td_batch_count(&piece->batch), piece->first,
                         piece->rows, keys);
    return td_cuda_multiply(call, &mixing, error);
}

// All four matrices have one dtype, f32 or f64.
static td_status attend_in_parts(td_op_call *call, const td_attention *attention, td_error *error)
{
    const part largest = largest_part(attention);
    const int64_t scores = td_batch_count(&largest.batch) * largest.rows * attention->keys;
    part piece;
    void *room;

    if (td_cuda_attend_floats(call->cuda, attention)) {
        return TD_OK;
    }
    TD_TRY(call->workspace(call, &room, scores * td_dtype_size(attention->out.dtype), error));
    for (int64_t index = 0; find_part(&piece, attention, &largest, index); index++) {
        TD_TRY(attend_part(call, attention, &piece, room, error));
    }
    return TD_OK;
}

static td_status attend_wide(td_op_call *call, const td_attention *attention, td_error *error)
{
    const td_dtype dtype = td_compute_dtype(attention->out.dtype);
    const td_shape *batch = &attention->batch;
    const td_matmul result = {
        .out = attention->out,
        .batch = *batch,
        .rows = attention->queries,
        .columns = attention->value_size,
        .dtype = dtype,
    };

    // With no keys, the result is a product of no depth.
    if (attention->keys == 0) {
        td_cuda_finish_product(call->cuda, &result, (td_matrix){0});
        return TD_OK;
    }

    td_attention wide = *attention;
    TD_TRY(td_cuda_convert_matrix(call, &wide.q, dtype, batch, wide.queries, wide.size, error));
    TD_TRY(td_cuda_convert_matrix(call, &wide.k, dtype, batch, wide.keys, wide.size, error));
    TD_TRY(td_cuda_convert_matrix(call, &wide.v, dtype, batch, wide.keys, wide.value_size, error));
    if (wide.out.dtype == dtype) {
        return attend_in_parts(call, &wide, error);
    }
    TD_TRY(
        td_cuda_stage_matrix(call, &wide.out, dtype, batch, wide.queries, wide.value_size, error));
    TD_TRY(attend_in_parts(call, &wide, error));
    td_cuda_finish_product(call->cuda, &result, wide.out);
    return TD_OK;
}

td_status td_cuda_attend(td_op_call *call, const td_attention *attention, td_error *error)
{
    bool done;

    TD_TRY(td_cuda_attend_narrow(&done, call, attention, error));

    const td_attention joined = td_with_groups_joined(*attention);
    return done ? TD_OK : attend_wide(call, &joined, error);
}

td_status td_attention_on_cuda(td_op_call *call, td_error *error)
{
    const td_attention attention = td_attention_of(call);

    return td_cuda_attend(call, &attention, error);
}
