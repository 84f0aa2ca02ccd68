// The lists of a score as the bytes of their numbers, which a client reads without parsing them.
#ifndef TD_SERVER_RPC_SCORE_BINS_H
#define TD_SERVER_RPC_SCORE_BINS_H

#include "engine/engine.h"
#include "proto/wire/pack.h"

// A bin holds less than 4 GiB.
bool td_score_fits_bins(const td_result *result);

// Leaves out the offsets unless the prompt is a text. `stat_names` has the key of each td_stat.
void td_pack_score_bins(td_record *fields, const td_job *job, const char *const *stat_names);

#endif
