// Cases for libtensord's chat, which test_c_chat.py runs against the models of tests/support.
#include "c_cases.h"

#define TOOLS                                                                                      \
    "[{\"type\": \"function\", \"function\": {\"name\": \"weather\", \"parameters\": "             \
    "{\"type\": \"object\", \"properties\": {\"city\": {\"const\": \"Oslo\"}}, "                   \
    "\"required\": [\"city\"]}}}]"

typedef struct {
    char reasoning[64];
    char calls[256]; // each as "|index id name " and then its arguments
} transcript;

static void add(char *text, size_t size, const char *more)
{
    const size_t used = strlen(text);

    snprintf(text + used, size - used, "%s", more ? more : "");
}

static void transcribe(transcript *so_far, const tensord_result *parts)
{
    add(so_far->reasoning, sizeof so_far->reasoning, parts->reasoning);
    for (size_t i = 0; i < parts->tool_call_count; i++) {
        const tensord_tool_call *piece = &parts->tool_calls[i];
        char head[128] = "";

        if (piece->id) {
            snprintf(head, sizeof head, "|%zu %s %s ", piece->index, piece->id, piece->name);
        }
        add(so_far->calls, sizeof so_far->calls, head);
        add(so_far->calls, sizeof so_far->calls, piece->arguments);
    }
}

static transcript stream(tensord_conversation *conversation, const char *model)
{
    tensord_generate_options options = TENSORD_CHAT_DEFAULTS;
    transcript streamed = {"", ""};

    options.model = model;
    options.stream = true;
    OK(tensord_chat(&call, client, conversation, &options, &error));
    do {
        OK(tensord_next(&result, call, &error));
        if (result) {
            transcribe(&streamed, result);
        }
    } while (result);
    OK(tensord_wait(&result, call, &error));
    return streamed;
}

START_TEST(a_tool_is_called_and_answered)
{
    tensord_message messages[3] = {{.role = "user", .content = "Warm?"}};
    tensord_conversation conversation = TENSORD_CONVERSATION_DEFAULTS;
    tensord_text_options text_options = TENSORD_TEXT_DEFAULTS;
    tensord_score_options score_options = TENSORD_SCORE_DEFAULTS;
    transcript whole = {"", ""};

    connect_with_timeout(0);
    conversation.messages = messages;
    conversation.message_count = 1;
    conversation.tools = TOOLS;
    conversation.tool_name = "weather";

    const transcript streamed = stream(&conversation, "llama");
    transcribe(&whole, result);
    ck_assert_str_eq(streamed.calls, whole.calls);
    ck_assert_str_eq(result->finish_reason, "tool_calls");
    ck_assert_str_eq(result->tool_calls->name, "weather");

    messages[1] = (tensord_message){"assistant", .tool_calls = result->tool_calls,
                                    .tool_call_count = result->tool_call_count};
    messages[2] = (tensord_message){"tool", "9", .tool_call_id = result->tool_calls->id};
    conversation.message_count = 3;
    conversation.add_generation_prompt = false;
    text_options.model = score_options.model = "llama";
    OK(tensord_tokenize_chat(&call, client, &conversation, &text_options, &error));
    OK(tensord_wait(&result, call, &error));
    ck_assert_str_eq(strstr(result->text, "<|turn|>user"),
                     "<|turn|>user\nWarm?<|end|><|turn|>assistant\n{\"name\": \"weather\", "
                     "\"parameters\": {\"city\": \"Oslo\"}}<|end|><|turn|>tool\n9<|end|>");

    const size_t all = result->token_count;
    OK(tensord_score_chat(&call, client, &conversation, &score_options, &error));
    OK(tensord_wait(&result, call, &error));
    ck_assert(result->count > 0 && result->count < all && result->total < 0);

    conversation.messages_json = "[]";
    FAILS(tensord_chat(&call, client, &conversation, NULL, &error), TENSORD_INVALID_ARGUMENT);
}
END_TEST

START_TEST(a_stream_goes_on_after_a_reconnection)
{
    tensord_conversation conversation = TENSORD_CONVERSATION_DEFAULTS;

    connect_with_timeout(0);
    conversation.messages_json = "[{\"role\": \"user\", \"content\": \"Hi\"}]";

    const transcript streamed = stream(&conversation, NULL);
    ck_assert_str_eq(streamed.reasoning, "Hm.");
    ck_assert_str_eq(streamed.calls, "|0 1 f {}|1 2 g { }|2 3 h {}");
}
END_TEST

int main(int argc, char **argv)
{
    const TTest *const cases[] = {a_tool_is_called_and_answered,
                                  a_stream_goes_on_after_a_reconnection};

    return run_named_case(cases, sizeof cases / sizeof cases[0], argc, argv);
}
