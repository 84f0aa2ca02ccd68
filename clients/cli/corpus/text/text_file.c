// Chooses a file's layout, and reads those that are a document to a line or to the file.
#include "clients/cli/corpus/text/text_file.h"

#include <strings.h>

#include "clients/cli/corpus/file_kinds.h"
#include "clients/cli/corpus/text/json_items.h"
#include "clients/cli/corpus/text/json_record.h"
#include "clients/cli/corpus/text/table.h"
#include "clients/cli/input.h"
#include "clients/cli/json_text.h"
#include "clients/cli/output.h"

// ---- Plain text and JSON Lines ----

static void take_as_text(td_document *draft, td_reading *reading, td_text text)
{
    draft->text = text;
    td_write(&reading->fields, "{\"text\": ");
    td_write_minimal_string(&reading->fields, text);
    td_write(&reading->fields, ", ");
}

static td_status read_line(td_document *draft, td_reading *reading, td_line line, td_error *problem)
{
    TD_TRY(td_reading_check(reading, line.text, line.is_too_long, problem));
    if (draft->origin == TD_FROM_JSON) {
        return td_json_record_read(draft, reading, line.text, problem);
    }
    // As when a title or a README comes before JSON Lines.
    if (reading->options->format == TD_FORMAT_AUTO && td_json_opens_with(line.text, '{', "\"") &&
        td_is_json(line.text)) {
        return td_fail(problem, TD_INVALID_ARGUMENT,
                       "a JSON record among lines of text; --format says which the input holds");
    }
    take_as_text(draft, reading, line.text);
    return TD_OK;
}

static td_status read_lines(td_reading *reading, td_origin origin, td_error *error)
{
    td_lines lines = {reading->stream, .longest = reading->longest};
    td_error problem;
    td_line line;

    for (;;) {
        TD_TRY(td_lines_next(&line, &lines, error));
        if (line.number == 0) {
            return TD_OK;
        }
        if (line.is_too_long || !td_is_blank(line.text)) {
            td_document draft = {.origin = origin, .line = line.number};
            const bool is_bad = read_line(&draft, reading, line, &problem) != TD_OK;

            TD_TRY(td_reading_emit(reading, &draft, line.text, is_bad ? &problem : NULL, error));
        }
    }
}

td_status td_read_argument(td_reading *reading, const char *text, td_error *error)
{
    const bool is_too_long = strlen(text) > reading->longest;
    const td_text input = td_text_from(is_too_long ? "" : text);
    td_document draft = {.origin = TD_FROM_FILE, .line = 1};
    td_stream none = {0};
    td_error problem;

    const bool is_bad = td_reading_check(reading, input, is_too_long, &problem) != TD_OK;
    if (!is_bad) {
        take_as_text(&draft, reading, input);
    }
    reading->stream = &none;
    const td_status status =
        td_reading_emit(reading, &draft, input, is_bad ? &problem : NULL, error);
    reading->stream = NULL;
    return status;
}

// A whole file is named by its digest, as its text would bury the results.
static td_status read_whole(td_reading *reading, td_error *error)
{
    td_document draft = {.origin = TD_FROM_FILE, .line = 1};
    td_buffer *text = &reading->text;
    td_error problem;
    td_text held;

    do {
        TD_TRY(td_stream_peek(&held, reading->stream, error));
        td_buffer_append(text, held.data, held.size);
        td_stream_take(reading->stream, held.size);
    } while (held.size > 0 && text->size <= reading->longest);

    const bool is_too_long = text->size > reading->longest;
    td_tidy_line_endings(text);
    draft.text = td_text_in(text);
    if (td_reading_check(reading, draft.text, is_too_long, &problem) != TD_OK) {
        text->size = 0;
        return is_too_long ? td_reading_emit(reading, &draft, (td_text){0}, &problem, error)
                           : td_fail(error, TD_UNSUPPORTED, "is %s", problem.message);
    }
    td_write(&reading->fields, "{\"sha256\": ");
    td_json_digest(&reading->fields, draft.text, TD_DIGEST_DIGITS);
    td_write(&reading->fields, ", ");
    return td_reading_emit(reading, &draft, draft.text, NULL, error);
}

// ---- Choosing a layout ----

// What the stream holds, from the first byte that is not white space.
static td_text start_of(const td_stream *stream)
{
    td_text start = td_stream_held(stream);

    while (start.size > 0 && td_is_one_of(start.data[0], " \t\r\n")) {
        start = td_text_after(start, 1);
    }
    return start;
}

