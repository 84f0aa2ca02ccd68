// Packs what a chat's result has besides generate's.
#ifndef TD_SERVER_CHAT_RESULTS_H
#define TD_SERVER_CHAT_RESULTS_H

#include "engine/engine.h"
#include "proto/wire/pack.h"

void td_pack_chat_result(td_record *fields, const td_result *result);

// Adds the text, and any reasoning and calls, that the cursor has not passed, and moves it on.
void td_pack_new_parts(td_record *fields, const td_result *result, td_reply_cursor *cursor);

#endif
