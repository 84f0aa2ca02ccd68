// Softmax's arithmetic, written once. The file that includes this defines `real`, `VALUES`, which
// is td_row_buffer's member of that type, and `NAMED(name)`.

TD_INLINE void NAMED(apply_mask)(const td_row_run *run, real *values, int64_t row)
{
    const td_softmax_terms *terms = run->terms;
    const int count = run->count;
    const int64_t first = td_mask_row_start(terms, row) + run->column * terms->mask_step;
    td_row_buffer buffer;
    const real *mask = td_view_run(run->call->cpu, &buffer, TD_DTYPE_OF(values), &terms->mask,
                                   first, terms->mask_step ? count : 1);

    if (!terms->mask_step) {
        const real given = mask[0];

        TD_SIMD
        for (int i = 0; i < count; i++) {
            buffer.VALUES[i] = given;
        }
        mask = buffer.VALUES;
    }
    if (terms->mask.dtype == TD_BOOL) {
        TD_SIMD
        for (int i = 0; i < count; i++) {
            const real value = values[i];

            values[i] = mask[i] != 0 ? value : -INFINITY;
        }
    } else {
        TD_SIMD
        for (int i = 0; i < count; i++) {
            values[i] += mask[i];
        }
    }
}

TD_INLINE void NAMED(read)(td_row_run *run)
{
    const td_softmax_terms *terms = run->terms;
    const real scale = (real)terms->scale;
    const int count = run->count;
    real *scores = run->buffer.VALUES;
    const real *x = td_view_run(run->call->cpu, scores, TD_DTYPE_OF(scores), &run->call->inputs[0],
                                run->index, (int64_t)run->rows * count);

    run->values = x;
    if (scale == 1 && !td_is_present(&terms->mask) && !terms->queries) {
        return;
    }
    run->values = scores;
    TD_SIMD
    for (int i = 0; i < run->rows * count; i++) {
        scores[i] = x[i] * scale;
    }
    for (int64_t row = 0; row < run->rows; row++) {
        const int64_t visible = td_visible_columns(terms, run->row + row) - run->column;

        if (td_is_present(&terms->mask)) {
            NAMED(apply_mask)(run, scores + row * count, run->row + row);
        }
        TD_SIMD
        for (int64_t i = TD_MAX(visible, 0); i < count; i++) {
            scores[row * count + i] = -INFINITY;
        }
    }
}

// out = e^(value - its row's center), for the whole run.
TD_INLINE void NAMED(exponentiate_run)(real *out, const td_row_run *run)
{
    const int count = run->count;

    for (int64_t row = 0; row < run->rows; row++) {
        const real *values = (const real *)run->values + row * count;
        const real maximum = (real)run->summaries[row].center;
        const real shift = maximum == -INFINITY ? 0 : maximum;

        TD_SIMD
        for (int i = 0; i < count; i++) {
            out[row * count + i] = values[i] - shift;
        }
    }
    NAMED(exponentiate)(run->call->cpu, out, run->rows * count);
}

// A NaN counts as +inf, as either makes its whole row NaN.
TD_INLINE real NAMED(maximum)(const real *x, int count)
{
    enum {
        LANES = 64 / sizeof(real)
    };
    real lanes[LANES];
    real best = -INFINITY;

    if (count < LANES) {
        for (int i = 0; i < count; i++) {
            best = TD_MAX(best, x[i] < INFINITY ? x[i] : INFINITY);
        }
        return best;
    }
    TD_SIMD
    for (int i = 0; i < LANES; i++) {
        lanes[i] = TD_MIN(x[count - LANES + i], INFINITY);
    }
    for (int first = 0; first + LANES < count; first += 2 * LANES) {
        const real *next = x + TD_MIN(first + LANES, count - LANES);

        TD_SIMD
        for (int i = 0; i < LANES; i++) {
            const real a = TD_MIN(x[first + i], INFINITY);
            const real b = TD_MIN(next[i], INFINITY);

            lanes[i] = TD_MAX(lanes[i], TD_MAX(a, b));
        }
    }
#pragma GCC unroll 8
    for (int i = 0; i < LANES / 2; i++) {
        best = TD_MAX(best, TD_MAX(lanes[i], lanes[i + LANES / 2]));
    }
    return best;
}

#define ITSELF(x) (x)

// For softmax, it leaves the exponentials in the buffer.
TD_INLINE void NAMED(summarize)(td_row_run *run)
{
    const int count = run->count;
    td_row_buffer discarded;
    real *terms = run->call->op == TD_OP_softmax ? run->buffer.VALUES : discarded.VALUES;

    for (int64_t row = 0; row < run->rows; row++) {
        run->summaries[row] = (td_row_summary){
            count, NAMED(maximum)((const real *)run->values + row * count, count), NAN};
    }
    NAMED(exponentiate_run)(terms, run);
    for (int64_t row = 0; row < run->rows; row++) {
        if (run->summaries[row].center < INFINITY) {
            TD_SUM_ROW(run->summaries[row].sum, real, terms + row * count, count, ITSELF);
        }
    }
}

TD_INLINE void NAMED(write)(td_row_run *run)
{
    const td_op_call *call = run->call;
    const int count = run->count;
    real *terms = run->buffer.VALUES;
    real *out = td_place_run(terms, TD_DTYPE_OF(terms), &call->outputs[0], run->index);

    if (call->op == TD_OP_softmax && !run->is_whole) {
        NAMED(exponentiate_run)(terms, run);
    }
    for (int64_t row = 0; row < run->rows; row++) {
        const td_row_summary *total = &run->summaries[row];
        const real *values = run->values;

        if (call->op == TD_OP_softmax) {
            const real factor = (real)(1 / total->sum);

            TD_SIMD
            for (int64_t i = row * count; i < (row + 1) * count; i++) {
                out[i] = terms[i] * factor;
            }
        } else {
            const real maximum = (real)total->center;
            const real log_sum = (real)log(total->sum);

            TD_SIMD
            for (int64_t i = row * count; i < (row + 1) * count; i++) {
                out[i] = values[i] - maximum - log_sum;
            }
        }
    }
    td_write_run(call->cpu, &call->outputs[0], run->index, out, (int64_t)run->rows * count);
}

#undef ITSELF
#undef real
#undef VALUES
#undef NAMED
