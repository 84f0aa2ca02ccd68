// An item of a corpus: the text for the model, and the record that the output keeps of it.
#ifndef TD_CLI_CORPUS_DOCUMENT_H
#define TD_CLI_CORPUS_DOCUMENT_H

#include "proto/core/base.h"
#include "proto/core/list.h"

typedef enum {
    TD_FROM_LINE,
    TD_FROM_JSON,
    TD_FROM_ROW,
    TD_FROM_FILE, // a whole one, or --text
} td_origin;

typedef struct {
    td_link link;
    td_origin origin;
    const char *file;    // NULL unless the corpus has several
    int64_t line;        // where it starts in that
    uint64_t position;   // about how many of the corpus's stored bytes end with it
    const char *problem; // why the model cannot be given it, or NULL
    bool is_new_kind;    // the first release took such a record for a bad line
    td_text text;
    td_text context;
    td_text messages; // in JSON, in place of `text`; or empty
    td_text tools;    // in JSON; or empty
    td_text fields;   // its record in JSON, up to where one more field would start; or empty
    td_text input;    // what was read, if that gave no `fields`
} td_document;

// One block with all that the draft points to, for td_free. A NUL follows each of its texts. NULL
// if memory is short.
td_document *td_document_copy(const td_document *draft);

size_t td_document_size(const td_document *document); // of its texts

static inline td_document *td_document_of(td_link *link)
{
    return TD_CONTAINER_OF(link, td_document, link);
}

void td_documents_free(td_link *list); // leaves it empty

#endif
