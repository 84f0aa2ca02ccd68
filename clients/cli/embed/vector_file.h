// A .npy file of f32 that grows by rows. Its header never counts a row that it lacks, so it can be
// loaded at any moment.
#ifndef TD_CLI_EMBED_VECTOR_FILE_H
#define TD_CLI_EMBED_VECTOR_FILE_H

#include <stdio.h>

#include "proto/core/buffer.h"
#include "proto/core/status.h"

// It starts zeroed.
typedef struct {
    const char *path;
    FILE *stream;
    char *buffer; // the stream's
    size_t width;
    int64_t rows; // whole ones
    td_buffer header;
} td_vector_file;

// Counts the rows of a file that exists, and changes nothing. One that was not written by these
// functions, or with another width, fails with TD_INVALID_ARGUMENT. Close it even after a failure.
td_status td_vector_file_open(td_vector_file *file, const char *path, size_t width,
                              td_error *error);

// Creates the file, or drops all after its first `rows`. Call it before the first
// td_vector_file_add.
td_status td_vector_file_continue(td_vector_file *file, int64_t rows, td_error *error);

// Adds a row, of NaN for NULL.
td_status td_vector_file_add(td_vector_file *file, const float *vector, td_error *error);

// Writes the rows out, and then their number.
td_status td_vector_file_commit(td_vector_file *file, td_error *error);

td_status td_vector_file_close(td_vector_file *file, td_error *error);

#endif
