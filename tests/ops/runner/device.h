// The little that the runner needs of a back end. Each call ends the program if the device fails.
#ifndef TD_TESTS_OPS_DEVICE_H
#define TD_TESTS_OPS_DEVICE_H

#include "kernels/ops/op.h"

typedef struct {
    void (*open)(void);
    void (*close)(void);

    // The ways in which it can run an op, by index, and then NULL.
    const char *(*variant)(int index);

    char *(*allocate)(size_t bytes); // aligned to 256 bytes
    void (*release)(void *block);
    void (*fill)(void *block, int byte, size_t bytes);
    void (*copy)(void *to, const void *from, size_t bytes); // either may be the host's

    // Returns when the op has ended. A GPU runs it `captured` in a graph.
    td_status (*run)(td_op_call *call, int variant, bool captured, td_error *error);
} test_device;

extern const test_device cpu_device;
extern const test_device cuda_device;

_Noreturn void give_up(const char *reason);

#endif
