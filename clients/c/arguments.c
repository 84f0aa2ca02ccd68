// Packs the arguments of a request.
#include "clients/c/arguments.h"

#include <string.h>

#include "clients/c/errors.h"
#include "proto/wire/tensor.h"

tensord_status td_copy_options(void *ours, size_t our_size, const void *theirs,
                               tensord_error *error)
{
    size_t size;

    if (!theirs) {
        return TENSORD_OK;
    }
    memcpy(&size, theirs, sizeof size);
    if (size < sizeof size) {
        return td_client_fail(error, TENSORD_INVALID_ARGUMENT,
                              "the options have no size: initialize them with TENSORD_*_DEFAULTS");
    }
    for (size_t i = our_size; i < size; i++) {
        if (((const char *)theirs)[i] != 0) {
            return td_client_fail(error, TENSORD_UNSUPPORTED,
                                  "an option needs a newer libtensord than " TD_VERSION);
        }
    }
    memcpy(ours, theirs, TD_MIN(size, our_size));
    return TENSORD_OK;
}

tensord_status td_check_length(tensord_prompt prompt, tensord_error *error)
{
    if (prompt.count > UINT32_MAX) {
        return td_client_fail(error, TENSORD_TOO_LARGE, "%s %s do not fit in a message",
                              td_count_text((int64_t)prompt.count).text,
                              prompt.text ? "bytes" : "tokens");
    }
    return TENSORD_OK;
}

void td_add_int(td_record *args, const char *name, int64_t value, int64_t fallback)
{
    if (value != fallback) {
        td_pack_int(td_pack_key(args, name), value);
    }
}

void td_add_real(td_record *args, const char *name, double value, double fallback)
{
    if (value != fallback) {
        td_pack_double(td_pack_key(args, name), value);
    }
}

void td_add_bool(td_record *args, const char *name, bool value, bool fallback)
{
    if (value != fallback) {
        td_pack_bool(td_pack_key(args, name), value);
    }
}

void td_add_string(td_record *args, const char *name, const char *value)
{
    if (value) {
        td_pack_string(td_pack_key(args, name), value);
    }
}

void td_pack_prompt(td_buffer *out, tensord_prompt prompt)
{
    if (prompt.text || !prompt.tokens) {
        td_pack_text(out, prompt.text ? (td_text){prompt.text, prompt.count} : (td_text){"", 0});
        return;
    }
    td_pack_array(out, prompt.count);
    for (size_t i = 0; i < prompt.count; i++) {
        td_pack_int(out, prompt.tokens[i]);
    }
}

void td_add_prompt(td_record *args, const char *name, tensord_prompt prompt)
{
    if (prompt.text || prompt.tokens) {
        td_pack_prompt(td_pack_key(args, name), prompt);
    }
}

void td_add_model(td_record *args, const char *model, int64_t timeout_ms, const char *cache_salt)
{
    td_add_string(args, "model", model);
    td_add_int(args, "timeout_ms", timeout_ms, 0);
    td_add_string(args, "cache_salt", cache_salt);
}

td_record td_start_request(tensord_client *client, const char *method)
{
    return td_pack_long_record(td_client_request(client, method));
}

tensord_status td_read_conversation(tensord_conversation *ours, const tensord_conversation *theirs,
                                    tensord_error *error)
{
    *ours = (tensord_conversation)TENSORD_CONVERSATION_DEFAULTS;
    TD_CLIENT_TRY(td_copy_options(ours, sizeof *ours, theirs, error));
    if (ours->messages_json && ours->message_count > 0) {
        return td_client_fail(error, TENSORD_INVALID_ARGUMENT,
                              "the conversation has both messages and messages_json; give one");
    }
    return TENSORD_OK;
}

static void pack_call(td_buffer *out, const tensord_tool_call *call)
{
    td_record fields = td_pack_record(out);

    td_add_string(&fields, "id", call->id);
    td_add_string(&fields, "type", "function");

    td_record function = td_pack_record(td_pack_key(&fields, "function"));
    td_add_string(&function, "name", call->name);
    td_add_string(&function, "arguments", call->arguments);
}

static void pack_message(td_buffer *out, const tensord_message *message)
{
    td_record fields = td_pack_record(out);

    td_add_string(&fields, "role", message->role);
    td_add_string(&fields, "content", message->content);
    td_add_string(&fields, "reasoning_content", message->reasoning);
    td_add_string(&fields, "tool_call_id", message->tool_call_id);
    if (message->tool_call_count > 0) {
        td_pack_array(td_pack_key(&fields, "tool_calls"), message->tool_call_count);
    }
    for (size_t i = 0; i < message->tool_call_count; i++) {
        pack_call(out, &message->tool_calls[i]);
    }
}

void td_add_conversation(td_record *args, const tensord_conversation *conversation)
{
    td_add_string(args, "messages", conversation->messages_json);
    if (!conversation->messages_json) {
        td_pack_array(td_pack_key(args, "messages"), conversation->message_count);
    }
    for (size_t i = 0; i < conversation->message_count; i++) {
        pack_message(args->out, &conversation->messages[i]);
    }
    td_add_string(args, "tools", conversation->tools);
    td_add_string(args, "chat_template_kwargs", conversation->chat_template_kwargs);
}

void td_add_steering(td_record *args, const tensord_steering *steering)
{
    if (!steering) {
        return;
    }

    const td_wire_tensor vector = {
        .dtype = TD_F32,
        .shape = {1, {(int64_t)steering->width}},
        .data = {.form = steering->vector ? TD_PAYLOAD_INLINE : TD_PAYLOAD_NONE,
                 .size = steering->width * sizeof(float),
                 .bytes = (const char *)steering->vector},
    };
    td_record fields = td_pack_record(td_pack_key(args, "steering"));

    td_pack_int(td_pack_key(&fields, "layer"), steering->layer);
    td_pack_tensor(td_pack_key(&fields, "vector"), &vector);
}
