// The loop of the ops that summarize a row, and then rewrite it by its summary.
#ifndef TD_CPU_OPS_ROWS_H
#define TD_CPU_OPS_ROWS_H

#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/vectorize.h"

#define TD_ROW_RUN 4096 // values
#define TD_RUN_ROWS 64

// All zeros stands for no values.
typedef struct {
    double count;
    double center; // a mean, or a maximum
    double sum;    // of what each value adds, given the center
} td_row_summary;

typedef union {
    _Alignas(64) float f32[TD_ROW_RUN];
    double f64[TD_ROW_RUN];
} td_row_buffer;

// Some whole rows, or a part of a row that is too wide for that.
typedef struct {
    const td_op_call *call;
    const void *terms;
    int64_t row; // the first
    int64_t column;
    int64_t index; // of the first value, in the tensor
    int rows;
    int count;     // of each row
    bool is_whole; // then it is written right after it is summarized
    const void *values;
    td_row_summary summaries[TD_RUN_ROWS];
    td_row_buffer buffer;
} td_row_run;

typedef struct {
    // Sets `values`, to the tensor's own or to the buffer.
    void (*read)(const td_cpu_lane *lane, td_row_run *run);
    void (*summarize)(const td_cpu_lane *lane, td_row_run *run);

    // Neither summary is empty.
    void (*merge)(td_row_summary *total, const td_row_summary *part);

    // The summaries are now those of the whole rows.
    void (*write)(const td_cpu_lane *lane, td_row_run *run);
} td_row_op;

// Runs the op on every row of the call's first output.
void td_run_rows(const td_op_call *call, const td_row_op *op, const void *terms);

// Sets `total` to the sum of TERM(x) over `count` values of the type `real`. TERM takes a number or
// a vector. Terms are added in groups, as one long chain would drop those that follow an outlier.
#define TD_SUM_ROW(total, real, values, count, TERM)                                               \
    do {                                                                                           \
        typedef real lanes __attribute__((vector_size(32), aligned(sizeof(real)), may_alias));     \
        enum {                                                                                     \
            LANES = sizeof(lanes) / sizeof(real)                                                   \
        };                                                                                         \
        const lanes *vectors = (const lanes *)(values);                                            \
        const int whole = (count) / LANES;                                                         \
        lanes sums = {0};                                                                          \
        double rest = 0;                                                                           \
                                                                                                   \
        for (int first = 0; first < whole; first += 64) {                                          \
            const int end = TD_MIN(first + 64, whole);                                             \
            lanes group = {0};                                                                     \
            int at = first;                                                                        \
                                                                                                   \
            for (; at + 4 <= end; at += 4) {                                                       \
                group += (TERM(vectors[at]) + TERM(vectors[at + 1])) +                             \
                         (TERM(vectors[at + 2]) + TERM(vectors[at + 3]));                          \
            }                                                                                      \
            for (; at < end; at++) {                                                               \
                group += TERM(vectors[at]);                                                        \
            }                                                                                      \
            sums += group;                                                                         \
        }                                                                                          \
        for (int at = whole * LANES; at < (count); at++) {                                         \
            rest += TERM((values)[at]);                                                            \
        }                                                                                          \
        _Pragma("GCC unroll 4") for (int lane = 0; lane < LANES / 2; lane++)                       \
        {                                                                                          \
            rest += sums[lane] + sums[lane + LANES / 2];                                           \
        }                                                                                          \
        (total) = rest;                                                                            \
    } while (0)

#endif
