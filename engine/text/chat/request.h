// A conversation, checked and put in the one form that chat templates expect.
#ifndef TD_CHAT_REQUEST_H
#define TD_CHAT_REQUEST_H

#include <jansson.h>
#include <string.h>

#include "engine/chat_job.h"
#include "proto/core/status.h"

typedef enum {
    TD_TOOLS_AUTO,
    TD_TOOLS_NONE,
    TD_TOOLS_REQUIRED,
    TD_TOOLS_NAMED,
} td_tool_choice;

typedef struct {
    // Each has one of td_chat_roles, and a string as its content. No member is null. Each of its
    // tool_calls has a function of a name and arguments, which are parsed if they were JSON text.
    json_t *messages;
    json_t *tools;     // NULL if there are none, or none may be called
    json_t *variables; // chat_template_kwargs, as an object
    td_tool_choice choice;
    size_t named_tool;
    bool has_parallel_calls;
    bool adds_generation_prompt;
} td_chat_request;

extern const char *const td_chat_roles[]; // it ends with NULL

// Free the request even if this fails.
td_status td_chat_request_read(td_chat_request *request, const td_conversation *given,
                               td_error *error);
void td_chat_request_free(td_chat_request *request);

// The most memory that reading it can take.
uint64_t td_chat_request_memory_bound(const td_conversation *given);

// Of a tool or a call.
static inline json_t *td_function_of(const json_t *entry)
{
    return json_object_get(entry, "function");
}

// With no data, if the member is not a string.
static inline td_text td_text_at(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);

    return (td_text){json_string_value(value), json_string_length(value)};
}

static inline bool td_is_word(td_text text, const char *word)
{
    return text.data && text.size == strlen(word) && memcmp(text.data, word, text.size) == 0;
}

static inline bool td_has_role(const json_t *message, const char *role)
{
    return td_is_word(td_text_at(message, "role"), role);
}

#endif
