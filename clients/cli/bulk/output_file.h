// The file of records. It is its own checkpoint: each line that it already has must start with the
// head of the next document, and new lines go after the last whole one.
#ifndef TD_CLI_BULK_OUTPUT_FILE_H
#define TD_CLI_BULK_OUTPUT_FILE_H

#include <stdio.h>

#include "clients/cli/bulk/record.h"

typedef struct {
    const char *name;
    const char *verb; // what was done to its documents: "scored"
    FILE *stream;
    bool is_terminal;
    bool is_resuming;   // it has lines that no document has matched yet
    int64_t most_lines; // those after them are dropped, as another file lacks their results
    off_t kept;         // bytes
    int64_t kept_lines;
    char *line;
    size_t line_capacity;
} td_output_file;

// NULL is standard output. A file is locked, and not changed. Close it even after a failure.
td_status td_output_open(td_output_file *file, const char *path, const char *verb, td_error *error);

typedef enum {
    TD_STORED_NOTHING,   // no more records are kept
    TD_STORED_BY_MODEL,  // the record has the model's fingerprint
    TD_STORED_UNCHECKED, // it has no fingerprint
} td_stored;

// While it is resuming: finds the document's record, or refuses the file. `tail` is what follows
// the head, and lives until the next call. `document` is NULL after the last. It changes nothing.
td_status td_output_match(td_stored *stored, td_text *tail, td_output_file *file,
                          const td_document *document, const td_record_style *style,
                          td_error *error);

// Puts the file's name and what to do around the reason in `error`.
td_status td_refuse_to_resume(const char *name, td_error *error);

// After TD_STORED_NOTHING: drops a last line that was cut short, or whose input was.
td_status td_output_continue(td_output_file *file, td_error *error);

// A record repeats its line of the input, so on a terminal the controls in JSON are escaped.
td_status td_output_write(td_output_file *file, const td_buffer *bytes, bool is_json,
                          td_error *error);
td_status td_output_flush(td_output_file *file, td_error *error);
td_status td_output_close(td_output_file *file, td_error *error);

#endif
