// It is a stack, which its reader takes whole and turns round.
#include "engine/tensor/mpsc_queue.h"

#include <stddef.h>

void td_mpsc_push(td_mpsc_queue *queue, td_link *link)
{
    td_link *newest = atomic_load(&queue->newest);

    do {
        link->next = newest;
    } while (!atomic_compare_exchange_weak(&queue->newest, &newest, link));
}

bool td_mpsc_has_items(td_mpsc_queue *queue)
{
    return atomic_load(&queue->newest) != NULL;
}

void td_mpsc_drain(td_mpsc_queue *queue, td_link *list)
{
    td_link *link = td_mpsc_has_items(queue) ? atomic_exchange(&queue->newest, NULL) : NULL;

    for (td_link *place = list; link;) {
        td_link *older = link->next;

        td_list_append(place, link);
        place = link;
        link = older;
    }
}
