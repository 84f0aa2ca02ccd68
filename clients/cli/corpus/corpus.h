// The documents that `tensorctl score` reads: lines of text, JSON records, or one whole text.
#ifndef TD_CLI_CORPUS_CORPUS_H
#define TD_CLI_CORPUS_CORPUS_H

#include "clients/cli/corpus/document.h"
#include "clients/cli/corpus/lines.h"

typedef struct {
    td_corpus_options options; // a format that is guessed is settled by the first document
    uint64_t size;             // 0 if unknown
    td_lines lines;
    td_buffer whole;
    bool has_started;
    int64_t documents;
    bool has_other_bytes; // a line is not UTF-8
    bool has_utf8;        // a line is UTF-8, and not ASCII
    td_buffer command;    // after a refusal, one that scores the input; or empty
} td_corpus;

// The caller closes it even after a failure.
td_status td_corpus_open(td_corpus *corpus, const td_corpus_options *options, td_error *error);
void td_corpus_close(td_corpus *corpus);

// Skips blank lines, and never waits. A bad line is a document with a `problem`, not a failure.
td_status td_corpus_next(td_read *read, td_document *document, td_corpus *corpus, td_error *error);

// Waits for more input, or for a signal.
void td_corpus_wait(const td_corpus *corpus);

// After the last document: if all of it may be Windows-1252, sets `command` and returns true.
bool td_corpus_suggest_encoding(td_corpus *corpus);

#endif
