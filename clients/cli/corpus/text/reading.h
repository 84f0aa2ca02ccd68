// What the readers of text, JSON and tables share: the file that is being read, and the way out for
// its documents.
#ifndef TD_CLI_CORPUS_TEXT_READING_H
#define TD_CLI_CORPUS_TEXT_READING_H

#include "clients/cli/corpus/options.h"
#include "clients/cli/corpus/stream.h"

// A reader's failure is a message without the file's name. TD_UNSUPPORTED means that the file is
// not a corpus, and that none of its documents has gone out.
typedef struct {
    const td_corpus_options *options;
    size_t longest; // document, in bytes
    td_handoff *handoff;
    uint64_t earlier_bytes; // of the files before this one

    const char *file;     // as documents name it
    const char *encoding; // that it was converted from, or NULL
    td_stream *stream;

    // A draft may point into these, which td_reading_emit empties.
    td_buffer fields;
    td_buffer text;
    td_buffer context;
} td_reading;

// Sends a copy of the draft out. `problem` is NULL for a good one, and `input` is what was read.
td_status td_reading_emit(td_reading *reading, td_document *draft, td_text input,
                          const td_error *problem, td_error *error);

// Fails with the problem of a document that is too long, or is not valid text.
td_status td_reading_check(const td_reading *reading, td_text input, bool is_too_long,
                           td_error *problem);

// Adds a name to the list in a message, as long as the list is short.
void td_list_name(td_buffer *list, td_text prefix, td_text name);

void td_reading_free(td_reading *reading);

#endif
