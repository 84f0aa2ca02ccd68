// How long an op keeps a device busy, estimated from its shapes before it runs.
//
// An estimate follows the path that a GPU takes for the call, slow ones included, and errs on the
// long side. The CPU only needs it to tell short calls from long ones.
#ifndef TD_OPS_COST_H
#define TD_OPS_COST_H

#include "kernels/ops/op.h"

// How many of each a device does in a second. A product is one multiplication and addition.
typedef struct {
    double launches;
    double bytes;          // that are read or written in order
    double elements;       // that are scattered, or computed on in f64
    double keys;           // of 32 bits, sorted
    double half_products;  // in a tuned matrix product of 16-bit floats
    double float_products; // and so on
    double double_products;
    double plain_products; // where each thread sums its own results
    double serial_steps;   // of one such thread
} td_device_speed;

// One core of a modest processor.
td_device_speed td_cpu_speed(bool has_blas);

// An A100's, scaled. `double_ratio` is how many times slower its f64 is than its f32.
td_device_speed td_gpu_speed(int multiprocessors, int double_ratio);

// It takes a call that has passed its shape rule.
double td_op_seconds(const td_op_call *call, const td_device_speed *speed);

// For one sequence through all of a model's layers, and its head.
double td_forward_seconds(const td_model_view *model, int64_t time, const td_device_speed *speed);

// A plain kernel is as slow as all of its products, or as the steps of its busiest thread.
double td_plain_seconds(double products, double steps, const td_device_speed *speed);

// Fails with TD_TOO_LARGE if the estimate is past the limit. A limit of 0 is none.
td_status td_check_op_seconds(double seconds, double limit, td_error *error);

#endif
