// Reorders, swaps and widens elements.
#include "clients/cli/op/array.h"

#include "proto/core/alloc.h"

bool td_array_set_type(td_array *array, char kind, size_t item_size)
{
    static const struct {
        char kind;
        size_t item_size;
        td_dtype dtype;
    } types[] = {
        {'f', 8, TD_F64}, {'f', 4, TD_F32}, {'f', 2, TD_F16},  {'i', 8, TD_I64},
        {'i', 4, TD_I32}, {'i', 2, TD_I32}, {'i', 1, TD_I32},  {'u', 4, TD_I64},
        {'u', 2, TD_I32}, {'u', 1, TD_U8},  {'b', 1, TD_BOOL},
    };

    for (size_t i = 0; i < TD_COUNT(types); i++) {
        if (types[i].kind == kind && types[i].item_size == item_size) {
            array->dtype = types[i].dtype;
            array->item_size = item_size;
            array->is_signed = kind == 'i';
            return true;
        }
    }
    return false;
}

static void convert_item(unsigned char *out, size_t size, const td_array *array, size_t index)
{
    const unsigned char *item = (const unsigned char *)array->bytes + index * array->item_size;
    const size_t last = array->item_size - 1;

    for (size_t i = 0; i <= last; i++) {
        out[i] = item[array->is_big_endian ? last - i : i];
    }
    for (size_t i = last + 1; i < size; i++) {
        out[i] = array->is_signed && out[last] >= 0x80 ? 0xFF : 0;
    }
}

// Walks the output in row-major order, as an odometer does.
static void convert(unsigned char *out, const td_array *array, size_t count)
{
    const td_shape *shape = &array->shape;
    const size_t size = td_dtype_size(array->dtype);
    int64_t position[TD_MAX_RANK] = {0};
    int64_t strides[TD_MAX_RANK] = {0};
    int64_t source = 0;

    for (int axis = 0; axis < shape->rank; axis++) {
        strides[axis] = array->is_column_major ? td_count_between(shape, 0, axis)
                                               : td_count_between(shape, axis + 1, shape->rank);
    }
    for (size_t i = 0; i < count; i++) {
        convert_item(out + i * size, size, array, (size_t)source);
        for (int axis = shape->rank - 1; axis >= 0; axis--) {
            source += strides[axis];
            if (++position[axis] < shape->dims[axis]) {
                break;
            }
            source -= position[axis] * strides[axis];
            position[axis] = 0;
        }
    }
}

td_status td_array_to_tensor(tensord_tensor *tensor, void **converted, const td_array *array,
                             td_error *error)
{
    const size_t count = (size_t)td_count_between(&array->shape, 0, array->shape.rank);
    const size_t size = td_dtype_size(array->dtype);

    *converted = NULL;
    *tensor = (tensord_tensor){
        .dtype = (tensord_dtype)array->dtype, .rank = array->shape.rank, .data = array->bytes};
    memcpy(tensor->shape, array->shape.dims, sizeof tensor->shape);
    if (!array->is_big_endian && !array->is_column_major && array->item_size == size) {
        return TD_OK;
    }
    tensor->data = *converted = td_alloc_raw(count, size);
    if (!*converted) {
        return td_fail_memory(error);
    }
    convert(*converted, array, count);
    return TD_OK;
}
