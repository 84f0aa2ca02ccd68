// Opens, checks and extends a file of records.
#include "clients/cli/bulk/output_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clients/cli/output.h"

static td_status cannot(const char *verb, const td_output_file *file, td_error *error)
{
    return td_fail(error, TD_INTERNAL, "cannot %s %s: %s", verb, file->name, strerror(errno));
}

td_status td_output_open(td_output_file *file, const char *path, const char *verb, td_error *error)
{
    struct stat found;

    if (!path) {
        *file = (td_output_file){
            .name = "the output", .stream = stdout, .is_terminal = isatty(STDOUT_FILENO)};
        return TD_OK;
    }
    const bool is_regular = stat(path, &found) != 0 || S_ISREG(found.st_mode);
    *file = (td_output_file){
        .name = path,
        .verb = verb,
        .stream = fopen(path, is_regular ? "a+e" : "we"),
        .most_lines = INT64_MAX,
    };
    if (!file->stream) {
        return cannot("write", file, error);
    }
    if (!is_regular) {
        file->is_terminal = isatty(fileno(file->stream));
        return TD_OK;
    }
    if (flock(fileno(file->stream), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        return td_fail(error, TD_INVALID_ARGUMENT, "another run is writing %s", path);
    }
    if (fseeko(file->stream, 0, SEEK_SET) != 0) {
        return cannot("read", file, error);
    }
    file->is_resuming = true;
    return TD_OK;
}

td_status td_refuse_to_resume(const char *name, td_error *error)
{
    const td_error reason = *error;

    return td_fail(error, TD_INVALID_ARGUMENT,
                   "cannot resume %.300s: %s. It is unchanged; name another --output, or remove it",
                   name, reason.message);
}

static td_status refuse(const td_output_file *file, const char *reason, td_error *error)
{
    td_error_set(error, TD_INVALID_ARGUMENT, "its line %s %s",
                 td_count_text(file->kept_lines + 1).text, reason);
    return td_refuse_to_resume(file->name, error);
}

// Whether the line starts with the head, or is a start of it.
static bool agrees(td_text line, td_text head)
{
    return td_starts_with(line, head) || td_starts_with(head, line);
}

static bool has_fingerprint(td_text after_stamp)
{
    return td_starts_with(after_stamp, td_text_from(TD_FINGERPRINT_KEY));
}

// Sets `stored` unless the line is not the document's, and gives the size of its head.
static td_status compare_head(td_stored *stored, size_t *head_size, td_text line,
                              const td_document *document, const td_record_style *style,
                              td_error *error)
{
    td_buffer head = {0};

    td_record_head(&head, document, style);
    if (!head.failed && agrees(line, td_text_in(&head))) {
        *stored = TD_STORED_BY_MODEL;
    } else if (!head.failed) {
        td_buffer_truncate(&head, 0);
        td_record_first_head(&head, document, style);
        if (!head.failed && agrees(line, td_text_in(&head)) &&
            !has_fingerprint(td_text_after(line, head.size))) {
            *stored = TD_STORED_UNCHECKED;
        }
    }
    const bool failed = head.failed;
    *head_size = head.size;
    td_buffer_free(&head);
    return failed ? td_fail_memory(error) : TD_OK;
}

static bool is_at_end(FILE *stream)
{
    const int next = getc(stream);

    return next == EOF ? !ferror(stream) : ungetc(next, stream) == EOF;
}

// When a pipe breaks within a line, that line's start becomes a bad line or a shorter text.
static bool had_its_input_cut(td_text fields, td_text tail, const td_document *document)
{
    const size_t closing = strlen("\", ");

    return document->origin != TD_FROM_FILE &&
           (td_record_is_bad_line(tail, document) ||
            (document->origin != TD_FROM_JSON && fields.size > closing &&
             fields.size < document->fields.size &&
             memcmp(fields.data, document->fields.data, fields.size - closing) == 0));
}

static td_status refuse_as_other(const td_output_file *file, const char *what, td_error *error)
{
    char reason[128];

    snprintf(reason, sizeof reason, "was %s with another model%s", file->verb, what);
    return refuse(file, reason, error);
}

// For a line whose head is not the document's. It fails unless the line is to be written again.
static td_status check_other_line(td_output_file *file, td_text line, const td_document *document,
                                  const td_record_style *style, td_error *error)
{
    const char *stamp = memmem(line.data, line.size, style->stamp.data, style->stamp.size);
    const bool is_other_record = document->fields.size == 0 || !agrees(line, document->fields);

    if (is_other_record && (document->origin == TD_FROM_JSON || document->problem) &&
        td_starts_with(line, td_text_from("{\"text\": \"{\\\""))) {
        return refuse(file, "holds JSON as plain text, which only --format lines continues", error);
    }
    if (!stamp) {
        return is_other_record ? refuse(file, "does not belong to this input", error)
                               : refuse_as_other(file, " or other options", error);
    }

    const td_text fields = {line.data, (size_t)(stamp - line.data)};
    td_text tail = td_text_after(line, fields.size + style->stamp.size);
    if (has_fingerprint(tail)) {
        if (!agrees(tail, td_text_in(&style->fingerprint))) {
            return refuse_as_other(file, ", whose weights, config, tokenizer or context differ",
                                   error);
        }
        tail = td_text_after(tail, style->fingerprint.size);
    }
    return had_its_input_cut(fields, tail, document) && is_at_end(file->stream)
               ? TD_OK
               : refuse(file, "does not belong to this input", error);
}

td_status td_output_match(td_stored *stored, td_text *tail, td_output_file *file,
                          const td_document *document, const td_record_style *style,
                          td_error *error)
{
    const ssize_t size = getline(&file->line, &file->line_capacity, file->stream);
    size_t head_size;

    *stored = TD_STORED_NOTHING;
    if (ferror(file->stream) || (size < 0 && !feof(file->stream))) {
        return cannot("read", file, error);
    }
    if (size < 0 ||
        (file->kept_lines == file->most_lines && strstr(file->line, TD_SETTINGS_OPENING))) {
        return TD_OK;
    }
    if (!document) {
        return refuse(file, "is past the end of this input", error);
    }

    const td_text line = {file->line, (size_t)size};
    TD_TRY(compare_head(stored, &head_size, line, document, style, error));
    if (*stored == TD_STORED_NOTHING) {
        return check_other_line(file, line, document, style, error);
    }
    if (line.data[line.size - 1] != '\n') {
        *stored = TD_STORED_NOTHING;
        return TD_OK;
    }
    *tail = td_text_after(line, head_size);
    if (!td_record_is_whole(*tail)) {
        return refuse(file, "is damaged", error);
    }
    file->kept += size;
    file->kept_lines++;
    return TD_OK;
}

td_status td_output_continue(td_output_file *file, td_error *error)
{
    const bool has_extra_line = ftello(file->stream) != file->kept;

    file->is_resuming = false;
    if ((has_extra_line && ftruncate(fileno(file->stream), file->kept) != 0) ||
        fseeko(file->stream, 0, SEEK_END) != 0) {
        return cannot("write", file, error);
    }
    return TD_OK;
}

td_status td_output_write(td_output_file *file, const td_buffer *bytes, bool is_json,
                          td_error *error)
{
    if (bytes->failed) {
        return td_fail_memory(error);
    }
    if (is_json && file->is_terminal) {
        td_print_json_text(file->stream, (td_text){bytes->data, bytes->size});
        return ferror(file->stream) ? cannot("write", file, error) : TD_OK;
    }
    const bool failed = bytes->size > 0 && fwrite(bytes->data, bytes->size, 1, file->stream) != 1;
    return failed ? cannot("write", file, error) : TD_OK;
}

td_status td_output_flush(td_output_file *file, td_error *error)
{
    return !file->is_resuming && fflush(file->stream) != 0 ? cannot("write", file, error) : TD_OK;
}

td_status td_output_close(td_output_file *file, td_error *error)
{
    free(file->line); // getline's
    if (!file->stream || (file->stream == stdout ? fflush(stdout) : fclose(file->stream)) == 0) {
        return TD_OK;
    }
    return cannot("write", file, error);
}
