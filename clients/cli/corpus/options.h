// What the command line says about a corpus.
#ifndef TD_CLI_CORPUS_OPTIONS_H
#define TD_CLI_CORPUS_OPTIONS_H

#include "clients/cli/flags.h"
#include "proto/core/status.h"

typedef enum {
    TD_FORMAT_AUTO, // by each file's name and first lines
    TD_FORMAT_LINES,
    TD_FORMAT_JSONL,
    TD_FORMAT_WHOLE,
    TD_FORMAT_CSV,
    TD_FORMAT_TSV,
} td_corpus_format;

#define TD_DEFAULT_FIELD "text"

typedef struct {
    td_strings paths; // "-" is standard input, and so is none
    const char *text; // in place of files
    const char *format_name;
    const char *field;
    const char *context_field;
    const char *encoding;
    bool has_header;
    bool takes_messages;   // a record may hold a conversation in place of a text
    const char *into;      // the field that the output adds to each record
    const char *also_into; // a second one, or NULL

    // To repeat them in a suggested command.
    const char *command;
    const char *operand; // one that comes before the paths, or NULL
    td_strings flags;    // as td_syntax's `given`

    // td_corpus_options_settle sets these, and gives `field` its default.
    td_corpus_format format;
    bool names_fields; // so the input is not plain text
} td_corpus_options;

// clang-format off
#define TD_CORPUS_FLAGS(options)                                                                   \
    {"file", "PATH", "The same as FILE", 'f', .strings = &(options).paths},                        \
    {"format", "NAME", "lines, jsonl, csv, tsv or whole (default: by name and first lines)",       \
     .string = &(options).format_name},                                                            \
    {"field", "NAME", "The field or column with the text, such as page.body (default: text)",      \
     .string = &(options).field},                                                                  \
    {"no-header", NULL, "A table has no header, and its columns are named 1, 2 and so on",         \
     .off = &(options).has_header},                                                                \
    {"encoding", "NAME", "The files' encoding, such as windows-1252 (default: UTF-8)",             \
     .string = &(options).encoding}
// clang-format on

// Checks the flags against each other.
td_status td_corpus_options_settle(td_corpus_options *options, td_error *error);
void td_corpus_options_free(td_corpus_options *options);

// Whether the output adds a field of this name.
bool td_is_added_field(const td_corpus_options *options, td_text name);

#endif
