// The scores in a record of `tensorctl score`.
#ifndef TD_CLI_SCORE_VALUES_H
#define TD_CLI_SCORE_VALUES_H

#include "clients/c/tensord.h"
#include "proto/core/buffer.h"

typedef struct {
    int64_t count; // tokens
    double total;
} td_score_totals;

// Appends what follows a record's head, and ends the line.
void td_write_scores(td_buffer *out, const tensord_result *result, bool per_token);

// Reads the totals back from that, which ends with a NUL. False if we did not write it.
bool td_read_totals(td_score_totals *totals, td_text tail);

#endif
