// A line of a corpus: the text to score, and the record that the output keeps of it.
#ifndef TD_CLI_CORPUS_DOCUMENT_H
#define TD_CLI_CORPUS_DOCUMENT_H

#include <jansson.h>

#include "clients/cli/corpus/options.h"
#include "proto/core/buffer.h"
#include "proto/core/status.h"

// It owns its memory, and may be moved.
typedef struct {
    int64_t line;
    uint64_t position; // in the input, after it
    char *problem;     // why it cannot be scored, or NULL
    bool is_loose;     // its record is not strict JSON
    td_text text;
    td_text context;
    td_buffer fields; // its record in JSON, up to where one more field would start; or empty
    json_t *record;   // holds `text` and `context`, or else
    td_buffer copy;   // this holds `text`, or the line if it has no `fields`
} td_document;

// For a line of valid UTF-8. It fails with the line's problem, and may have set `fields` even so.
td_status td_document_read(td_document *document, td_text line, const td_corpus_options *options,
                           td_error *problem);
void td_document_free(td_document *document);

#endif
