// A list of documents under a lock, which each side takes once for many documents.
#include "clients/cli/corpus/handoff.h"

#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#define GATHERED_SIZE ((size_t)64 << 10)
#define OFFERED_SIZE ((size_t)256 << 10)
#define MOMENT_NS 100000000 // so that the taker sees Ctrl-C
#define SECOND_NS 1000000000

td_status td_handoff_init(td_handoff *handoff, td_error *error)
{
    *handoff = (td_handoff){
        .stop_event = eventfd(0, EFD_CLOEXEC),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    td_list_init(&handoff->gathered.list);
    td_list_init(&handoff->offered.list);
    td_list_init(&handoff->taken);
    return handoff->stop_event < 0
               ? td_fail(error, TD_INTERNAL, "cannot start to read: %s", strerror(errno))
               : TD_OK;
}

void td_handoff_free(td_handoff *handoff)
{
    td_documents_free(&handoff->gathered.list);
    td_documents_free(&handoff->offered.list);
    td_documents_free(&handoff->taken);
    close(handoff->stop_event);
}

static void move_all(td_link *to, td_documents *from)
{
    td_link *list = &from->list;

    if (!td_list_is_empty(list)) {
        list->next->previous = to->previous;
        to->previous->next = list->next;
        list->previous->next = to;
        to->previous = list->previous;
        td_list_init(list);
    }
    from->size = 0;
}

static td_status offer(td_handoff *handoff, bool is_starved, td_error *error)
{
    pthread_mutex_lock(&handoff->lock);
    while (handoff->offered.size >= OFFERED_SIZE && !handoff->is_stopped) {
        pthread_cond_wait(&handoff->changed, &handoff->lock);
    }
    const bool is_stopped = handoff->is_stopped;

    handoff->offered.size += handoff->gathered.size;
    move_all(&handoff->offered.list, &handoff->gathered);
    handoff->is_starved = is_starved;
    pthread_mutex_unlock(&handoff->lock);
    pthread_cond_broadcast(&handoff->changed);
    return is_stopped ? td_fail(error, TD_CANCELLED, "the reading was stopped") : TD_OK;
}

td_status td_handoff_put(td_handoff *handoff, td_document *document, td_error *error)
{
    td_list_append(&handoff->gathered.list, &document->link);
    handoff->gathered.size += sizeof *document + td_document_size(document);
    return handoff->gathered.size >= GATHERED_SIZE ? offer(handoff, false, error) : TD_OK;
}

td_status td_handoff_await_input(td_handoff *handoff, int descriptor, td_error *error)
{
    struct pollfd events[] = {{descriptor, POLLIN, 0}, {handoff->stop_event, POLLIN, 0}};

    if (poll(events, TD_COUNT(events), 0) > 0 && !events[1].revents) {
        return TD_OK;
    }
    TD_TRY(offer(handoff, true, error));
    while (poll(events, TD_COUNT(events), -1) < 0 && errno == EINTR) {
    }
    return offer(handoff, false, error);
}

void td_handoff_end(td_handoff *handoff, const td_error *ending)
{
    offer(handoff, false, &(td_error){0});
    pthread_mutex_lock(&handoff->lock);
    handoff->ending = *ending;
    handoff->has_ended = true;
    pthread_mutex_unlock(&handoff->lock);
    pthread_cond_broadcast(&handoff->changed);
}

static struct timespec in_a_moment(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    time.tv_sec += (time.tv_nsec + MOMENT_NS) / SECOND_NS;
    time.tv_nsec = (time.tv_nsec + MOMENT_NS) % SECOND_NS;
    return time;
}

// Returns what the reader is doing, which matters only if it offered nothing.
static td_read take_offered(td_handoff *handoff, bool is_idle)
{
    const struct timespec deadline = in_a_moment();

    pthread_mutex_lock(&handoff->lock);
    while (handoff->offered.size == 0 && !handoff->has_ended && (is_idle || !handoff->is_starved) &&
           pthread_cond_clockwait(&handoff->changed, &handoff->lock, CLOCK_MONOTONIC, &deadline) ==
               0) {
    }
    const td_read read = handoff->has_ended    ? TD_READ_END
                         : handoff->is_starved ? TD_READ_STARVED
                                               : TD_READ_SOON;

    move_all(&handoff->taken, &handoff->offered);
    pthread_mutex_unlock(&handoff->lock);
    pthread_cond_broadcast(&handoff->changed);
    return read;
}

td_status td_handoff_take(td_read *read, td_document **document, td_handoff *handoff, bool is_idle,
                          td_error *error)
{
    *document = NULL;
    *read = td_list_is_empty(&handoff->taken) ? take_offered(handoff, is_idle) : TD_READ_ITEM;
    if (!td_list_is_empty(&handoff->taken)) {
        *read = TD_READ_ITEM;
        *document = td_document_of(handoff->taken.next);
        td_list_remove(&(*document)->link);
    } else if (*read == TD_READ_END && handoff->ending.status != TD_OK) {
        *error = handoff->ending;
        return error->status;
    }
    return TD_OK;
}

void td_handoff_stop(td_handoff *handoff)
{
    pthread_mutex_lock(&handoff->lock);
    handoff->is_stopped = true;
    pthread_mutex_unlock(&handoff->lock);
    pthread_cond_broadcast(&handoff->changed);
    eventfd_write(handoff->stop_event, 1);
}
