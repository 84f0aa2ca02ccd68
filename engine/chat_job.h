// What a chat adds to a job: its conversation, and the parts of its reply.
#ifndef TD_ENGINE_CHAT_JOB_H
#define TD_ENGINE_CHAT_JOB_H

#include "proto/core/base.h"

#define TD_MAX_TOOLS 512
#define TD_MAX_TOOL_CALLS 128 // in one reply

// A chat's temperature, top_k, top_p, min_p or repetition_penalty, if it is to be the one in
// generation_config.json. td_engine_submit puts that in its place.
#define TD_MODEL_DEFAULT (-1)

// A max_tokens that leaves the limit to the context.
#define TD_UNTIL_THE_END INT32_MAX

typedef struct {
    bool given;
    bool value;
} td_optional_bool;

// Each text is JSON in the form of OpenAI's chat completions, and has no data if it is absent. The
// engine checks them.
typedef struct {
    td_text messages;
    td_text tools;
    td_text tool_choice;
    td_text chat_template_kwargs;
    td_optional_bool parallel_tool_calls;   // true if not given
    td_optional_bool add_generation_prompt; // tokenize; true if not given
} td_conversation;

typedef struct {
    char id[32];
    td_text name;
    td_text arguments; // JSON, as far as the model has written it
} td_tool_call;

// The last call may still grow, so it is held by value.
typedef struct {
    size_t count;
    const td_tool_call *earlier;
    td_tool_call last;
} td_tool_calls;

static inline td_tool_call td_tool_call_at(const td_tool_calls *calls, size_t index)
{
    return index + 1 < calls->count ? calls->earlier[index] : calls->last;
}

// How much of a reply has been taken. It starts zeroed.
typedef struct {
    size_t reasoning; // bytes
    size_t text;
    size_t calls;     // that have begun
    size_t arguments; // bytes, of the last of those
} td_reply_cursor;

typedef struct {
    enum {
        TD_PART_REASONING,
        TD_PART_TEXT,
        TD_PART_CALL, // comes once for each call, with its arguments so far
        TD_PART_ARGUMENTS,
    } kind;
    td_text text;      // what is new, in whole characters
    size_t index;      // of the call
    td_tool_call call; // with all of its arguments so far
} td_reply_part;

#endif
