// Keeps enough score calls open to fill a GPU's steps, in bounded memory.
#include "clients/cli/score/queue.h"

#include <poll.h>
#include <stdio.h>

#include "clients/cli/output.h"
#include "proto/core/alloc.h"

#define MOST_WEIGHT ((size_t)2 << 20) // about 250,000 tokens of prose

// A long document runs one window at a time, so it takes several of them to fill a step.
#define LONG_DOCUMENTS 32
#define MOST_LONG_WEIGHT ((size_t)32 << 20)

#define DEPTH_GAIN 0.125 // for each call that ends
#define LONGEST_PAUSE_MS 1024

static td_score_entry *entry_at(const td_score_queue *queue, size_t index)
{
    return &queue->entries[(queue->first + index) % queue->capacity];
}

// The document's bytes, and more where its result will be large.
static size_t weight_of(const td_document *document, const td_score_queue *queue)
{
    return document->fields.size + (document->problem ? document->copy.size : 0) +
           document->context.size + queue->options.context.count +
           document->text.size * (1 + (size_t)queue->options.top_logprobs);
}

bool td_score_queue_init(td_score_queue *queue, tensord_client *client,
                         const tensord_score_options *options, const char *fingerprint,
                         size_t most_calls)
{
    *queue = (td_score_queue){
        .client = client,
        .options = *options,
        .fingerprint = fingerprint,
        .entries = TD_NEW(td_score_entry, most_calls),
        .capacity = most_calls,
        .depth = (double)most_calls,
    };
    tensord_cork(client);
    return queue->entries != NULL;
}

void td_score_queue_free(td_score_queue *queue)
{
    while (queue->count > 0) {
        td_score_queue_pop(queue);
    }
    td_free(queue->entries);
}

bool td_score_queue_has_room(const td_score_queue *queue)
{
    return queue->count < queue->capacity &&
           queue->weight < (queue->count < LONG_DOCUMENTS ? MOST_LONG_WEIGHT : MOST_WEIGHT);
}

void td_score_queue_push(td_score_queue *queue, td_document document)
{
    queue->weight += weight_of(&document, queue);
    *entry_at(queue, queue->count++) = (td_score_entry){.document = document};
}

const td_document *td_score_queue_first(const td_score_queue *queue)
{
    return &entry_at(queue, 0)->document;
}

void td_score_queue_pop(td_score_queue *queue)
{
    td_score_entry *entry = entry_at(queue, 0);

    queue->weight -= weight_of(&entry->document, queue);
    td_document_free(&entry->document);
    tensord_release(entry->call);
    queue->first = (queue->first + 1) % queue->capacity;
    queue->count--;
    queue->sent -= queue->sent > 0;
    queue->depth += DEPTH_GAIN;
    queue->pause_ms = 0;
}

static tensord_prompt prompt_of(td_text text)
{
    return (tensord_prompt){.text = text.data, .count = text.size};
}

static tensord_status send_more(td_score_queue *queue, tensord_error *error)
{
    for (; queue->sent < queue->count && (double)queue->sent < queue->depth; queue->sent++) {
        td_score_entry *entry = entry_at(queue, queue->sent);
        tensord_score_options options = queue->options;

        if (entry->call || entry->document.problem) {
            continue;
        }
        if (entry->document.context.size > 0) {
            options.context = prompt_of(entry->document.context);
        }
        const tensord_status status = tensord_score(
            &entry->call, queue->client, prompt_of(entry->document.text), &options, error);
        if (status != TENSORD_OK) {
            return status;
        }
    }
    return TENSORD_OK;
}

// Our own later calls may hold what the first one needs, so they end before it goes again.
static tensord_status back_off(td_score_queue *queue, tensord_error *error)
{
    const int pause_ms = TD_MAX(2 * queue->pause_ms, 1);

    if (pause_ms == LONGEST_PAUSE_MS) {
        td_report("the daemon is busy, and is tried again each second: %s", error->message);
    }
    for (size_t i = 0; i < queue->sent; i++) {
        td_score_entry *entry = entry_at(queue, i);
        const tensord_status status =
            entry->call ? tensord_wait(NULL, entry->call, error) : TENSORD_OK;

        if (status == TENSORD_INTERRUPTED) {
            return status;
        }
        if (status == TENSORD_BUSY) {
            tensord_release(entry->call);
            entry->call = NULL;
        }
    }
    queue->depth = TD_MAX((double)queue->sent / 2, 1);
    queue->sent = 0;
    queue->pause_ms = TD_MIN(pause_ms, LONGEST_PAUSE_MS);
    poll(NULL, 0, queue->pause_ms);
    return TENSORD_OK;
}

static tensord_status check_model(const tensord_result **result, const td_score_queue *queue,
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

tensord_status td_score_queue_wait(const tensord_result **result, td_score_queue *queue,
                                   tensord_error *error)
{
    const td_score_entry *first = entry_at(queue, 0);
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
