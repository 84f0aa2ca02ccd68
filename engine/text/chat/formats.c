// The tables of formats.
#include "engine/text/chat/formats.h"

#include <string.h>
#include <xxhash.h>

static const td_reasoning_format reasoning_formats[] = {
    {"<think>", "</think>"},
    {"[THINK]", "[/THINK]"},
};

// The first row whose signature a template writes is its format.
static const td_tool_format tool_formats[] = {
    // Qwen and Hermes
    {"<tool_call>{", TD_CALL_TAGGED, "<tool_call>", "</tool_call>", .arguments_key = "arguments"},

    // Mistral, from the oldest to the newest
    {"[TOOL_CALLS][{", TD_CALL_LISTED, "[TOOL_CALLS]", .arguments_key = "arguments",
     .has_short_ids = true},
    {"[TOOL_CALLS]" TD_PROBE_TOOL "[CALL_ID]", TD_CALL_NAMED, "[TOOL_CALLS]",
     .before_id = "[CALL_ID]", .before_arguments = "[ARGS]", .has_short_ids = true},
    {"[TOOL_CALLS]" TD_PROBE_TOOL "[ARGS]", TD_CALL_NAMED, "[TOOL_CALLS]",
     .before_arguments = "[ARGS]", .has_short_ids = true},

    // Llama 3
    {"{\"name\":\"" TD_PROBE_TOOL "\",\"parameters\":{\"" TD_PROBE_ARGUMENT "\"", TD_CALL_BARE,
     "<|python_tag|>", .arguments_key = "parameters"},
};

const td_tool_format *const td_hermes_format = &tool_formats[0];

const td_reasoning_format *td_reasoning_format_in(const char *template_source)
{
    for (size_t i = 0; i < TD_COUNT(reasoning_formats); i++) {
        if (strstr(template_source, reasoning_formats[i].open) ||
            strstr(template_source, reasoning_formats[i].close)) {
            return &reasoning_formats[i];
        }
    }
    return NULL;
}

const td_tool_format *td_tool_format_in(const char *probe_without_space)
{
    for (size_t i = 0; i < TD_COUNT(tool_formats); i++) {
        if (strstr(probe_without_space, tool_formats[i].signature)) {
            return &tool_formats[i];
        }
    }
    return NULL;
}

void td_write_call_id(char *id, size_t size, uint64_t seed)
{
    static const char alphabet[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

    for (size_t i = 0; i < size; i++) {
        id[i] = alphabet[XXH3_64bits_withSeed(&i, sizeof i, seed) % (sizeof alphabet - 1)];
    }
}
