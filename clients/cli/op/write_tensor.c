// Writes tensor files, each whole or not at all.
#include "clients/cli/op/write_tensor.h"

#include <ctype.h>
#include <errno.h>
#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clients/cli/op/npy.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"

typedef struct {
    char *target;    // the path, with a link followed
    char *temporary; // NULL unless it exists
} draft;

static bool ends_with(const char *path, const char *suffix)
{
    const size_t size = strlen(path);
    return size >= strlen(suffix) && strcasecmp(path + size - strlen(suffix), suffix) == 0;
}

static td_status fail_write(td_error *error, const char *path, int cause)
{
    return td_fail(error, TD_INVALID_ARGUMENT, "cannot write %s: %s", path, strerror(cause));
}

tensord_status td_fetch_tensor(tensord_tensor *tensor, tensord_client *client, const char *name,
                               tensord_error *error)
{
    void *memory;

    if (tensord_get(tensor, client, name, NULL, 0, error) ||
        tensord_share(&memory, client, tensord_tensor_bytes(tensor), error)) {
        return error->status;
    }
    return tensord_get(tensor, client, name, memory, tensord_tensor_bytes(tensor), error);
}

bool td_is_safetensors_path(const char *path)
{
    return ends_with(path, ".safetensors");
}

td_status td_check_output_paths(const char *const *paths, size_t path_count, size_t tensor_count,
                                td_error *error)
{
    struct stat old;

    for (size_t i = 0; i < path_count; i++) {
        const bool exists = stat(paths[i], &old) == 0;
        if (!ends_with(paths[i], ".npy") && !td_is_safetensors_path(paths[i])) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "the output %s must end in .npy or .safetensors", paths[i]);
        }
        if (exists && !S_ISREG(old.st_mode)) {
            return td_fail(error, TD_INVALID_ARGUMENT, "the output %s is not a file", paths[i]);
        }
        if (exists && access(paths[i], W_OK) < 0) {
            return fail_write(error, paths[i], errno);
        }
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (strcmp(paths[earlier], paths[i]) == 0) {
                return td_fail(error, TD_INVALID_ARGUMENT, "the output %s is given twice",
                               paths[i]);
            }
        }
    }
    if (path_count != tensor_count && !(path_count == 1 && td_is_safetensors_path(paths[0]))) {
        return td_fail(
            error, TD_INVALID_ARGUMENT,
            "the call has %zu output%s; give --output for each, or one .safetensors file",
            tensor_count, tensor_count == 1 ? "" : "s");
    }
    return TD_OK;
}

static json_t *safetensors_entry(const tensord_tensor *tensor, json_int_t offset)
{
    json_t *shape = json_array();
    char dtype[8] = "";

    for (size_t i = 0; tensord_dtype_name(tensor->dtype)[i]; i++) {
        dtype[i] = (char)toupper(tensord_dtype_name(tensor->dtype)[i]);
    }
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (json_array_append_new(shape, json_integer(tensor->shape[axis])) < 0) {
            json_decref(shape);
            return NULL;
        }
    }
    return json_pack("{s:s, s:o, s:[I, I]}", "dtype", dtype, "shape", shape, "data_offsets", offset,
                     offset + (json_int_t)tensord_tensor_bytes(tensor));
}

// Wider elements come first, so that every tensor is aligned.
static int by_width(const void *left, const void *right)
{
    const size_t a = td_dtype_size((td_dtype)((const td_named_tensor *)left)->tensor.dtype);
    const size_t b = td_dtype_size((td_dtype)((const td_named_tensor *)right)->tensor.dtype);
    return (a < b) - (a > b);
}

static td_status safetensors_header(td_buffer *out, const td_named_tensor *tensors, size_t count,
                                    td_error *error)
{
    json_t *header = json_object();
    json_int_t offset = 0;
    bool failed = false;

    for (size_t i = 0; i < count; i++) {
        failed |= json_object_setn_new(header, tensors[i].name.data, tensors[i].name.size,
                                       safetensors_entry(&tensors[i].tensor, offset)) < 0;
        offset += (json_int_t)tensord_tensor_bytes(&tensors[i].tensor);
    }
    char *text = failed ? NULL : json_dumps(header, JSON_COMPACT);
    json_decref(header);
    if (!text) {
        return td_fail_memory(error);
    }
    const uint64_t size = TD_ROUND_UP(strlen(text), sizeof size);
    td_buffer_append(out, &size, sizeof size);
    td_buffer_append(out, text, strlen(text));
    td_buffer_append(out, "        ", size - strlen(text));
    free(text);
    return out->failed ? td_fail_memory(error) : TD_OK;
}

static bool write_all(int descriptor, const char *bytes, size_t size)
{
    while (size > 0) {
        const ssize_t written = write(descriptor, bytes, size);
        if (written < 0) {
            return false;
        }
        bytes += written;
        size -= (size_t)written;
    }
    return true;
}

