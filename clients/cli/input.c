// Reads text as people save it.
#include "clients/cli/input.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "clients/cli/encoding.h"
#include "clients/cli/output.h"
#include "proto/core/utf8.h"

#define MAX_TEXT ((size_t)1 << 30) // the default limit of a message

static td_status read_all(td_buffer *text, FILE *file, const char *name, td_error *error)
{
    char block[1 << 16];

    for (size_t size; !text->failed && (size = fread(block, 1, sizeof block, file)) > 0;) {
        td_buffer_append(text, block, size);
        if (text->size > MAX_TEXT) {
            return td_fail(error, TD_TOO_LARGE, "%s holds more than %s; split it", name,
                           td_bytes_text(MAX_TEXT).text);
        }
    }
    if (ferror(file)) {
        return td_fail(error, TD_NOT_FOUND, "cannot read %s: %s", name, strerror(errno));
    }
    return text->failed ? td_fail_memory(error) : TD_OK;
}

td_status td_input_bytes(td_buffer *text, const char *path, td_error *error)
{
    if (!path) {
        return read_all(text, stdin, "standard input", error);
    }
    FILE *file = fopen(path, "rbe");

    if (!file) {
        return td_fail(error, TD_NOT_FOUND, "cannot read %s: %s", path, strerror(errno));
    }
    const td_status status = read_all(text, file, path, error);
    fclose(file);
    return status;
}

// Drops a byte-order mark, and converts from the encoding that it names.
static td_status convert(td_buffer *text, const char *name, td_error *error)
{
    const char *encoding = td_marked_encoding(td_text_in(text));
    td_buffer converted = {0};
    td_decoder decoder;

    if (!encoding) {
        return TD_OK;
    }
    TD_TRY(td_decoder_open(&decoder, encoding, error));
    td_decode(&converted, &decoder, td_text_in(text), true);
    td_decoder_close(&decoder);

    const td_text plain = td_without_marks(td_text_in(&converted));
    text->size = 0;
    td_buffer_append(text, plain.data, plain.size);
    text->failed |= converted.failed;
    td_buffer_free(&converted);
    if (td_utf8_valid_prefix(text->data, text->size) < text->size) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s starts as %s but cannot be read as that; save it again as UTF-8", name,
                       encoding);
    }
    return text->failed ? td_fail_memory(error) : TD_OK;
}

static td_status check_utf8(const td_buffer *text, const char *name, td_error *error)
{
    const size_t valid = td_utf8_valid_prefix(text->data, text->size);
    int64_t line = 1;

    if (valid >= text->size) {
        return TD_OK;
    }
    for (size_t i = 0; i < valid; i++) {
        line += text->data[i] == '\n';
    }
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "%s is not UTF-8: line %s has the byte 0x%02X. If it is Windows-1252, "
                   "pipe it through 'iconv -f WINDOWS-1252 -t UTF-8'",
                   name, td_count_text(line).text, (unsigned char)text->data[valid]);
}

void td_tidy_line_endings(td_buffer *text)
{
    size_t size = 0;

    for (size_t i = 0; i < text->size; i++) {
        if (text->data[i] != '\r') {
            text->data[size++] = text->data[i];
        } else if (i + 1 == text->size || text->data[i + 1] != '\n') {
            text->data[size++] = '\n';
        }
    }
    text->size = size > 0 && text->data[size - 1] == '\n' ? size - 1 : size;
}

td_status td_input_read(td_buffer *text, td_input input, td_error *error)
{
    if (input.argument && input.file) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "give the text as an argument or with --file, not both");
    }
    if (input.argument && strcmp(input.argument, "-") != 0) {
        td_buffer_append(text, input.argument, strlen(input.argument));
        return text->failed ? td_fail_memory(error) : check_utf8(text, "the argument", error);
    }
    if (!input.argument && !input.file && isatty(STDIN_FILENO)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "give the text as an argument, with --file PATH, or through a pipe");
    }

    const bool is_file = input.file && strcmp(input.file, "-") != 0;
    TD_TRY(td_input_bytes(text, is_file ? input.file : NULL, error));
    return td_input_decode(text, is_file ? input.file : "standard input", input.tidy, error);
}

td_status td_input_decode(td_buffer *text, const char *name, bool tidy, td_error *error)
{
    TD_TRY(convert(text, name, error));
    TD_TRY(check_utf8(text, name, error));
    if (tidy) {
        td_tidy_line_endings(text);
    }
    return TD_OK;
}

td_status td_input_read_string(td_buffer *text, td_input input, td_error *error)
{
    TD_TRY(td_input_read(text, input, error));
    td_buffer_append(text, "", 1);
    return text->failed ? td_fail_memory(error) : TD_OK;
}
