// Walks over what is new in a reply, for whoever streams it.
#include "engine/job.h"

// Takes what follows the first `*taken` bytes. Returns false if nothing does.
static bool take_rest(td_text *rest, size_t *taken, td_text text)
{
    if (*taken == text.size) {
        return false;
    }
    *rest = (td_text){text.data + *taken, text.size - *taken};
    *taken = text.size;
    return true;
}

bool td_next_reply_part(td_reply_part *part, td_reply_cursor *cursor, const td_result *result)
{
    *part = (td_reply_part){.kind = TD_PART_REASONING};
    if (take_rest(&part->text, &cursor->reasoning, result->reasoning)) {
        return true;
    }
    part->kind = TD_PART_TEXT;
    if (take_rest(&part->text, &cursor->text, result->text)) {
        return true;
    }
    if (cursor->calls > 0) {
        part->kind = TD_PART_ARGUMENTS;
        part->index = cursor->calls - 1;
        part->call = td_tool_call_at(&result->tool_calls, part->index);
        if (take_rest(&part->text, &cursor->arguments, part->call.arguments)) {
            return true;
        }
    }
    if (cursor->calls == result->tool_calls.count) {
        return false;
    }
    part->kind = TD_PART_CALL;
    part->index = cursor->calls++;
    part->call = td_tool_call_at(&result->tool_calls, part->index);
    part->text = part->call.arguments;
    cursor->arguments = part->text.size;
    return true;
}
