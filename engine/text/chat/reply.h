// Splits a reply, as it grows, into its reasoning, its answer and its tool calls.
//
// What it has given never changes, so it holds back whatever may yet become a marker. The parts
// do not depend on how the text was cut into tokens.
#ifndef TD_CHAT_REPLY_H
#define TD_CHAT_REPLY_H

#include <jansson.h>

#include "engine/chat_job.h"
#include "engine/text/chat/formats.h"

typedef struct {
    const td_reasoning_format *reasoning; // NULL if it will have none
    bool is_reasoning_open;               // the prompt has the opening marker
    const td_tool_format *tools;          // NULL if it may call none
    size_t most_calls;                    // from 1 to TD_MAX_TOOL_CALLS
    bool is_constrained;                  // it is either calls or an answer, which is never cut
} td_reply_form;

// Where a scan stands in the JSON of a call.
typedef struct {
    int depth;
    bool in_string;
    bool after_backslash;
    enum {
        TD_AT_KEY,
        TD_AT_NAME,
        TD_AT_ARGUMENTS,
        TD_AT_OTHER
    } member;
    size_t value_start; // of the member's key or value
    td_text name;
    size_t arguments_start; // 0 until they begin
    size_t arguments_end;   // 0 until they end
    bool seems_an_answer;   // by its last name or key
    bool is_listed;         // in `calls`
} td_call_scan;

// The caller sets the first part, and zeroes the rest.
typedef struct {
    td_reply_form form;
    const char *text; // all that the model writes. The parts point into it

    // With tools only.
    const json_t *tool_names; // a set
    char *answer_room;        // as large as `text`, since calls may interrupt the answer
    td_tool_call *call_room;  // for form.most_calls
    uint64_t id_seed;

    td_text reasoning;
    td_text answer;
    td_tool_calls calls;
    bool is_reasoning; // it has begun to, and not ended
    bool is_complete;  // it has made all the calls that it may

    int state;
    size_t size;    // of the text so far
    bool is_final;  // no more will come
    size_t at;      // the next byte to look at
    size_t pending; // the first byte that is in no part yet, and may become part of one
    td_call_scan scan;
} td_reply_parser;

// The text has grown to `size` bytes of whole characters.
void td_reply_parse(td_reply_parser *parser, size_t size, bool is_final);

// Whether the parser looks for this, and so must see it even where it is a special token.
bool td_reply_is_marker(const td_reply_form *form, td_text piece);

#endif
