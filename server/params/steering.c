// Reads a steering vector from a list of numbers or a tensor, and scales it.
#include "server/params/steering.h"

#include <math.h>

#include "proto/wire/message.h"
#include "proto/wire/tensor.h"

// Far above any model's width.
#define MAX_VALUES ((size_t)1 << 20)

// A norm sums the squares of a row in f32, and would give zeros if that overflowed.
#define MAX_SIZE 1e15

static bool is_float(td_dtype dtype)
{
    return dtype == TD_F64 || dtype == TD_F32 || dtype == TD_F16 || dtype == TD_BF16;
}

static double element_of(const td_wire_tensor *tensor, size_t index)
{
    const size_t size = td_dtype_size(tensor->dtype);
    union {
        double f64;
        float f32;
        uint16_t half;
    } element;

    memcpy(&element, tensor->data.bytes + index * size, size);
    return tensor->dtype == TD_F64   ? element.f64
           : tensor->dtype == TD_F32 ? element.f32
           : tensor->dtype == TD_F16 ? td_f16_to_float(element.half)
                                     : td_bf16_to_float(element.half);
}

static td_status read_tensor(td_wire_tensor *tensor, size_t *count, const msgpack_object *value,
                             td_error *error)
{
    TD_TRY(td_wire_tensor_read(tensor, value, TD_REFUSE_UNKNOWN, error));
    TD_TRY(td_wire_tensor_check_data(tensor, error));
    if (!is_float(tensor->dtype) || tensor->data.form != TD_PAYLOAD_INLINE) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "expected a tensor of floats, with its data in the message");
    }
    *count = tensor->data.size / td_dtype_size(tensor->dtype);
    if (tensor->shape.rank == 0 || (size_t)tensor->shape.dims[tensor->shape.rank - 1] != *count) {
        return td_fail(error, TD_INVALID_ARGUMENT, "shape is %s, expected one row",
                       td_shape_text(&tensor->shape).text);
    }
    return TD_OK;
}

static td_status read_vector(td_steering *steering, const msgpack_object *value, double scale,
                             td_arena *arena, td_error *error)
{
    const bool is_list = value && value->type == MSGPACK_OBJECT_ARRAY;
    td_wire_tensor tensor;

    if (is_list) {
        steering->count = value->via.array.size;
    } else if (!value || value->type != MSGPACK_OBJECT_MAP) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "vector is %s, expected a list of numbers or a tensor {dtype, shape, data}",
                       value ? td_value_type(value) : "missing");
    } else if (read_tensor(&tensor, &steering->count, value, error) != TD_OK) {
        return td_error_prefix(error, "vector");
    }
    TD_TRY(td_check_item_count("vector", steering->count, MAX_VALUES, error));

    float *vector = td_arena_alloc(arena, steering->count, sizeof *vector);
    if (!vector) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < steering->count; i++) {
        double given = is_list ? 0 : element_of(&tensor, i);

        if (is_list && !td_value_real(&given, &value->via.array.ptr[i])) {
            return td_fail(error, TD_INVALID_ARGUMENT, "vector[%zu] is %s, expected a number", i,
                           td_value_type(&value->via.array.ptr[i]));
        }
        if (!(fabs(given * scale) <= MAX_SIZE)) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "scale * vector[%zu] is %g, expected a number from %g to %g", i,
                           given * scale, -MAX_SIZE, MAX_SIZE);
        }
        vector[i] = (float)(given * scale);
    }
    steering->vector = vector;
    return TD_OK;
}

static td_status read_fields(const td_argument *argument, td_error *error)
{
    static const char *const keys[] = {"layer", "vector", "scale"};
    const msgpack_object *fields[TD_COUNT(keys)];
    td_steering *steering = argument->field;
    double scale = 1;

    TD_TRY(td_fields_read(fields, keys, TD_COUNT(keys), argument->value, TD_REFUSE_UNKNOWN, error));
    if (!fields[0] || !td_value_int(&steering->layer, fields[0])) {
        return td_fail(error, TD_INVALID_ARGUMENT, "layer is %s, expected an integer",
                       fields[0] ? td_value_type(fields[0]) : "missing");
    }
    if (fields[2] && !td_value_real(&scale, fields[2])) {
        return td_fail(error, TD_INVALID_ARGUMENT, "scale is %s, expected a number",
                       td_value_type(fields[2]));
    }
    return read_vector(steering, fields[1], scale, argument->reading->arena, error);
}

td_status td_read_steering(const td_argument *argument, td_error *error)
{
    return read_fields(argument, error) == TD_OK
               ? TD_OK
               : td_error_prefix(error, "%s", argument->param->name);
}
