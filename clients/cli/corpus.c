// Turns lines into documents.
#include "clients/cli/corpus.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clients/cli/input.h"
#include "clients/cli/json_text.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"
#include "proto/core/utf8.h"

#define WAIT_MS 200 // bounds the wait after a signal that came just before it

td_status td_corpus_open(td_corpus *corpus, const td_corpus_options *options, td_error *error)
{
    const char *path = options->path;
    struct stat file;

    corpus->options = *options;
    corpus->lines.name = options->text ? "the text" : path ? path : "standard input";
    if (options->text) {
        td_buffer_append(&corpus->whole, options->text, strlen(options->text));
        return corpus->whole.failed ? td_fail_memory(error) : TD_OK;
    }
    if (options->format == TD_CORPUS_WHOLE) {
        return td_input_read(&corpus->whole, (td_input){.file = path ? path : "-", .tidy = true},
                             error);
    }
    corpus->lines.descriptor = path ? open(path, O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
    if (corpus->lines.descriptor < 0 || fstat(corpus->lines.descriptor, &file) != 0) {
        return td_fail(error, TD_NOT_FOUND, "cannot read %s: %s%s", corpus->lines.name,
                       strerror(errno),
                       errno == ENOENT ? ". To score the words themselves, use --text" : "");
    }
    if (S_ISDIR(file.st_mode)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is a folder; pipe its files in with cat",
                       corpus->lines.name);
    }
    corpus->size = S_ISREG(file.st_mode) ? (uint64_t)file.st_size : 0;
    return TD_OK;
}

void td_corpus_close(td_corpus *corpus)
{
    if (corpus->lines.descriptor > STDIN_FILENO) {
        close(corpus->lines.descriptor);
    }
    td_lines_free(&corpus->lines);
    td_buffer_free(&corpus->whole);
}

void td_corpus_wait(const td_corpus *corpus)
{
    poll(&(struct pollfd){.fd = corpus->lines.descriptor, .events = POLLIN}, 1, WAIT_MS);
}

void td_document_free(td_document *document)
{
    td_free(document->problem);
    td_buffer_free(&document->fields);
    td_buffer_free(&document->copy);
    json_decref(document->record);
    *document = (td_document){0};
}

static bool is_space(char byte)
{
    return byte == ' ' || byte == '\t' || byte == '\f' || byte == '\v';
}

static td_text trimmed(td_text text)
{
    while (text.size > 0 && is_space(text.data[text.size - 1])) {
        text.size--;
    }
    while (text.size > 0 && is_space(text.data[0])) {
        text = (td_text){text.data + 1, text.size - 1};
    }
    return text;
}

static td_status check(td_line line, const td_corpus *corpus, td_error *problem)
{
    if (line.is_too_long) {
        return td_fail(problem, TD_TOO_LARGE,
                       "longer than the %s that fit in a message; split it, or raise the daemon's "
                       "--max-message-size",
                       td_bytes_text(corpus->lines.longest).text);
    }
    const size_t valid = td_utf8_valid_prefix(line.text.data, line.text.size);
    if (valid < line.text.size && corpus->lines.is_utf16) {
        return td_fail(problem, TD_INVALID_ARGUMENT, "not UTF-16: half of a character is missing");
    }
    if (valid < line.text.size) {
        return td_fail(problem, TD_INVALID_ARGUMENT,
                       "not UTF-8: byte %zu is 0x%02X. Convert the file, for example with "
                       "'iconv -f WINDOWS-1252 -t UTF-8'",
                       valid + 1, (unsigned char)line.text.data[valid]);
    }
    return TD_OK;
}

static td_text string_of(const json_t *string)
{
    return (td_text){json_string_value(string), json_string_length(string)};
}

