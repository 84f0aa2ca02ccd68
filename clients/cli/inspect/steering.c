// Reads a steering vector from its file.
#include "clients/cli/inspect/steering.h"

#include <stdlib.h>
#include <string.h>

#include "clients/cli/op/read_tensor.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"
#include "proto/core/tensor.h"

static double float_at(const tensord_tensor *tensor, size_t index)
{
    const size_t size = tensor->dtype == TENSORD_F64 ? 8 : tensor->dtype == TENSORD_F32 ? 4 : 2;
    union {
        double f64;
        float f32;
        uint16_t half;
    } element;

    memcpy(&element, (const char *)tensor->data + index * size, size);
    return size == 8                      ? element.f64
           : size == 4                    ? element.f32
           : tensor->dtype == TENSORD_F16 ? td_f16_to_float(element.half)
                                          : td_bf16_to_float(element.half);
}

static td_status take_vector(td_steering_flags *given, const tensord_tensor *tensor,
                             td_error *error)
{
    td_shape shape = {.rank = tensor->rank};

    memcpy(shape.dims, tensor->shape, sizeof shape.dims);
    if (tensor->dtype > TENSORD_BF16 || shape.rank == 0 ||
        td_count_between(&shape, 0, shape.rank - 1) != 1) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s holds %s %s, expected one row of floats",
                       given->path, tensord_dtype_name(tensor->dtype), td_shape_text(&shape).text);
    }
    given->steering.width = (size_t)shape.dims[shape.rank - 1];
    given->steering.vector = given->vector = TD_NEW(float, given->steering.width);
    if (!given->vector) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < given->steering.width; i++) {
        given->vector[i] = (float)(float_at(tensor, i) * (given->has_scale ? given->scale : 1));
    }
    return TD_OK;
}

td_status td_read_steering_flags(const tensord_steering **steering, td_steering_flags *given,
                                 td_error *error)
{
    td_file_tensor file = {0};
    char *end;

    *steering = NULL;
    if (!given->path && !given->layer && !given->has_scale) {
        return TD_OK;
    }
    if (!given->path || !given->layer) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "steering needs both --steer FILE and --steer-layer N");
    }
    given->steering.layer = strtoll(given->layer, &end, 10);
    if (end == given->layer || *end) {
        return td_fail(error, TD_INVALID_ARGUMENT, "--steer-layer takes a whole number, not '%s'",
                       given->layer);
    }

    td_status status = td_read_tensor(&file, given->path, NULL, td_text_from("vector"), error);
    status = status == TD_OK ? take_vector(given, &file.tensor, error) : status;
    td_file_tensor_free(&file);
    *steering = &given->steering;
    return status == TD_OK ? TD_OK : td_error_prefix(error, "--steer");
}

void td_steering_flags_free(td_steering_flags *given)
{
    td_free(given->vector);
}
