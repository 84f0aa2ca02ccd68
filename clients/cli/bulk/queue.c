// Keeps enough calls open to fill a GPU's steps, in bounded memory.
#include "clients/cli/bulk/queue.h"

#include <poll.h>
#include <stdio.h>

#include "clients/cli/output.h"
#include "proto/core/alloc.h"

#define MOST_WEIGHT ((size_t)2 << 20) // about 250,000 tokens of prose

// Several long documents are open at once, so that the next ones are tokenized while one runs.
#define LONG_DOCUMENTS 32
#define MOST_LONG_WEIGHT ((size_t)32 << 20)

#define TEXT_OVERHEAD 5  // bytes in a request
#define DEPTH_GAIN 0.125 // for each call that ends
#define LONGEST_PAUSE_MS 1024

static td_batch *batch_of(td_link *link)
{
    return TD_CONTAINER_OF(link, td_batch, link);
}

static size_t weight_of(const td_document *document, const td_queue *queue)
{
    return td_document_size(document) + queue->call_weight +
           (document->text.size + document->messages.size) * queue->text_weight;
}

void td_queue_start(td_queue *queue)
{
    td_list_init(&queue->batches);
    queue->unsent = &queue->batches;
    queue->depth = (double)queue->most_calls;
    tensord_cork(queue->client);
}

void td_queue_free(td_queue *queue)
{
    while (queue->count > 0) {
        td_queue_pop(queue);
    }
}

bool td_queue_has_room(const td_queue *queue)
{
    return queue->count < queue->most_documents &&
           queue->weight < (queue->count < LONG_DOCUMENTS ? MOST_LONG_WEIGHT : MOST_WEIGHT);
}

// ---- Batches ----

static td_batch *add_batch(td_link *before)
{
    td_batch *batch = TD_NEW(td_batch, 1);

    if (batch) {
        td_list_init(&batch->documents);
        td_list_append(before, &batch->link);
    }
    return batch;
}

static void add_document(td_batch *batch, td_document *document)
{
    td_list_append(&batch->documents, &document->link);
    batch->count++;
    batch->texts += !document->problem;
    batch->text_size += document->text.size + TEXT_OVERHEAD;
}

static bool is_full(const td_batch *batch, const td_queue *queue, size_t next_size)
{
    return batch->count >= queue->batch_documents ||
           batch->text_size + next_size + TEXT_OVERHEAD > queue->batch_size;
}

void td_batch_prompts(tensord_prompt *prompts, const td_batch *batch)
{
    TD_LIST_EACH (link, &batch->documents) {
        const td_document *document = td_document_of(link);

        if (!document->problem) {
            *prompts++ = (tensord_prompt){document->text.data, .count = document->text.size};
        }
    }
}

// The last batch waits to be filled, unless it is the first too.
static tensord_status send_more(td_queue *queue, tensord_error *error)
{
    while (queue->unsent != &queue->batches && (double)queue->sent < queue->depth) {
        td_batch *batch = batch_of(queue->unsent);

        if (batch->link.next == &queue->batches && !is_full(batch, queue, 0) && queue->sent > 0) {
            break;
        }
        if (!batch->call && batch->texts > 0) {
            const tensord_status status = queue->send(&batch->call, queue, batch, error);
            if (status != TENSORD_OK) {
                return status;
            }
        }
        queue->unsent = batch->link.next;
        queue->sent++;
    }
    return TENSORD_OK;
}

bool td_queue_push(td_queue *queue, td_document *document)
{
    const bool has_unsent = queue->unsent != &queue->batches;
    td_batch *batch = batch_of(queue->batches.previous);

    if (!has_unsent || batch->call || is_full(batch, queue, document->text.size)) {
        batch = add_batch(&queue->batches);
    }
    if (!batch) {
        td_free(document);
        return false;
    }
    queue->unsent = has_unsent ? queue->unsent : &batch->link;
    queue->weight += weight_of(document, queue);
    queue->count++;
    add_document(batch, document);
    return true;
}

