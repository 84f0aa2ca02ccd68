// Finds the text of a line.
#include "clients/cli/corpus/document.h"

#include "clients/cli/corpus/file_kinds.h"
#include "clients/cli/json_text.h"
#include "proto/core/alloc.h"
#include "proto/core/json.h"

void td_document_free(td_document *document)
{
    td_free(document->problem);
    td_buffer_free(&document->fields);
    td_buffer_free(&document->copy);
    json_decref(document->record);
    *document = (td_document){0};
}

static td_text string_of(const json_t *string)
{
    return (td_text){json_string_value(string), json_string_length(string)};
}

static const json_t *field_of(const json_t *record, const char *name)
{
    return name ? json_object_get(record, name) : NULL;
}

// With a `stand_in`, as td_json_parse_masked. Any number is taken, and NUL in strings.
static td_status parse_record(json_t **value, td_text line, const char *stand_in, td_error *problem)
{
    const size_t flags = JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL;
    json_error_t cause;
    const td_status status = stand_in ? td_json_parse_masked(value, line, flags, stand_in, &cause)
                                      : td_json_parse(value, line, flags, &cause);

    if (status == TD_INVALID_ARGUMENT) {
        return td_fail(problem, status, "not JSON, at column %d: %s", cause.column, cause.text);
    }
    return status == TD_OK ? TD_OK : td_fail_memory(problem);
}

// A string held half of a surrogate pair if it changes with the stand-in for one.
static td_status check_surrogates(const json_t *record, td_text line,
                                  const td_corpus_options *options, td_error *problem)
{
    const char *const names[] = {options->field, options->context_field};
    const char *broken = NULL;
    json_t *other;

    TD_TRY(parse_record(&other, line, "FFFC", problem));
    for (size_t i = 0; i < TD_COUNT(names) && !broken; i++) {
        if (names[i] && !json_equal(field_of(record, names[i]), field_of(other, names[i]))) {
            broken = names[i];
        }
    }
    json_decref(other);
    return broken ? td_fail(problem, TD_INVALID_ARGUMENT,
                            "the field \"%s\" holds half of a surrogate pair, which is not text",
                            broken)
                  : TD_OK;
}

static td_status find_text(td_document *document, td_text line, const td_corpus_options *options,
                           td_error *problem)
{
    const json_t *text = field_of(document->record, options->field);
    const json_t *context = field_of(document->record, options->context_field);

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
    if (document->is_loose) {
        TD_TRY(check_surrogates(document->record, line, options, problem));
    }
    document->text = string_of(text);
    document->context = string_of(context);
    return TD_OK;
}

// The record is passed on as it was written, so that no number in it is rounded.
static td_status read_record(td_document *document, td_text line, const td_corpus_options *options,
                             td_error *problem)
{
    td_status status = parse_record(&document->record, line, NULL, problem);

    if (status == TD_INVALID_ARGUMENT) {
        document->is_loose = true;
        status = parse_record(&document->record, line, "FFFD", problem);
    }
    TD_TRY(status);
    if (!json_is_object(document->record)) {
        return td_fail(problem, TD_INVALID_ARGUMENT,
                       "not a JSON object; JSON Lines has one {...} on each line");
    }
    if (field_of(document->record, options->into)) {
        return td_fail(problem, TD_INVALID_ARGUMENT,
                       "there is a field \"%s\" already; --into names another for the scores",
                       options->into);
    }
    const char *opening = memchr(line.data, '{', line.size);
    const char *closing = memrchr(line.data, '}', line.size);
    td_buffer_append(&document->fields, opening, (size_t)(closing - opening));
    td_write(&document->fields, json_object_size(document->record) > 0 ? ", " : "");
    return find_text(document, line, options, problem);
}

// As when a title or a README comes before JSON Lines.
static td_status check_is_no_record(td_text line, td_error *problem)
{
    json_t *record = NULL;
    const td_status status = td_starts_as_record(line)
                                 ? parse_record(&record, line, "FFFD", problem)
                                 : TD_INVALID_ARGUMENT;

    json_decref(record);
    if (status == TD_OK) {
        return td_fail(problem, TD_INVALID_ARGUMENT,
                       "a JSON record among lines of text; --format says which the input holds");
    }
    return status == TD_OUT_OF_MEMORY ? status : TD_OK;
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

td_status td_document_read(td_document *document, td_text line, const td_corpus_options *options,
                           td_error *problem)
{
    if (options->format == TD_CORPUS_JSONL) {
        return read_record(document, line, options, problem);
    }
    if (options->is_format_guessed) {
        TD_TRY(check_is_no_record(line, problem));
    }
    read_text(document, line, options);
    return TD_OK;
}
