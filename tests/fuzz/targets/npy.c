// A .npy file. Each element of one that loads must be where its header says, and the tensor must
// survive being saved and loaded again.
#include "clients/cli/op/npy.h"

#include "proto/core/alloc.h"
#include "tests/fuzz/fuzz.h"

#define MAGIC_SIZE (sizeof TD_NPY_MAGIC - 1)

static uint64_t read_item(const void *items, size_t index, size_t size, bool is_big_endian)
{
    const uint8_t *item = (const uint8_t *)items + index * size;
    uint64_t value = 0;

    for (size_t i = 0; i < size; i++) {
        value = value << 8 | item[is_big_endian ? i : size - 1 - i];
    }
    return value;
}

static int64_t with_sign(uint64_t value, size_t size)
{
    REQUIRE(size >= 1 && size <= 8);
    const uint64_t sign = 1ull << (8 * size - 1);

    return (int64_t)((value ^ sign) - sign);
}

// Where the file has the element that row-major order puts at `index`.
static size_t place_in_file(const td_array *array, size_t index)
{
    size_t place = 0;

    if (!array->is_column_major) {
        return index;
    }
    for (int axis = array->shape.rank - 1; axis >= 0; axis--) {
        const size_t length = (size_t)array->shape.dims[axis];
        place = place * length + index % length;
        index /= length;
    }
    return place;
}

static void check_elements(const tensord_tensor *tensor, const td_array *array, size_t count)
{
    const size_t size = td_dtype_size(array->dtype);

    for (size_t i = 0; i < count; i++) {
        const uint64_t loaded = read_item(tensor->data, i, size, false);
        const uint64_t stored = read_item(array->bytes, place_in_file(array, i), array->item_size,
                                          array->is_big_endian);
        REQUIRE(array->is_signed ? with_sign(loaded, size) == with_sign(stored, array->item_size)
                                 : loaded == stored);
    }
}

static void check_saved(const tensord_tensor *tensor, const td_array *array, size_t count)
{
    td_buffer file = {0};
    td_array saved;
    td_error error;

    REQUIRE(td_npy_header(&file, tensor, &error) == TD_OK && file.size % 64 == 0);
    const size_t header_size = file.size;
    td_buffer_append(&file, tensor->data, count * td_dtype_size(array->dtype));

    REQUIRE(td_npy_parse(&saved, (td_text){file.data, file.size}, &error) == TD_OK);
    REQUIRE(saved.dtype == array->dtype && td_same_shape(&saved.shape, &array->shape));
    REQUIRE(!saved.is_big_endian && !saved.is_column_major);
    REQUIRE(saved.bytes == file.data + header_size);
    td_buffer_free(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const td_text file = {(const char *)data, size};
    tensord_tensor tensor;
    td_array array;
    td_error error;
    void *converted;

    if (size < MAGIC_SIZE || memcmp(data, TD_NPY_MAGIC, MAGIC_SIZE) != 0 ||
        !fuzz_accepted(td_npy_parse(&array, file, &error), &error)) {
        return 0;
    }
    const size_t count = (size_t)td_count_between(&array.shape, 0, array.shape.rank);
    REQUIRE(array.bytes + count * array.item_size == file.data + size);

    REQUIRE(td_array_to_tensor(&tensor, &converted, &array, &error) == TD_OK);
    check_elements(&tensor, &array, count);
    check_saved(&tensor, &array, count);
    td_free(converted);
    return 0;
}
