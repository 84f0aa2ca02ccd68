// The norms' arithmetic, written once. The file that includes this defines `real`, `VALUES`, which
// is td_row_buffer's member of that type, and `NAMED(name)`.

// NULL if the tensor is absent.
TD_INLINE const real *NAMED(view)(const td_row_run *run, td_row_buffer *buffer,
                                  const td_tensor *tensor, int64_t first, int count)
{
    return td_is_present(tensor) ? td_view_run(run->call->cpu, buffer, TD_DTYPE_OF(buffer->VALUES),
                                               tensor, first, count)
                                 : NULL;
}

TD_INLINE void NAMED(add)(real *out, const real *a, const real *b, int count)
{
    TD_SIMD
    for (int i = 0; i < count; i++) {
        out[i] = a[i] + b[i];
    }
}

TD_INLINE void NAMED(read)(td_row_run *run)
{
    const td_norm_terms *terms = run->terms;
    const int count = run->rows * run->count;
    td_row_buffer other;
    const real *before = NAMED(view)(run, &other, &terms->before, run->index, count);

    run->values = NAMED(view)(run, &run->buffer, &terms->x, run->index, count);
    if (before) {
        NAMED(add)(run->buffer.VALUES, run->values, before, count);
        run->values = &run->buffer;
    }
}

#define DISTANCE(x) ((x)-center)
#define SQUARED_DISTANCE(x) (DISTANCE(x) * DISTANCE(x))

// The sum of (value - center), or of its square.
TD_INLINE double NAMED(sum_around)(const real *values, int count, real center, bool squared)
{
    double sum;

    if (squared) {
        TD_SUM_ROW(sum, real, values, count, SQUARED_DISTANCE);
    } else {
        TD_SUM_ROW(sum, real, values, count, DISTANCE);
    }
    return sum;
}

TD_INLINE void NAMED(summarize)(td_row_run *run)
{
    const td_norm_terms *terms = run->terms;
    const int count = run->count;

    for (int64_t row = 0; row < run->rows; row++) {
        const real *values = (const real *)run->values + row * count;
        const double sum = terms->centered ? NAMED(sum_around)(values, count, 0, false)
                                           : NAMED(sum_around)(values, count, 0, true);

        run->summaries[row] = (td_row_summary){count, terms->centered ? sum / count : 0, sum};
    }

    // Distances from a first guess give the digits that a large mean would lose.
    for (int64_t row = 0; terms->centered && row < run->rows; row++) {
        const real *values = (const real *)run->values + row * count;
        const real guess = (real)run->summaries[row].center;
        const double rest = NAMED(sum_around)(values, count, guess, false) / count;
        const double squares = NAMED(sum_around)(values, count, guess, true) - count * rest * rest;

        run->summaries[row] = (td_row_summary){count, guess + rest, squares < 0 ? 0 : squares};
    }
}

#define EACH(result)                                                                               \
    TD_SIMD for (int i = 0; i < count; i++)                                                        \
    {                                                                                              \
        const real normal = (values[i] - mean - rest) * scale;                                     \
        out[i] = (result);                                                                         \
    }

TD_INLINE void NAMED(write)(td_row_run *run)
{
    const td_op_call *call = run->call;
    const td_norm_terms *terms = run->terms;
    const int count = run->count;
    const int all = run->rows * count;
    td_row_buffer buffers[2];
    const real *gain = NAMED(view)(run, &buffers[0], &terms->gain, run->column, count);
    const real *bias = NAMED(view)(run, &buffers[1], &terms->bias, run->column, count);
    real *results = td_place_run(&run->buffer, TD_DTYPE_OF(gain), &call->outputs[0], run->index);

    if (td_is_present(&terms->before)) {
        td_write_run(call->cpu, &call->outputs[1], run->index, (const real *)run->values, all);
    }
    for (int64_t row = 0; row < run->rows; row++) {
        const td_row_summary *total = &run->summaries[row];
        const real *values = (const real *)run->values + row * count;
        const real mean = (real)total->center;
        const real rest = (real)(total->center - mean);
        const real scale = (real)(1 / sqrt(total->sum / total->count + call->attributes.eps));
        real *out = results + row * count;

        if (gain && bias) {
            EACH(normal * gain[i] + bias[i])
        } else if (gain) {
            EACH(normal * gain[i])
        } else if (bias) {
            EACH(normal + bias[i])
        } else {
            EACH(normal)
        }
    }
    if (td_is_present(&terms->after)) {
        NAMED(add)
        (results, results, NAMED(view)(run, buffers, &terms->after, run->index, all), all);
    }
    td_write_run(call->cpu, &call->outputs[0], run->index, results, all);
}

#undef DISTANCE
#undef SQUARED_DISTANCE
#undef EACH
#undef real
#undef VALUES
#undef NAMED
