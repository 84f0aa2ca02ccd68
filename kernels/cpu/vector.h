// The CPU's inner loops, compiled once for each instruction set and chosen at run time.
//
// Stored values are f32, f16 or bf16, and their arithmetic is f32. No pointer need be aligned
// beyond its elements.
#ifndef TD_CPU_VECTOR_H
#define TD_CPU_VECTOR_H

#include "kernels/step/quantized.h"

// out[row, feature] = the dot product of x[row] and weights[feature].
typedef struct {
    float *out;
    size_t out_stride;
    const float *x;      // [rows, depth]
    const void *weights; // [features, depth]
    td_dtype dtype;
    int rows;
    int features; // a multiple of 4
    int depth;    // a multiple of 16
    td_weight_format format;
} td_product;

// Where a row of a quantized matrix is written, from the start of some group on.
typedef struct {
    td_weight_format format;
    char *blocks;
    int feature; // the row's place in its tile
} td_quantized_row;

#define TD_MAX_LEVELS 256
#define TD_LEVELS_PER_SCALE 16

// Values that are quantized already, each as scale * level + offset.
typedef struct {
    int32_t levels[TD_MAX_LEVELS];
    float scales[TD_MAX_LEVELS / TD_LEVELS_PER_SCALE];
    float offsets[TD_MAX_LEVELS / TD_LEVELS_PER_SCALE];
} td_levels;

// The most columns of the weights that multiply_packed holds in its scratch at once.
#define TD_PACKED_DEPTH 256

// out[row] += the sum of shares[row, i] * values[i].
typedef struct {
    float *out;
    size_t out_stride;
    const float *shares;
    size_t share_stride;
    const void *values; // [count, size]
    td_dtype dtype;
    int rows;
    int count;
    int size; // a multiple of 16
} td_mixture;

// out[rows, columns] += a[rows, depth] * b. Strides are from row to row, in elements.
typedef struct {
    float *out;
    size_t out_stride;
    const float *a;
    size_t a_stride;
    const void *b;
    size_t b_stride; // at most INT_MAX
    td_dtype dtype;  // of b
    int rows;
    int depth;
    int columns;
} td_strided_product;

// out = a + b, or with another of + - * /, computed in f32 and rounded once.
typedef struct {
    char operation;
    td_dtype dtype;   // of out and a: f16 or bf16
    td_dtype b_dtype; // the same, or f32
    void *out;
    const void *a;
    const void *b;
    size_t count;
} td_half_arithmetic;

// Of some logits. A gap is `best` less a logit, and a weight is e^-gap.
typedef struct {
    float best;
    float total;   // of the weights; NaN if any logit is not finite
    float gaps;    // the sum of weight * gap
    float squares; // of weight * gap^2
    int32_t above; // how many are greater than `ranked`
} td_logit_sums;

typedef struct {
    const char *name;
    bool (*is_supported)(void);

    // For few rows: it reads the weights once. A row's result does not depend on the others.
    void (*multiply)(const td_product *product);

    // For many rows, which repay a copy of the weights in `scratch`: [features, TD_PACKED_DEPTH].
    // The features are a multiple of 32. It adds in another order than `multiply` does.
    void (*multiply_packed)(const td_product *product, float *scratch);

    // A row's result does not depend on the others.
    void (*mix)(const td_mixture *mixture);

    // For the first, b is [depth, columns], and the columns are a multiple of 16. For the second,
    // which is for few rows, b is [columns, depth], and the depth is a multiple of 16.
    void (*add_product)(const td_strided_product *product);
    void (*add_dot_products)(const td_strided_product *product);

    void (*combine_halves)(const td_half_arithmetic *arithmetic);

    void (*widen)(float *out, const void *in, td_dtype dtype, size_t count);
    void (*narrow)(void *out, const float *in, td_dtype dtype, size_t count);

    // The largest value that is not NaN, or -inf.
    float (*maximum)(const float *x, size_t count);

    // Of stored values: the largest |x|, which is NaN if any x is.
    float (*largest_magnitude)(const void *x, td_dtype dtype, size_t count);

    // Of stored values: sums[i] += scale * x[i]^2, and the sum of scales[i] * x[i]^2.
    void (*add_squares)(float *sums, const void *x, td_dtype dtype, float scale, size_t count);
    float (*sum_squares)(const void *x, td_dtype dtype, const float *scales, size_t count);

    // out = 2^((x - shift) * scale), and 0 for NaN. Returns the sum.
    float (*exponentiate)(float *out, const float *x, float shift, float scale, size_t count);

    // With no `ranked`, only `best` and `total` are set, to the same bits.
    td_logit_sums (*sum_logits)(const float *logits, size_t count, const float *ranked);

    // `count` is a multiple of 16.
    void (*activate)(float *x, td_activation activation, size_t count);

    // `count` is whole groups. The first takes TD_INT4_32 and TD_INT8_64. The second takes any
    // format that can hold these levels and offsets, and whose groups each have one scale.
    void (*quantize)(td_quantized_row out, const float *values, int count);
    void (*repack)(td_quantized_row out, const td_levels *in, int count);
    void (*dequantize)(float *out, td_weight matrix, int row);

    // The product of a quantized matrix takes any number of rows, which round_inputs has prepared
    // for its format in the room of `depth` floats each. The features are a multiple of 32. A row's
    // result does not depend on the others.
    void (*round_inputs)(float *out, const float *x, td_weight_format format, int depth);
    void (*multiply_quantized)(const td_product *product);
} td_vector_kernels;

// Every set in this build, fastest first, and then NULL. The last is supported everywhere.
extern const td_vector_kernels *const td_vector_sets[];

const td_vector_kernels *td_best_vector_kernels(void);

#endif
