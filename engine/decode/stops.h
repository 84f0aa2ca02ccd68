// The tokens that end a reply, and those that its text leaves out.
#ifndef TD_DECODE_STOPS_H
#define TD_DECODE_STOPS_H

#include "engine/model/model.h"

// Checks `stop`, `stop_token_ids` and `min_tokens`.
td_status td_check_stops(const td_model *model, const td_generate *call, td_error *error);

// TD_FINISH_LENGTH if the reply goes on after this token.
td_finish_reason td_finish_at(const td_model *model, const td_generate *call, int32_t id);

bool td_is_in_reply_text(const td_model *model, const td_generate *call, int32_t id);

#endif
