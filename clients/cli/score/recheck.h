// Tells whether stored records that name no fingerprint came from the model that is served now.
#ifndef TD_CLI_SCORE_RECHECK_H
#define TD_CLI_SCORE_RECHECK_H

#include "clients/cli/bulk/queue.h"
#include "clients/cli/score/values.h"
#include "proto/core/status.h"

// Some of the records are scored again, and must come out as
// they were stored: the first few, ever fewer of those that follow, and the last.
typedef struct {
    td_queue *queue;
    double rounding; // in nats, of one token's value
    int64_t records;
    td_document *last;      // the latest one, unless it has been checked
    td_score_totals stored; // of that
    int64_t stored_at;
} td_recheck;

// `model` is an entry of info's models. The queue must be empty whenever the recheck is used.
td_recheck td_recheck_start(td_queue *queue, const tensord_value *model);
void td_recheck_free(td_recheck *recheck);

// Takes the document over. `stored` is its record alone, on line `line` of the output. A record
// that differs fails with TD_INVALID_ARGUMENT, and a call that fails with TD_INTERNAL.
td_status td_recheck_add(td_recheck *recheck, td_document *document, td_score_totals stored,
                         int64_t line, td_error *error);

// Checks the last one. Call it before the output changes.
td_status td_recheck_finish(td_recheck *recheck, td_error *error);

#endif
