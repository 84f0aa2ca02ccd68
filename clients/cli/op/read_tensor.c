// Opens tensor files.
#include "clients/cli/op/read_tensor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clients/cli/op/npy.h"
#include "clients/cli/output.h"
#include "proto/core/safetensors.h"
#include "proto/wire/message.h"

#define NAMES_SHOWN 5

// Returns an errno, or 0.
static int read_descriptor(td_text *bytes, td_file_tensor *loaded, int descriptor)
{
    struct stat file;
    char block[1 << 16];
    ssize_t size;

    if (fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode) && file.st_size > 0) {
        void *mapping = mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        if (mapping != MAP_FAILED) {
            *bytes = loaded->mapping = (td_text){mapping, (size_t)file.st_size};
            return 0;
        }
    }
    while ((size = read(descriptor, block, sizeof block)) > 0 && !loaded->piped.failed) {
        td_buffer_append(&loaded->piped, block, (size_t)size);
    }
    *bytes = (td_text){loaded->piped.data, loaded->piped.size};
    return size < 0 ? errno : loaded->piped.failed ? ENOMEM : 0;
}

static td_status read_file(td_text *bytes, td_file_tensor *loaded, const char *path,
                           td_error *error)
{
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);

    if (descriptor < 0) {
        return td_fail(error, TD_NOT_FOUND, "%s", strerror(errno));
    }
    const int cause = read_descriptor(bytes, loaded, descriptor);
    close(descriptor);
    return cause ? td_fail(error, TD_NOT_FOUND, "%s", strerror(cause)) : TD_OK;
}

static td_status pick(const td_safetensor **picked, const td_safetensors *file, const char *name,
                      td_text usual_name, td_error *error)
{
    char names[400] = "";

    for (size_t i = 0; i < file->count; i++) {
        const char *each = file->tensors[i].name;
        if (name ? strcmp(each, name) == 0 : file->count == 1 || td_text_equals(usual_name, each)) {
            *picked = &file->tensors[i];
            return TD_OK;
        }
        const size_t used = strlen(names);
        if (i <= NAMES_SHOWN) {
            snprintf(names + used, sizeof names - used, "%s%.60s", i > 0 ? ", " : "",
                     i < NAMES_SHOWN ? each : "...");
        }
    }
    if (file->count == 0) {
        return td_fail(error, TD_NOT_FOUND, "it has no tensors");
    }
    if (name) {
        return td_fail(error, TD_NOT_FOUND, "it has no tensor '%.200s'; it has %s", name, names);
    }
    return td_fail(error, TD_INVALID_ARGUMENT, "it has %s tensors (%s); pick one with FILE:NAME",
                   td_count_text((int64_t)file->count).text, names);
}

static td_status describe(td_array *array, const td_safetensor *tensor, td_error *error)
{
    const char *type = tensor->dtype_name;
    const bool is_integer = type[0] == 'I' || type[0] == 'U';

    *array = (td_array){
        .dtype = tensor->dtype,
        .item_size = td_dtype_size(tensor->dtype),
        .shape.rank = tensor->rank,
        .bytes = tensor->data,
    };
    memcpy(array->shape.dims, tensor->shape, sizeof tensor->shape);
    if (tensor->dtype == TD_DTYPE_NONE &&
        !(is_integer &&
          td_array_set_type(array, type[0] == 'I' ? 'i' : 'u', strtoul(type + 1, NULL, 10) / 8))) {
        return td_fail(error, TD_UNSUPPORTED, "tensor '%.200s' is %s, which tensord does not have",
                       tensor->name, type);
    }
    return td_check_shape(array->dtype, &array->shape, error);
}

static td_status parse_safetensors(td_array *array, td_text bytes, const char *name,
                                   td_text usual_name, td_error *error)
{
    const td_safetensor *tensor;
    td_safetensors file;

    TD_TRY(td_safetensors_parse(&file, bytes.data, bytes.size, error));
    td_status status = pick(&tensor, &file, name, usual_name, error);
    if (status == TD_OK) {
        status = describe(array, tensor, error);
    }
    td_safetensors_free(&file);
    return status;
}

static td_status parse(td_array *array, td_text bytes, const char *name, td_text usual_name,
                       td_error *error)
{
    const size_t json_at = sizeof(uint64_t);

    if (td_starts_with(bytes, td_text_from(TD_NPY_MAGIC))) {
        return name ? td_fail(error, TD_INVALID_ARGUMENT,
                              "a .npy file has no names; leave out ':%.200s'", name)
                    : td_npy_parse(array, bytes, error);
    }
    if (bytes.size > json_at && bytes.data[json_at] == '{') {
        return parse_safetensors(array, bytes, name, usual_name, error);
    }
    if (td_starts_with(bytes, td_text_from("PK\3\4"))) {
        return td_fail(error, TD_UNSUPPORTED,
                       "it is a zip archive, such as .npz or PyTorch's .pt; unzip an .npz for its "
                       ".npy files, or save the tensors as .safetensors");
    }
    if (td_starts_with(bytes, td_text_from("version https://git-lfs"))) {
        return td_fail(error, TD_INVALID_ARGUMENT, "it is a Git LFS pointer; run 'git lfs pull'");
    }
    return td_fail(error, TD_INVALID_ARGUMENT,
                   bytes.size == 0 ? "the file is empty" : "it is neither .npy nor .safetensors");
}

td_status td_read_tensor(td_file_tensor *loaded, const char *path, const char *name,
                         td_text usual_name, td_error *error)
{
    td_text bytes = {0};
    td_array array;

    if (read_file(&bytes, loaded, path, error) || parse(&array, bytes, name, usual_name, error) ||
        td_array_to_tensor(&loaded->tensor, &loaded->converted, &array, error)) {
        return td_error_prefix(error, "cannot read %s", path);
    }
    return TD_OK;
}

void td_file_tensor_free(td_file_tensor *loaded)
{
    if (loaded->mapping.data) {
        munmap((void *)loaded->mapping.data, loaded->mapping.size);
    }
    td_buffer_free(&loaded->piped);
    td_free(loaded->converted);
}
