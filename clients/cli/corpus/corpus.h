// The documents that score, embed and rerank work on. A thread reads, unpacks and parses them ahead
// of the calls.
#ifndef TD_CLI_CORPUS_CORPUS_H
#define TD_CLI_CORPUS_CORPUS_H

#include "clients/cli/corpus/files.h"
#include "clients/cli/corpus/handoff.h"
#include "proto/core/buffer.h"

// It starts zeroed.
typedef struct {
    const td_corpus_options *options;
    const char *name; // for messages, where a document names no file
    td_corpus_files files;
    size_t longest;
    td_handoff handoff;
    pthread_t thread;
    bool is_started;
    td_buffer command; // once it is stopped: one that reads a file which it could not; or empty
} td_corpus;

// Finds the files, but for the `outputs`, which end with NULL. The caller closes it even after a
// failure.
td_status td_corpus_open(td_corpus *corpus, const td_corpus_options *options,
                         const char *const *outputs, td_error *error);

// Starts to read. A document of more than `longest` bytes is a bad one.
td_status td_corpus_start(td_corpus *corpus, size_t longest, td_error *error);

// As td_handoff_take. The caller frees the document. A bad one has a `problem`, and is no failure.
td_status td_corpus_next(td_read *read, td_document **document, td_corpus *corpus, bool is_idle,
                         td_error *error);

void td_corpus_stop(td_corpus *corpus);
void td_corpus_close(td_corpus *corpus);

#endif
