// Carries items from any thread to one, in order and with no lock.
#ifndef TD_TENSOR_MPSC_QUEUE_H
#define TD_TENSOR_MPSC_QUEUE_H

#include <stdatomic.h>

#include "proto/core/list.h"

// Zeroed, it is empty.
typedef struct {
    _Atomic(td_link *) newest;
} td_mpsc_queue;

// The link must be in no list. The sender must not touch its item afterwards.
void td_mpsc_push(td_mpsc_queue *queue, td_link *link);
bool td_mpsc_has_items(td_mpsc_queue *queue);

// Moves everything to the end of `list`.
void td_mpsc_drain(td_mpsc_queue *queue, td_link *list);

#endif