const td_batch *td_queue_first(const td_queue *queue)
{
    return batch_of(queue->batches.next);
}

void td_queue_pop(td_queue *queue)
{
    td_batch *batch = batch_of(queue->batches.next);

    TD_LIST_EACH (link, &batch->documents) {
        queue->weight -= weight_of(td_document_of(link), queue);
    }
    if (queue->sent > 0) {
        queue->sent--;
    } else {
        queue->unsent = batch->link.next;
    }
    queue->count -= batch->count;
    queue->depth = TD_MIN(queue->depth + DEPTH_GAIN, (double)queue->most_calls);
    queue->pause_ms = 0;
    td_documents_free(&batch->documents);
    tensord_release(batch->call);
    td_list_remove(&batch->link);
    td_free(batch);
}

static void send_again(td_queue *queue)
{
    queue->unsent = queue->batches.next;
    queue->sent = 0;
}

bool td_queue_split_first(td_queue *queue)
{
    td_batch *whole = batch_of(queue->batches.next);
    td_batch *front = add_batch(&whole->link);

    if (!front) {
        return false;
    }
    while (front->texts < whole->texts / 2) {
        td_document *document = td_document_of(whole->documents.next);

        td_list_remove(&document->link);
        add_document(front, document);
    }
    whole->count -= front->count;
    whole->texts -= front->texts;
    whole->text_size -= front->text_size;
    tensord_release(whole->call);
    whole->call = NULL;
    send_again(queue);
    return true;
}

// ---- Results ----

// Our own later calls may hold what the first one needs, so they end before it goes again.
static tensord_status back_off(td_queue *queue, tensord_error *error)
{
    const int pause_ms = TD_MAX(2 * queue->pause_ms, 1);

    if (pause_ms == LONGEST_PAUSE_MS) {
        td_report("the daemon is busy, and is tried again each second: %s", error->message);
    }
    for (td_link *link = queue->batches.next; link != queue->unsent; link = link->next) {
        td_batch *batch = batch_of(link);
        const tensord_status status =
            batch->call ? tensord_wait(NULL, batch->call, error) : TENSORD_OK;

        if (status == TENSORD_INTERRUPTED) {
            return status;
        }
        if (status == TENSORD_BUSY) {
            tensord_release(batch->call);
            batch->call = NULL;
        }
    }
    queue->depth = TD_MAX((double)queue->sent / 2, 1);
    queue->pause_ms = TD_MIN(pause_ms, LONGEST_PAUSE_MS);
    send_again(queue);
    poll(NULL, 0, queue->pause_ms);
    return TENSORD_OK;
}

static tensord_status check_model(const tensord_result **result, const td_queue *queue,
                                  tensord_error *error)
{
    const char *found = (*result)->fingerprint ? (*result)->fingerprint : "none";

    if (strcmp(found, queue->fingerprint) == 0) {
        return TENSORD_OK;
    }
    *error = (tensord_error){.status = TENSORD_UNAVAILABLE, .code = "unavailable"};
    snprintf(error->message, sizeof error->message,
             "the daemon now serves another model under this name (fingerprint %.64s, and before "
             "%.64s). Load the first one again",
             found, queue->fingerprint);
    *result = NULL;
    return error->status;
}

tensord_status td_queue_wait(const tensord_result **result, td_queue *queue, tensord_error *error)
{
    const td_batch *first = td_queue_first(queue);
    tensord_status status;

    *result = NULL;
    do {
        status = send_more(queue, error);
        if (status == TENSORD_OK && first->call) {
            status = tensord_wait(result, first->call, error);
        }
    } while (status == TENSORD_BUSY && first->call &&
             (status = back_off(queue, error)) == TENSORD_OK);
    return status == TENSORD_OK && *result ? check_model(result, queue, error) : status;
}
