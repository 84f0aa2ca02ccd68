// The documents in flight, in batches that are a call each. They leave in the order that they came,
// and `busy` is tried again.
#ifndef TD_CLI_BULK_QUEUE_H
#define TD_CLI_BULK_QUEUE_H

#include "clients/c/tensord.h"
#include "clients/cli/corpus/document.h"

typedef struct {
    td_link link;
    td_link documents;
    size_t count;       // of those
    size_t texts;       // of those that have no problem
    size_t text_size;   // of their texts together
    tensord_call *call; // NULL until it is sent, and if it has no texts
} td_batch;

typedef struct td_queue td_queue;

// Sends the documents that have no problem.
typedef tensord_status td_send_batch(tensord_call **call, td_queue *queue, const td_batch *batch,
                                     tensord_error *error);

struct td_queue {
    // The owner sets these, and zeroes the rest.
    tensord_client *client;
    td_send_batch *send;
    const char *fingerprint; // of the only model whose results count
    size_t most_documents;
    size_t most_calls;
    size_t batch_documents; // the most in one
    size_t batch_size;      // a batch of several has at most so many bytes of text
    size_t call_weight;     // the bytes that each document's call adds to it
    size_t text_weight;     // and those that its result adds, for each byte of text

    td_link batches;
    td_link *unsent; // all before it have their calls
    size_t sent;     // their number
    size_t count;    // documents
    size_t weight;   // of all of them
    double depth;    // how many batches may be sent; it falls when the daemon is busy
    int pause_ms;
};

void td_queue_start(td_queue *queue);
void td_queue_free(td_queue *queue); // before the client closes. It need not have started

bool td_queue_has_room(const td_queue *queue);

// Takes the document over, even if it returns false because memory is short.
bool td_queue_push(td_queue *queue, td_document *document);

// Waits for the first batch. The result is NULL if that has no texts. Both live until td_queue_pop.
// A result from another model fails with TENSORD_UNAVAILABLE.
tensord_status td_queue_wait(const tensord_result **result, td_queue *queue, tensord_error *error);
const td_batch *td_queue_first(const td_queue *queue);
void td_queue_pop(td_queue *queue);

// After a refusal of the first batch, sends its halves apart. False if memory is short.
bool td_queue_split_first(td_queue *queue);

// Fills `prompts` with the batch's `texts`.
void td_batch_prompts(tensord_prompt *prompts, const td_batch *batch);

#endif
