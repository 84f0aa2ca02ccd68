// A safetensors file: [header]. The tensors of one that parses must cover its data exactly, and
// tensorctl must load each one or say why not.
#include "proto/core/safetensors.h"

#include "clients/cli/op/read_tensor.h"
#include "proto/core/tensor.h"
#include "tests/fuzz/files.h"

static void check_tensor(const td_safetensor *tensor)
{
    td_safetensor typed;
    __int128 bits = td_safetensor_read_dtype(&typed, tensor->dtype_name);

    REQUIRE(bits > 0 && typed.dtype == tensor->dtype);
    REQUIRE(tensor->dtype == TD_DTYPE_NONE || bits == 8 * td_dtype_size(tensor->dtype));
    REQUIRE(tensor->rank >= 0 && tensor->rank <= TD_SAFETENSORS_MAX_RANK);
    for (int axis = 0; axis < tensor->rank; axis++) {
        REQUIRE(tensor->shape[axis] >= 0);
        bits *= tensor->shape[axis];
    }
    REQUIRE(bits == (__int128)tensor->size * 8);
}

static void check_layout(const td_safetensors *file, const char *bytes, size_t size)
{
    uint64_t header_size;

    memcpy(&header_size, bytes, sizeof header_size);
    const char *data = bytes + sizeof header_size + header_size;
    size_t unclaimed = (size_t)(bytes + size - data);

    for (size_t i = 0; i < file->count; i++) {
        const td_safetensor *tensor = &file->tensors[i];

        check_tensor(tensor);
        REQUIRE(td_safetensors_find(file, tensor->name) == tensor);
        REQUIRE(tensor->data == data + tensor->offset && tensor->size <= unclaimed);
        REQUIRE(tensor->offset + tensor->size <= (size_t)(bytes + size - data));
        unclaimed -= tensor->size;
        for (const td_safetensor *other = file->tensors; other < tensor; other++) {
            REQUIRE(other->offset + other->size <= tensor->offset ||
                    tensor->offset + tensor->size <= other->offset);
        }
    }
    REQUIRE(unclaimed == 0);
}

// `expected` is NULL to load a file without naming a tensor.
static void check_load(const char *path, const td_safetensor *expected)
{
    td_file_tensor loaded = {0};
    td_error error;
    const td_status status =
        td_read_tensor(&loaded, path, expected ? expected->name : NULL, (td_text){"x", 1}, &error);

    if (fuzz_accepted(status, &error) && expected) {
        const tensord_tensor *tensor = &loaded.tensor;

        REQUIRE(tensor->rank == expected->rank);
        REQUIRE(memcmp(tensor->shape, expected->shape, tensor->rank * sizeof(int64_t)) == 0);
        REQUIRE(expected->dtype == TD_DTYPE_NONE ||
                ((td_dtype)tensor->dtype == expected->dtype &&
                 memcmp(tensor->data, expected->data, expected->size) == 0));
    }
    td_file_tensor_free(&loaded);
}

static void check_file(const char *bytes, size_t size)
{
    const char *path = fuzz_write("input", bytes, size);
    td_safetensors file;
    td_error error;

    if (fuzz_accepted(td_safetensors_parse(&file, bytes, size, &error), &error)) {
        check_layout(&file, bytes, size);
        if (file.count > 0) {
            check_load(path, &file.tensors[size % file.count]);
        }
        td_safetensors_free(&file);
    }
    check_load(path, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    td_buffer file = {0};
    fuzz_tree tree;

    fuzz_tree_read(&tree, data, size);
    const msgpack_object *header = fuzz_item(fuzz_item(&tree.root, 0), 0);
    if (header) {
        fuzz_append_safetensors(&file, header);
    }
    char *bytes = fuzz_copy(file.data, file.size);
    check_file(bytes, file.size);

    td_free(bytes);
    td_buffer_free(&file);
    fuzz_tree_free(&tree);
    return 0;
}
