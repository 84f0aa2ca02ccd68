// The output file of `tensorctl score`. It is its own checkpoint: each line that it already has
// must start with the head of the next document, and new lines go after the last whole one.
#ifndef TD_CLI_SCORE_OUTPUT_FILE_H
#define TD_CLI_SCORE_OUTPUT_FILE_H

#include <stdio.h>

#include "clients/cli/score/record.h"

typedef struct {
    const char *name;
    FILE *stream;
    bool is_terminal;
    bool is_resuming; // it has lines that no document has matched yet
    off_t kept;       // bytes
    int64_t kept_lines;
    char *line;
    size_t line_capacity;
} td_score_file;

// NULL is standard output. A file is locked, and not changed. Close it even after a failure.
td_status td_score_file_open(td_score_file *file, const char *path, td_error *error);

typedef enum {
    TD_STORED_NOTHING,   // no more records are kept
    TD_STORED_BY_MODEL,  // the record has the model's fingerprint
    TD_STORED_UNCHECKED, // it has no fingerprint
} td_stored;

// While it is resuming: reads the document's record into `record`, or refuses the file. `document`
// is NULL after the last. It changes nothing.
td_status td_score_file_match(td_stored *stored, td_score_totals *record, td_score_file *file,
                              const td_document *document, const td_record_style *style,
                              td_error *error);

// Puts the file's name and what to do around the reason in `error`.
td_status td_score_file_refuse(const td_score_file *file, td_error *error);

// After TD_STORED_NOTHING: drops a last line that was cut short, or whose input was.
td_status td_score_file_continue(td_score_file *file, td_error *error);

// A record repeats its line of the input, so on a terminal the controls in JSON are escaped.
td_status td_score_file_write(td_score_file *file, const td_buffer *bytes, bool is_json,
                              td_error *error);
td_status td_score_file_flush(td_score_file *file, td_error *error);
td_status td_score_file_close(td_score_file *file, td_error *error);

#endif
