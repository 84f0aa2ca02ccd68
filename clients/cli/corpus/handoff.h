// Passes documents from the thread that reads them to the thread that sends them, many at a time
// and in bounded memory.
#ifndef TD_CLI_CORPUS_HANDOFF_H
#define TD_CLI_CORPUS_HANDOFF_H

#include <pthread.h>

#include "clients/cli/corpus/document.h"
#include "proto/core/status.h"

typedef enum {
    TD_READ_ITEM,
    TD_READ_SOON,    // the reader is at work; ask again
    TD_READ_STARVED, // it waits for a pipe, which may wait for our results
    TD_READ_END,
} td_read;

typedef struct {
    td_link list;
    size_t size; // bytes
} td_documents;

typedef struct {
    td_documents gathered; // the reader's own
    td_link taken;         // the taker's own
    int stop_event;

    pthread_mutex_t lock; // for the rest
    pthread_cond_t changed;
    td_documents offered;
    bool is_starved;
    bool is_stopped;
    bool has_ended;
    td_error ending;
} td_handoff;

td_status td_handoff_init(td_handoff *handoff, td_error *error);
void td_handoff_free(td_handoff *handoff); // once the reader has ended

// ---- For the reader. Once the taker has stopped, these fail with TD_CANCELLED ----

// Takes the document over, and may wait for room.
td_status td_handoff_put(td_handoff *handoff, td_document *document, td_error *error);

// Returns when a read of `descriptor` would not block. It hands all documents over before it waits.
td_status td_handoff_await_input(td_handoff *handoff, int descriptor, td_error *error);

// `ending` has TD_OK, or a failure, which the taker gets after the last document.
void td_handoff_end(td_handoff *handoff, const td_error *ending);

// ---- For the taker ----

// Waits for a moment at most, and for a starved reader only if `is_idle`.
td_status td_handoff_take(td_read *read, td_document **document, td_handoff *handoff, bool is_idle,
                          td_error *error);
void td_handoff_stop(td_handoff *handoff);

#endif
