// Checks and converts tensors.
#include "clients/c/tensors/tensor_value.h"

#include <assert.h>
#include <string.h>

#include "clients/c/errors.h"

static_assert((int)TENSORD_F64 == (int)TD_F64 && (int)TENSORD_BOOL8 == (int)TD_BOOL,
              "the dtypes are numbered alike");
static_assert(TENSORD_MAX_RANK == TD_MAX_RANK, "shapes are alike");

const char *tensord_dtype_name(tensord_dtype dtype)
{
    return dtype >= TENSORD_F64 && dtype <= TENSORD_BOOL8 ? td_dtype_name((td_dtype)dtype) : NULL;
}

static size_t bytes_of(const td_wire_tensor *wire)
{
    return td_tensor_bytes(&(td_tensor){.dtype = wire->dtype, .shape = wire->shape});
}

size_t tensord_tensor_bytes(const tensord_tensor *tensor)
{
    td_wire_tensor wire;
    return td_tensor_to_wire(&wire, tensor, NULL) == TENSORD_OK ? bytes_of(&wire) : 0;
}

tensord_status td_tensor_to_wire(td_wire_tensor *wire, const tensord_tensor *tensor,
                                 tensord_error *error)
{
    td_error cause;

    if (!tensord_dtype_name(tensor->dtype)) {
        return td_client_fail(error, TENSORD_INVALID_ARGUMENT,
                              "a tensor's dtype is %d; expected one such as TENSORD_F32",
                              (int)tensor->dtype);
    }
    if (tensor->rank < 0 || tensor->rank > TENSORD_MAX_RANK) {
        return td_client_fail(error, TENSORD_INVALID_ARGUMENT,
                              "a tensor's rank is %d; expected 0 to %d", tensor->rank,
                              TENSORD_MAX_RANK);
    }
    *wire = (td_wire_tensor){.dtype = (td_dtype)tensor->dtype, .shape.rank = tensor->rank};
    memcpy(wire->shape.dims, tensor->shape, (size_t)tensor->rank * sizeof(int64_t));
    if (td_check_shape(wire->dtype, &wire->shape, &cause) != TD_OK) {
        return td_client_fail_from(error, &cause);
    }
    const size_t size = bytes_of(wire);
    if (tensor->data || size == 0) {
        wire->data = (td_payload){.form = TD_PAYLOAD_INLINE, .size = size, .bytes = tensor->data};
    }
    return TENSORD_OK;
}

tensord_tensor td_tensor_from_wire(const td_wire_tensor *wire)
{
    tensord_tensor tensor = {.dtype = (tensord_dtype)wire->dtype, .rank = wire->shape.rank};

    memcpy(tensor.shape, wire->shape.dims, (size_t)tensor.rank * sizeof(int64_t));
    return tensor;
}
