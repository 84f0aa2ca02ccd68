// Opens the input, checks what kind of file it is, and turns its lines into documents.
#include "clients/cli/corpus/corpus.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clients/cli/corpus/file_kinds.h"
#include "clients/cli/corpus/suggest.h"
#include "clients/cli/input.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"
#include "proto/core/utf8.h"

#define WAIT_MS 200 // bounds the wait after a signal that came just before it

static td_status name_refusal(td_status status, const td_corpus *corpus, td_error *error)
{
    if (status != TD_INVALID_ARGUMENT) {
        return status;
    }
    const td_error refusal = *error;
    return td_fail(error, status, "%.400s %s", corpus->lines.name, refusal.message);
}

static td_status check_bytes(td_corpus *corpus, td_text start, td_error *error)
{
    return name_refusal(td_refuse_binary(&corpus->command, start, &corpus->options, error), corpus,
                        error);
}

static td_status read_whole(td_corpus *corpus, td_error *error)
{
    td_buffer *whole = &corpus->whole;

    TD_TRY(td_input_bytes(whole, corpus->options.path, error));
    TD_TRY(check_bytes(corpus, (td_text){whole->data, whole->size}, error));
    return td_input_decode(whole, corpus->lines.name, true, error);
}

td_status td_corpus_open(td_corpus *corpus, const td_corpus_options *options, td_error *error)
{
    const char *path = options->path;
    struct stat file;

    corpus->options = *options;
    corpus->lines.name = options->text ? "the text" : path ? path : "standard input";
    if (options->text) {
        td_write(&corpus->whole, options->text);
        return corpus->whole.failed ? td_fail_memory(error) : TD_OK;
    }
    if (path && stat(path, &file) == 0 && S_ISDIR(file.st_mode)) {
        return name_refusal(td_refuse_folder(&corpus->command, options, error), corpus, error);
    }
    if (options->format == TD_CORPUS_WHOLE) {
        return read_whole(corpus, error);
    }
    corpus->lines.descriptor = path ? open(path, O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
    if (corpus->lines.descriptor < 0 || fstat(corpus->lines.descriptor, &file) != 0) {
        return td_fail(error, TD_NOT_FOUND, "cannot read %s: %s%s", corpus->lines.name,
                       strerror(errno),
                       errno == ENOENT ? ". To score the words themselves, use --text" : "");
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
    td_buffer_free(&corpus->command);
}

void td_corpus_wait(const td_corpus *corpus)
{
    poll(&(struct pollfd){.fd = corpus->lines.descriptor, .events = POLLIN}, 1, WAIT_MS);
}

bool td_corpus_suggest_encoding(td_corpus *corpus)
{
    if (!corpus->has_other_bytes || corpus->has_utf8 || corpus->options.text) {
        return false;
    }
    td_suggest_windows_1252(&corpus->command, &corpus->options);
    return true;
}

static bool is_blank(td_text text)
{
    for (size_t i = 0; i < text.size; i++) {
        if (!td_is_one_of(text.data[i], " \t\f\v")) {
            return false;
        }
    }
    return true;
}

static bool is_ascii(td_text text)
{
    unsigned char all = 0;

    for (size_t i = 0; i < text.size; i++) {
        all |= (unsigned char)text.data[i];
    }
    return all < 0x80;
}

static td_status check_line(td_line line, td_corpus *corpus, td_error *problem)
{
    if (line.is_too_long) {
        return td_fail(problem, TD_TOO_LARGE,
                       "longer than the %s that fit in a message; split it, or raise the daemon's "
                       "--max-message-size",
                       td_bytes_text(corpus->lines.longest).text);
    }
    const size_t valid = td_utf8_valid_prefix(line.text.data, line.text.size);
    if (valid == line.text.size) {
        corpus->has_utf8 = corpus->has_utf8 || !is_ascii(line.text);
        return TD_OK;
    }
    if (corpus->lines.is_utf16) {
        return td_fail(problem, TD_INVALID_ARGUMENT, "not UTF-16: half of a character is missing");
    }
    corpus->has_other_bytes = true;
    return td_fail(problem, TD_INVALID_ARGUMENT, "not UTF-8: byte %zu is 0x%02X", valid + 1,
                   (unsigned char)line.text.data[valid]);
}

static td_status check_first_line(td_corpus *corpus, td_line line, td_error *error)
{
    td_corpus_options *options = &corpus->options;
    const td_status status = td_refuse_layout(&corpus->command, td_lines_from(&corpus->lines, line),
                                              corpus->lines.is_utf16, options, error);

    if (options->is_format_guessed && td_starts_as_record(line.text)) {
        options->format = TD_CORPUS_JSONL;
        options->field = TD_DEFAULT_FIELD;
    }
    return name_refusal(status, corpus, error);
}

static td_status next_line(td_read *read, td_line *line, td_corpus *corpus, td_error *error)
{
    if (corpus->options.format == TD_CORPUS_WHOLE) {
        const td_text text = {corpus->whole.data, corpus->whole.size};
        const bool is_too_long = text.size > corpus->lines.longest;

        *line = (td_line){is_too_long ? (td_text){"", 0} : text, 1, is_too_long};
        *read = corpus->documents == 0 ? TD_READ_ITEM : TD_READ_END;
        return TD_OK;
    }
    if (!corpus->has_started) {
        td_text start;

        TD_TRY(td_lines_peek(read, &start, &corpus->lines, TD_SIGNATURE_SIZE, error));
        if (*read == TD_READ_LATER) {
            return TD_OK;
        }
        TD_TRY(check_bytes(corpus, start, error));
        TD_TRY(td_lines_start(&corpus->lines, error));
        corpus->has_started = true;
    }
    do {
        TD_TRY(td_lines_next(read, line, &corpus->lines, error));
    } while (*read == TD_READ_ITEM && !line->is_too_long && is_blank(line->text));

    const bool is_first = *read == TD_READ_ITEM && corpus->documents == 0 && !line->is_too_long;
    return is_first ? check_first_line(corpus, *line, error) : TD_OK;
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

    td_status status = check_line(line, corpus, &problem);
    if (status == TD_OK) {
        status = td_document_read(document, line.text, &corpus->options, &problem);
    }
    if (status != TD_OK) {
        document->problem = td_format("%s", problem.message);
    }
    if (document->fields.size == 0) {
        td_buffer_append(&document->copy, line.text.data, line.text.size);
    }
    corpus->documents++;
    if (status == TD_OUT_OF_MEMORY || (status != TD_OK && !document->problem) ||
        document->fields.failed || document->copy.failed) {
        td_document_free(document);
        return td_fail_memory(error);
    }
    return TD_OK;
}