static mode_t mode_for(const char *target)
{
    const mode_t mask = umask(0);
    struct stat old;

    umask(mask);
    return stat(target, &old) == 0 ? old.st_mode & 0777 : 0666 & ~mask;
}

static td_status write_draft(draft *file, const char *path, const td_buffer *header,
                             const td_named_tensor *tensors, size_t count, td_error *error)
{
    char *real = realpath(path, NULL);
    file->target = td_format("%s", real ? real : path);
    free(real);

    const char *slash = file->target ? strrchr(file->target, '/') : NULL;
    const int folder = slash ? (int)(slash + 1 - file->target) : 0;
    char *name = file->target ? td_format("%.*s.tensorctl-XXXXXX", folder, file->target) : NULL;
    const int descriptor = name ? mkstemp(name) : -1;
    if (descriptor < 0) {
        const int cause = errno;
        td_free(name);
        return fail_write(error, path, cause);
    }
    file->temporary = name;

    bool is_written = write_all(descriptor, header->data, header->size);
    for (size_t i = 0; is_written && i < count; i++) {
        const tensord_tensor *tensor = &tensors[i].tensor;
        is_written = write_all(descriptor, tensor->data, tensord_tensor_bytes(tensor));
    }
    const int cause = is_written && fsync(descriptor) == 0 ? 0 : errno;
    fchmod(descriptor, mode_for(file->target)); // some file systems have no modes
    close(descriptor);
    return cause ? fail_write(error, path, cause) : TD_OK;
}

static td_status draft_file(draft *file, const char *path, td_named_tensor *tensors, size_t count,
                            td_error *error)
{
    td_buffer header = {0};

    qsort(tensors, count, sizeof *tensors, by_width);
    td_status status = ends_with(path, ".npy") ? td_npy_header(&header, &tensors->tensor, error)
                                               : safetensors_header(&header, tensors, count, error);
    status = status == TD_OK ? write_draft(file, path, &header, tensors, count, error)
                             : td_error_prefix(error, "cannot write %s", path);
    td_buffer_free(&header);
    return status;
}

td_status td_write_tensors(const char *const *paths, size_t path_count, td_named_tensor *tensors,
                           size_t tensor_count, td_error *error)
{
    draft *drafts = TD_NEW(draft, path_count);
    td_status status = TD_OK;
    sigset_t every;
    sigset_t before;

    if (!drafts) {
        return td_fail_memory(error);
    }
    signal(SIGXFSZ, SIG_IGN); // so that a limit on file size is an error like a full disk
    sigfillset(&every);
    sigprocmask(SIG_BLOCK, &every, &before); // so that Ctrl-C leaves no draft behind

    for (size_t i = 0; i < path_count && status == TD_OK; i++) {
        status = draft_file(&drafts[i], paths[i], tensors + i, tensor_count / path_count, error);
    }
    for (size_t i = 0; i < path_count; i++) {
        if (status == TD_OK && rename(drafts[i].temporary, drafts[i].target) < 0) {
            status = fail_write(error, paths[i], errno);
        }
        if (status != TD_OK && drafts[i].temporary) {
            unlink(drafts[i].temporary);
        }
        td_free(drafts[i].target);
        td_free(drafts[i].temporary);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    td_free(drafts);
    return status;
}

// A float has the digits that tell it from its neighbours.
static void print_element(const tensord_tensor *tensor, int64_t index)
{
    const void *data = tensor->data;

    switch (tensor->dtype) {
    case TENSORD_F64:
        printf("%.17g", ((const double *)data)[index]);
        break;
    case TENSORD_F32:
        printf("%.9g", ((const float *)data)[index]);
        break;
    case TENSORD_F16:
        printf("%.5g", td_f16_to_float(((const uint16_t *)data)[index]));
        break;
    case TENSORD_BF16:
        printf("%.4g", td_bf16_to_float(((const uint16_t *)data)[index]));
        break;
    case TENSORD_I64:
        printf("%lld", (long long)((const int64_t *)data)[index]);
        break;
    case TENSORD_I32:
        printf("%d", ((const int32_t *)data)[index]);
        break;
    default:
        printf("%d", ((const uint8_t *)data)[index]);
    }
}

void td_print_tensor(const td_named_tensor *named)
{
    const tensord_tensor *tensor = &named->tensor;
    td_shape shape = {.rank = tensor->rank};

    memcpy(shape.dims, tensor->shape, sizeof shape.dims);
    const int64_t count = td_count_between(&shape, 0, shape.rank);
    const int64_t width = shape.rank > 0 ? shape.dims[shape.rank - 1] : 1;

    fputs("# ", stdout);
    td_print_label(stdout, named->name);
    printf(": %s %s\n", tensord_dtype_name(tensor->dtype), td_shape_text(&shape).text);
    for (int64_t i = 0; i < count; i++) {
        print_element(tensor, i);
        putchar((i + 1) % width == 0 ? '\n' : ' ');
    }
}
