// Each reader takes the next item until there is none, so a file is read nearly in order.
#include "engine/model/parallel.h"

#include "kernels/cpu/team.h"
#include "proto/core/alloc.h"

typedef struct {
    atomic_size_t next;
    atomic_bool failed; // whoever sets it writes the error
} progress;

typedef struct {
    size_t items;
    td_reader_work *work;
    void *context;
    const atomic_bool *cancelled;
    char *scratch;
    progress *progress;
    td_error *error;
} loop;

static void run_reader(const void *context, int reader, int member)
{
    const loop *self = context;
    char *scratch = self->scratch + reader * TD_READER_BYTES;
    td_error error;

    (void)member;
    for (size_t item; !self->progress->failed && (item = self->progress->next++) < self->items;) {
        if ((td_check_cancelled(self->cancelled, &error) != TD_OK ||
             self->work(self->context, item, reader, scratch, &error) != TD_OK) &&
            !atomic_exchange(&self->progress->failed, true)) {
            *self->error = error;
        }
    }
}

td_status td_parallel_read(td_readers readers, size_t items, td_reader_work *work, void *context,
                           td_error *error)
{
    const int threads = TD_MAX(TD_MIN(readers.threads, TD_MAX_READERS), 1);
    char *scratch = td_alloc_raw((size_t)threads, TD_READER_BYTES);
    progress done = {0};
    const loop self = {items, work, context, readers.cancelled, scratch, &done, error};
    td_team *team;

    if (!scratch) {
        return td_fail_memory(error);
    }
    td_status status = td_team_start(&team, threads, error);
    if (status == TD_OK) {
        td_team_run(team, threads, run_reader, &self);
        td_team_stop(team);
        status = done.failed ? error->status : TD_OK;
    }
    td_free(scratch);
    return status;
}