static bool may_hold_more(const td_stream *stream)
{
    return !stream->has_ended && td_stream_held(stream).size < TD_BLOCK_SIZE;
}

// It waits for no more than one line, unless that is a lone bracket, so that a program can wait
// for each line's result before it writes the next.
static td_status await_first_line(td_stream *stream, td_error *error)
{
    for (;;) {
        const td_text held = td_stream_held(stream);
        td_stream_take(stream, held.size - td_without_marks(held).size);

        const td_text start = start_of(stream);
        const bool is_bracket = td_trimmed(start).size == 1 && td_is_one_of(start.data[0], "[{");
        if ((td_line_size(start) < start.size && !is_bracket) || !may_hold_more(stream)) {
            return TD_OK;
        }
        TD_TRY(td_stream_more(stream, error));
    }
}

static bool is_array(td_text start, bool is_json)
{
    return td_json_opens_with(start, '[', is_json ? "{\"]" : "{\"");
}

// Lines that are each an array are JSON Lines, though bad ones.
static td_status read_json(td_reading *reading, td_error *error)
{
    const td_text start = start_of(reading->stream);
    const td_text line = td_trimmed((td_text){start.data, td_line_size(start)});
    const bool is_indented = line.size == 1 && td_json_opens_with(start, '{', "\"");
    const bool is_one_array =
        is_array(start, true) && !(td_trimmed(start).size > line.size && td_is_json(line));

    return is_indented || is_one_array ? td_read_json_items(reading, error)
                                       : read_lines(reading, TD_FROM_JSON, error);
}

// A file that is known to be a table is read on until its header has come.
static td_status find_shape(td_table_shape *shape, const td_reading *reading, td_text name,
                            bool is_table, td_error *error)
{
    const td_corpus_options *options = reading->options;
    const char *delimiters = options->format == TD_FORMAT_TSV    ? "\t"
                             : td_has_extension(name, "tsv tab") ? "\t,;|"
                                                                 : ",\t;|";

    for (;;) {
        const td_text held = td_stream_held(reading->stream);
        const td_text sample = {held.data, TD_MIN(held.size, 2 * TD_BLOCK_SIZE)};

        TD_TRY(td_table_shape_of(shape, sample, delimiters, options->field, error));
        if (!is_table || shape->has_wanted || !may_hold_more(reading->stream)) {
            return TD_OK;
        }
        TD_TRY(td_stream_more(reading->stream, error));
    }
}

static td_status read_utf8(td_reading *reading, td_text name, td_error *error)
{
    const td_corpus_options *options = reading->options;
    const td_corpus_format format = options->format;

    TD_TRY(await_first_line(reading->stream, error));
    if (format == TD_FORMAT_WHOLE) {
        return read_whole(reading, error);
    }
    if (format == TD_FORMAT_LINES) {
        return read_lines(reading, TD_FROM_LINE, error);
    }
    const td_text start = start_of(reading->stream);
    if (format == TD_FORMAT_JSONL ||
        (format == TD_FORMAT_AUTO &&
         (td_has_extension(name, "jsonl ndjson json") || td_json_opens_with(start, '{', "\"") ||
          is_array(start, false)))) {
        return read_json(reading, error);
    }

    const bool is_table =
        format != TD_FORMAT_AUTO || !options->has_header || td_has_extension(name, "csv tsv tab");
    td_table_shape shape;

    TD_TRY(find_shape(&shape, reading, name, is_table, error));
    if (is_table || shape.is_evident || (options->names_fields && shape.has_wanted)) {
        return td_read_table(reading, &shape, error);
    }
    return read_lines(reading, options->names_fields ? TD_FROM_JSON : TD_FROM_LINE, error);
}

td_status td_read_text_file(td_reading *reading, td_stream *stream, td_text name, td_error *error)
{
    const char *marked = td_marked_encoding(td_stream_held(stream));
    const char *encoding = marked ? marked : reading->options->encoding;
    td_decoded_stream decoded;

    if (!encoding || strcasecmp(encoding, "UTF-8") == 0) {
        reading->encoding = NULL;
        reading->stream = stream;
        return read_utf8(reading, name, error);
    }
    TD_TRY(td_decoded_stream_open(&decoded, stream, encoding, error));
    reading->encoding = encoding;
    reading->stream = &decoded.stream;

    const td_status status = read_utf8(reading, name, error);
    reading->stream = stream;
    td_decoded_stream_close(&decoded);
    return status;
}
