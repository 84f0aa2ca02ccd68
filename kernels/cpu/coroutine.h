// A long piece of work that its owner runs a slice at a time, and may cancel in between.
//
// It keeps its place on a thread of its own. That thread runs only between the owner's `resume` and
// `pause`, so the two may share data with no lock. It pauses at td_keep_going (team.h).
#ifndef TD_CPU_COROUTINE_H
#define TD_CPU_COROUTINE_H

#include <stdbool.h>

#include "proto/core/status.h"

typedef struct td_coroutine td_coroutine;

// ---- For the owner ----

// It starts paused.
td_status td_coroutine_new(td_coroutine **made, void (*work)(void *context), void *context,
                           td_error *error);
void td_coroutine_resume(td_coroutine *coroutine);

// Each returns whether the work has ended. The first leaves it running if it has not.
bool td_coroutine_wait(td_coroutine *coroutine, int microseconds);
bool td_coroutine_pause(td_coroutine *coroutine);

// Work that is paused is cancelled, and runs on to its end first.
void td_coroutine_free(td_coroutine *coroutine);

// ---- For the work, and the threads that help it ----

// The one whose thread this is, or NULL.
td_coroutine *td_coroutine_self(void);

bool td_coroutine_is_cancelled(const td_coroutine *coroutine);
bool td_coroutine_should_yield(const td_coroutine *coroutine);

// On its own thread: lets the owner's `pause` return, and waits to be resumed.
void td_coroutine_yield(td_coroutine *coroutine);

#endif
