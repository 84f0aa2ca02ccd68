// Checks the flags that describe a corpus.
#include "clients/cli/corpus/options.h"

#include <unistd.h>

#include "clients/cli/encoding.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"
#include "proto/core/utf8.h"
#include "proto/wire/message.h"

static td_status choose_format(td_corpus_options *options, td_error *error)
{
    static const char *const names[] = {
        [TD_FORMAT_LINES] = "lines", [TD_FORMAT_JSONL] = "jsonl", [TD_FORMAT_WHOLE] = "whole",
        [TD_FORMAT_CSV] = "csv",     [TD_FORMAT_TSV] = "tsv",
    };

    if (!options->format_name) {
        options->format = options->text ? TD_FORMAT_WHOLE : TD_FORMAT_AUTO;
        return TD_OK;
    }
    for (size_t i = TD_FORMAT_LINES; i < TD_COUNT(names); i++) {
        if (strcmp(options->format_name, names[i]) == 0) {
            options->format = (td_corpus_format)i;
            return TD_OK;
        }
    }
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "--format takes lines, jsonl, csv, tsv or whole, not '%s'",
                   options->format_name);
}

// Returns NULL, or what is wrong.
static const char *conflict(const td_corpus_options *options)
{
    const bool is_plain = options->format == TD_FORMAT_LINES || options->format == TD_FORMAT_WHOLE;
    const bool may_be_plain =
        is_plain || (options->format == TD_FORMAT_AUTO && !options->names_fields);

    if (options->text && (options->paths.count > 0 || options->format_name || options->encoding)) {
        return "give one input: files, or --text, which takes no --format or --encoding";
    }
    if (!options->text && options->paths.count == 0 && isatty(STDIN_FILENO)) {
        return "give a file, a folder or a pipe";
    }
    if (is_plain && options->names_fields) {
        return "fields are for JSON Lines and tables, not for plain text";
    }
    if (!options->has_header && (is_plain || options->format == TD_FORMAT_JSONL)) {
        return "--no-header is for CSV and TSV";
    }
    if (td_utf8_valid_prefix(options->into, strlen(options->into)) < strlen(options->into)) {
        return "--into is not UTF-8";
    }
    if (may_be_plain && (td_is_added_field(options, td_text_from("text")) ||
                         td_is_added_field(options, td_text_from("sha256")))) {
        return "--into cannot be 'text' or 'sha256', which name the document";
    }
    return NULL;
}

td_status td_corpus_options_settle(td_corpus_options *options, td_error *error)
{
    options->names_fields = options->field || options->context_field;
    options->field = options->field ? options->field : TD_DEFAULT_FIELD;
    TD_TRY(choose_format(options, error));

    const char *mistake = conflict(options);
    if (mistake) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s", mistake);
    }
    if (options->encoding) {
        td_decoder decoder;

        TD_TRY(td_decoder_open(&decoder, options->encoding, error));
        td_decoder_close(&decoder);
    }
    return TD_OK;
}

void td_corpus_options_free(td_corpus_options *options)
{
    td_free(options->paths.items);
    td_free(options->flags.items);
}

bool td_is_added_field(const td_corpus_options *options, td_text name)
{
    return td_text_equals(name, options->into) ||
           (options->also_into && td_text_equals(name, options->also_into));
}
