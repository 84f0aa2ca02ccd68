// The ways in which models write their reasoning and their tool calls.
#ifndef TD_CHAT_FORMATS_H
#define TD_CHAT_FORMATS_H

#include "proto/core/base.h"

// The function that a template is shown, to learn how it writes a call, and its one argument.
#define TD_PROBE_TOOL "probe_tool"
#define TD_PROBE_ARGUMENT "probe_argument"

typedef struct {
    const char *open;
    const char *close;
} td_reasoning_format;

typedef enum {
    TD_CALL_TAGGED, // OPEN {"name": NAME, "arguments": {...}} CLOSE, for each call
    TD_CALL_BARE,   // one such object is the whole reply, and OPEN before it is optional
    TD_CALL_LISTED, // OPEN, and a JSON list of such objects
    TD_CALL_NAMED,  // OPEN NAME [BEFORE_ID ID] BEFORE_ARGUMENTS {...}, for each call
} td_call_layout;

typedef struct {
    const char *signature; // what a template of this format writes, less its white space
    td_call_layout layout;
    const char *open;
    const char *close;
    const char *arguments_key;
    const char *before_id;
    const char *before_arguments;
    bool has_short_ids; // of TD_SHORT_ID_SIZE letters and digits
} td_tool_format;

#define TD_SHORT_ID_SIZE 9

// That of Qwen and Hermes, which also serves a template that has no tools.
extern const td_tool_format *const td_hermes_format;

// Each gives NULL if the format is none that we know.
const td_reasoning_format *td_reasoning_format_in(const char *template_source);
const td_tool_format *td_tool_format_in(const char *probe_without_space);

// Writes `size` letters and digits that follow from `seed`.
void td_write_call_id(char *id, size_t size, uint64_t seed);

#endif
