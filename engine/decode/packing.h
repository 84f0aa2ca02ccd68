// Plans an encoder's steps, which hold whole texts with nothing between them.
//
// A call is one sequence, whose positions are its texts. It needs no slot and no page, so it stays
// among its queue's waiting sequences until it is done.
#ifndef TD_DECODE_PACKING_H
#define TD_DECODE_PACKING_H

#include "engine/decode/runs.h"

// Makes an open queue an encoder's. Its steps have `rows`, or more for a text that is longer.
td_status td_packing_open(td_model_queue *queue, int rows, int32_t padding_token, td_error *error);

// Fills a batch that is empty, with up to `allowance` rows or else one text.
void td_pack_step(td_admission *admission, td_batch *batch, int allowance);

#endif
