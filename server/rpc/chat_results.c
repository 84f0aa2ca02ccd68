// A whole call has OpenAI's form, so that a client can send it back in its next message.
#include "server/rpc/chat_results.h"

static void pack_call(td_buffer *out, td_tool_call call)
{
    td_record fields = td_pack_record(out);

    td_pack_string(td_pack_key(&fields, "id"), call.id);
    td_pack_string(td_pack_key(&fields, "type"), "function");

    td_record function = td_pack_record(td_pack_key(&fields, "function"));
    td_pack_text(td_pack_key(&function, "name"), call.name);
    td_pack_text(td_pack_key(&function, "arguments"), call.arguments);
}

void td_pack_chat_result(td_record *fields, const td_result *result)
{
    const td_tool_calls *calls = &result->tool_calls;

    td_pack_text(td_pack_key(fields, "reasoning"),
                 result->reasoning.size > 0 ? result->reasoning : (td_text){"", 0});
    td_pack_array(td_pack_key(fields, "tool_calls"), calls->count);
    for (size_t i = 0; i < calls->count; i++) {
        pack_call(fields->out, td_tool_call_at(calls, i));
    }
    td_pack_uint(td_pack_key(fields, "cached_tokens"), result->cached_tokens);
}

static void pack_piece_of_call(td_buffer *out, const td_reply_part *part)
{
    td_record fields = td_pack_record(out);

    td_pack_uint(td_pack_key(&fields, "index"), part->index);
    if (part->kind == TD_PART_CALL) {
        td_pack_string(td_pack_key(&fields, "id"), part->call.id);
        td_pack_text(td_pack_key(&fields, "name"), part->call.name);
    }
    td_pack_text(td_pack_key(&fields, "arguments"), part->text);
}

void td_pack_new_parts(td_record *fields, const td_result *result, td_reply_cursor *cursor)
{
    td_text text = {"", 0};
    td_reply_part part;
    bool has_part;

    while ((has_part = td_next_reply_part(&part, cursor, result)) && part.kind < TD_PART_CALL) {
        if (part.kind == TD_PART_REASONING) {
            td_pack_text(td_pack_key(fields, "reasoning"), part.text);
        } else {
            text = part.text;
        }
    }
    td_pack_text(td_pack_key(fields, "text"), text);
    if (has_part) {
        td_pack_array(td_pack_key(fields, "tool_calls"), result->tool_calls.count - part.index);
    }
    for (; has_part; has_part = td_next_reply_part(&part, cursor, result)) {
        pack_piece_of_call(fields->out, &part);
    }
}
