// The documents in flight. They leave in the order that they came, and `busy` is tried again.
#ifndef TD_CLI_SCORE_QUEUE_H
#define TD_CLI_SCORE_QUEUE_H

#include "clients/c/tensord.h"
#include "clients/cli/corpus/document.h"

typedef struct {
    td_document document;
    tensord_call *call; // NULL until it is sent, and for a bad line
} td_score_entry;

typedef struct {
    tensord_client *client;
    tensord_score_options options;
    const char *fingerprint; // of the only model whose results count
    td_score_entry *entries; // a ring
    size_t capacity;
    size_t first;
    size_t count;
    size_t weight; // of all entries
    size_t sent;   // the leading entries that have their calls
    double depth;  // how many may; it falls when the daemon is busy
    int pause_ms;
} td_score_queue;

// False if memory is short.
bool td_score_queue_init(td_score_queue *queue, tensord_client *client,
                         const tensord_score_options *options, const char *fingerprint,
                         size_t most_calls);
void td_score_queue_free(td_score_queue *queue); // before the client closes

bool td_score_queue_has_room(const td_score_queue *queue);
void td_score_queue_push(td_score_queue *queue, td_document document); // takes it over

// Sends what may go, and waits for the first document. The result is NULL for a bad line.
// Both live until td_score_queue_pop. One from another model fails with TENSORD_UNAVAILABLE.
tensord_status td_score_queue_wait(const tensord_result **result, td_score_queue *queue,
                                   tensord_error *error);
const td_document *td_score_queue_first(const td_score_queue *queue);
void td_score_queue_pop(td_score_queue *queue);

#endif