// The record is passed on as it was written, so that no number in it is rounded.
static td_status read_record(td_document *document, td_text line, const td_corpus_options *options,
                             td_error *problem)
{
    json_error_t cause;

    document->record = json_loadb(
        line.data, line.size, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &cause);
    if (!document->record && json_error_code(&cause) == json_error_out_of_memory) {
        return td_fail_memory(problem);
    }
    if (!document->record) {
        return td_fail(problem, TD_INVALID_ARGUMENT, "not JSON, at column %d: %s", cause.column,
                       cause.text);
    }
    if (!json_is_object(document->record)) {
        return td_fail(problem, TD_INVALID_ARGUMENT,
                       "not a JSON object; JSON Lines has one {...} on each line");
    }

    const json_t *text = json_object_get(document->record, options->field);
    const json_t *context =
        options->context_field ? json_object_get(document->record, options->context_field) : NULL;
    if (!text) {
        return td_fail(problem, TD_INVALID_ARGUMENT,
                       "no field \"%s\"; --field names the one to score", options->field);
    }
    if (options->context_field && !context) {
        return td_fail(problem, TD_INVALID_ARGUMENT,
                       "no field \"%s\"; where there is no context, make it null or \"\"",
                       options->context_field);
    }
    if (!json_is_string(text) || (context && !json_is_string(context) && !json_is_null(context))) {
        return td_fail(problem, TD_INVALID_ARGUMENT, "the field \"%s\" is not a string",
                       json_is_string(text) ? options->context_field : options->field);
    }
    if (json_object_get(document->record, options->into)) {
        return td_fail(problem, TD_INVALID_ARGUMENT,
                       "there is a field \"%s\" already; --into names another for the scores",
                       options->into);
    }
    document->text = string_of(text);
    document->context = string_of(context);

    line = trimmed(line);
    td_buffer_append(&document->fields, line.data, line.size - strlen("}"));
    td_write(&document->fields, ", ");
    return TD_OK;
}

// A whole file is named by its digest, as its text would bury the scores.
static void read_text(td_document *document, td_text text, const td_corpus_options *options)
{
    td_buffer_append(&document->copy, text.data, text.size);
    document->text = (td_text){text.size > 0 ? document->copy.data : "", text.size};
    if (options->format == TD_CORPUS_WHOLE && !options->text) {
        td_write(&document->fields, "{\"sha256\": ");
        td_json_digest(&document->fields, document->text, TD_DIGEST_DIGITS);
    } else {
        td_write(&document->fields, "{\"text\": ");
        td_write_minimal_string(&document->fields, document->text);
    }
    td_write(&document->fields, ", ");
}

static td_status read_document(td_document *document, td_line line, const td_corpus *corpus,
                               td_error *problem)
{
    TD_TRY(check(line, corpus, problem));
    if (corpus->options.format == TD_CORPUS_JSONL) {
        return read_record(document, line.text, &corpus->options, problem);
    }
    if (corpus->documents == 0 && corpus->options.is_format_guessed && line.text.size > 2 &&
        memcmp(line.text.data, "{\"", 2) == 0) {
        td_report("%s looks like JSON Lines, but is scored as plain text. See --format",
                  corpus->lines.name);
    }
    read_text(document, line.text, &corpus->options);
    return TD_OK;
}

static td_status next_line(td_read *read, td_line *line, td_corpus *corpus, td_error *error)
{
    if (corpus->options.format == TD_CORPUS_WHOLE) {
        const td_text text = {corpus->whole.data, corpus->whole.size};
        *line = (td_line){text, 1, text.size > corpus->lines.longest};
        *read = corpus->documents == 0 ? TD_READ_ITEM : TD_READ_END;
        return TD_OK;
    }
    do {
        TD_TRY(td_lines_next(read, line, &corpus->lines, error));
    } while (*read == TD_READ_ITEM && !line->is_too_long && trimmed(line->text).size == 0);
    return TD_OK;
}

td_status td_corpus_next(td_read *read, td_document *document, td_corpus *corpus, td_error *error)
{
    td_error problem;
    td_line line;

    TD_TRY(next_line(read, &line, corpus, error));
    if (*read != TD_READ_ITEM) {
        return TD_OK;
    }
    *document = (td_document){.line = line.number, .position = td_lines_position(&corpus->lines)};

    const td_status status = read_document(document, line, corpus, &problem);
    if (status != TD_OK) {
        document->problem = td_format("%s", problem.message);
        td_write(&document->fields, "{");
    }
    corpus->documents++;
    if (status == TD_OUT_OF_MEMORY || (status != TD_OK && !document->problem) ||
        document->fields.failed || document->copy.failed) {
        td_document_free(document);
        return td_fail_memory(error);
    }
    return TD_OK;
}
