// Opens, checks and extends the .npy output of `tensorctl embed`.
#include "clients/cli/embed/vector_file.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clients/cli/op/npy.h"
#include "proto/core/alloc.h"

#define HEADER_SIZE 128               // for any two axes, as a header is padded to 64 bytes
#define BUFFER_SIZE ((size_t)1 << 19) // most of a batch

static td_status cannot(const char *verb, const td_vector_file *file, td_error *error)
{
    return td_fail(error, TD_INTERNAL, "cannot %s %s: %s", verb, file->path, strerror(errno));
}

static off_t size_with(const td_vector_file *file, int64_t rows)
{
    return HEADER_SIZE + rows * (off_t)(file->width * sizeof(float));
}

static td_status make_header(td_vector_file *file, int64_t rows, td_error *error)
{
    const tensord_tensor shape = {TENSORD_F32, 2, .shape = {rows, (int64_t)file->width}};

    td_buffer_truncate(&file->header, 0);
    return td_npy_header(&file->header, &shape, error);
}

static td_status write_header(td_vector_file *file, td_error *error)
{
    TD_TRY(make_header(file, file->rows, error));
    return pwrite(fileno(file->stream), file->header.data, HEADER_SIZE, 0) == HEADER_SIZE
               ? TD_OK
               : cannot("write", file, error);
}

static td_status check_header(td_vector_file *file, td_error *error)
{
    char stored[HEADER_SIZE + 1] = "";

    if (pread(fileno(file->stream), stored, HEADER_SIZE, 0) < 0) {
        return cannot("read", file, error);
    }
    const char *shape = memchr(stored, '(', HEADER_SIZE);

    TD_TRY(make_header(file, shape ? strtoll(shape + 1, NULL, 10) : 0, error));
    if (memcmp(stored, file->header.data, HEADER_SIZE) != 0) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "it is not what this command writes, with vectors of %s values",
                       td_count_text((int64_t)file->width).text);
    }
    return TD_OK;
}

static td_status open_stream(td_vector_file *file, const char *mode, td_error *error)
{
    file->buffer = td_alloc_raw(BUFFER_SIZE, 1);
    if (!file->buffer) {
        return td_fail_memory(error);
    }
    file->stream = fopen(file->path, mode);
    if (!file->stream) {
        return cannot("write", file, error);
    }
    setvbuf(file->stream, file->buffer, _IOFBF, BUFFER_SIZE);
    return TD_OK;
}

td_status td_vector_file_open(td_vector_file *file, const char *path, size_t width, td_error *error)
{
    struct stat found;

    *file = (td_vector_file){.path = path, .width = width};
    if (stat(path, &found) != 0 || found.st_size == 0) {
        return TD_OK;
    }
    TD_TRY(open_stream(file, "r+e", error));
    TD_TRY(check_header(file, error));
    file->rows = (found.st_size - HEADER_SIZE) / (size_with(file, 1) - HEADER_SIZE);
    return TD_OK;
}

td_status td_vector_file_continue(td_vector_file *file, int64_t rows, td_error *error)
{
    if (!file->stream) {
        TD_TRY(open_stream(file, "we", error));
    }
    file->rows = rows;
    TD_TRY(write_header(file, error));
    if (ftruncate(fileno(file->stream), size_with(file, rows)) != 0 ||
        fseeko(file->stream, 0, SEEK_END) != 0) {
        return cannot("write", file, error);
    }
    return TD_OK;
}

td_status td_vector_file_add(td_vector_file *file, const float *vector, td_error *error)
{
    if (vector) {
        fwrite_unlocked(vector, sizeof(float), file->width, file->stream);
    }
    for (size_t i = 0; !vector && i < file->width; i++) {
        fwrite_unlocked(&(float){NAN}, sizeof(float), 1, file->stream);
    }
    file->rows++;
    return ferror_unlocked(file->stream) ? cannot("write", file, error) : TD_OK;
}

td_status td_vector_file_commit(td_vector_file *file, td_error *error)
{
    return fflush(file->stream) == 0 ? write_header(file, error) : cannot("write", file, error);
}

td_status td_vector_file_close(td_vector_file *file, td_error *error)
{
    const td_status status =
        file->stream && fclose(file->stream) != 0 ? cannot("write", file, error) : TD_OK;

    td_free(file->buffer);
    td_buffer_free(&file->header);
    return status;
}
