// Compiles a chat template, and learns its ways from what it writes. So no flag names a format.
#include "engine/text/chat/template.h"

#include <ctype.h>

#include "engine/text/chat/request.h"
#include "proto/core/alloc.h"
#include "proto/core/json.h"

#define SYSTEM_WORD "Probesystem"
#define ANSWER_WORD "Probeanswer"
#define VALUE_WORD "Probevalue"

#define SYSTEM "{\"role\": \"system\", \"content\": \"" SYSTEM_WORD "\"}"
#define USER "{\"role\": \"user\", \"content\": \"Probequestion\"}"
#define ANSWER "{\"role\": \"assistant\", \"content\": \"" ANSWER_WORD "\"}"
#define CALL                                                                                       \
    "{\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"id\": \"probe0000\", "       \
    "\"type\": \"function\", \"function\": {\"name\": \"" TD_PROBE_TOOL "\", "                     \
    "\"arguments\": {\"" TD_PROBE_ARGUMENT "\": \"" VALUE_WORD "\"}}}]}"
#define RESULT                                                                                     \
    "{\"role\": \"tool\", \"tool_call_id\": \"probe0000\", \"name\": \"" TD_PROBE_TOOL "\", "      \
    "\"content\": \"Proberesult\"}"
#define TOOL                                                                                       \
    "{\"type\": \"function\", \"function\": {\"name\": \"" TD_PROBE_TOOL "\", "                    \
    "\"description\": \"Probes.\", \"parameters\": {\"type\": \"object\", \"properties\": "        \
    "{\"" TD_PROBE_ARGUMENT "\": {\"type\": \"string\", \"description\": \"A word.\"}}, "          \
    "\"required\": [\"" TD_PROBE_ARGUMENT "\"]}}}"

enum {
    QUESTION,
    PROMPTED_QUESTION,
    INSTRUCTION,
    ONE_EXCHANGE,
    TWO_EXCHANGES,
    OFFER_OF_TOOLS,
    TOOL_EXCHANGE,
    PROBE_COUNT,
};

typedef struct {
    const char *messages;
    bool adds_generation_prompt;
    bool has_tools;
} probe;

static const probe probes[] = {
    [QUESTION] = {"[" USER "]", false, false},
    [PROMPTED_QUESTION] = {"[" USER "]", true, false},
    [INSTRUCTION] = {"[" SYSTEM "," USER "]", true, false},
    [ONE_EXCHANGE] = {"[" USER "," ANSWER "]", false, false},
    [TWO_EXCHANGES] = {"[" USER "," ANSWER "," USER "," ANSWER "]", false, false},
    [OFFER_OF_TOOLS] = {"[" USER "]", true, true},
    [TOOL_EXCHANGE] = {"[" USER "," CALL "," RESULT "," ANSWER "]", false, true},
};

td_status td_chat_template_render(td_jinja_output *output, const td_chat_template *template,
                                  json_t *variables, json_t *messages, json_t *tools,
                                  bool adds_generation_prompt, td_error *error)
{
    const td_jinja_input input = {
        .data = variables,
        .trusted = template->named_tokens,
        .trusted_words = td_chat_roles,
    };

    // transformers always defines these.
    if (json_object_set(variables, "messages", messages) ||
        json_object_set(variables, "tools", tools ? tools : json_null()) ||
        json_object_set(variables, "add_generation_prompt", json_boolean(adds_generation_prompt)) ||
        (!json_object_get(variables, "documents") &&
         json_object_set(variables, "documents", json_null()))) {
        return td_fail_memory(error);
    }
    return td_jinja_render(template->compiled, &input, output, error);
}

// NULL if memory is short.
static json_t *parsed(const char *text)
{
    json_t *value;

    td_json_parse(&value, (td_text){text, strlen(text)}, 0, &(json_error_t){0});
    return value;
}

// A conversation that the template refuses leaves no text. One that is made for tools may need
// some in every conversation.
static td_status render_probe(td_jinja_output *output, const td_chat_template *template,
                              probe asked, td_error *error)
{
    json_t *variables = json_object();
    json_t *messages = parsed(asked.messages);
    json_t *tools = parsed("[" TOOL "]");
    td_error refusal;
    const td_status status = variables && messages && tools
                                 ? td_chat_template_render(output, template, variables, messages,
                                                           asked.has_tools ? tools : NULL,
                                                           asked.adds_generation_prompt, &refusal)
                                 : TD_OUT_OF_MEMORY;

    json_decref(tools);
    json_decref(messages);
    json_decref(variables);
    if (status == TD_INVALID_ARGUMENT && !asked.has_tools) {
        asked.has_tools = true;
        return render_probe(output, template, asked, error);
    }
    return status == TD_OUT_OF_MEMORY ? td_fail_memory(error) : TD_OK;
}

static const char *find(const td_jinja_output *output, const char *word)
{
    return output->text ? strstr(output->text, word) : NULL;
}

// It takes the white space out of the text.
static const td_tool_format *tool_format_of(td_jinja_output *output)
{
    size_t kept = 0;

    if (!output->text) {
        return NULL;
    }
    for (size_t i = 0; i <= output->size; i++) {
        output->text[kept] = output->text[i];
        kept += !isspace((uint8_t)output->text[i]);
    }
    return td_tool_format_in(output->text);
}

static td_status find_turn_end(td_chat_template *template, const td_jinja_output *exchange,
                               const td_tokenizer *tokenizer, td_error *error)
{
    const char *rest = find(exchange, ANSWER_WORD);
    td_encoding encoding;

    template->turn_end = -1;
    if (!rest) {
        return TD_OK;
    }
    rest += strlen(ANSWER_WORD);
    rest += strspn(rest, " \n");
    TD_TRY(td_tokenizer_encode(&encoding, tokenizer, (td_text){rest, strlen(rest)},
                               (td_encode_options){.special = true}, error));
    if (encoding.count > 0 && td_tokenizer_is_special(tokenizer, encoding.ids[0])) {
        template->turn_end = encoding.ids[0];
    }
    td_free(encoding.ids);
    return TD_OK;
}

// The template's own text before the first answer, less any spaces at its end.
static td_text text_before_answer(const td_jinja_output *output)
{
    const char *answer = find(output, ANSWER_WORD);
    td_text text = {output->text, 0};

    for (size_t i = 0; answer && i < output->from_data.count; i++) {
        const char *end = output->text + output->from_data.items[i].end;

        text = end <= answer ? (td_text){end, (size_t)(answer - end)} : text;
    }
    while (text.size > 0 && text.data[text.size - 1] == ' ') {
        text.size--;
    }
    return text;
}

// As much of the generation prompt as stands before an earlier answer too.
static td_text generation_prompt(const td_jinja_output *outputs)
{
    const td_jinja_output *plain = &outputs[QUESTION];
    const td_jinja_output *prompted = &outputs[PROMPTED_QUESTION];
    const td_jinja_output *answered = &outputs[TWO_EXCHANGES];
    size_t shared = 0;

    while (shared < TD_MIN(prompted->size, answered->size) &&
           prompted->text[shared] == answered->text[shared]) {
        shared++;
    }
    return plain->text && shared > plain->size && !memcmp(plain->text, prompted->text, plain->size)
               ? (td_text){prompted->text + plain->size, shared - plain->size}
               : (td_text){0};
}

// Mistral's has no generation prompt: the assistant speaks once another turn has closed.
static td_status find_headers(td_chat_template *template, const td_jinja_output *outputs,
                              td_error *error)
{
    td_text headers[2] = {generation_prompt(outputs)};

    if (headers[0].size == 0) {
        headers[0] = text_before_answer(&outputs[TWO_EXCHANGES]);
        headers[1] = text_before_answer(&outputs[TOOL_EXCHANGE]);
    }
    for (size_t i = 0; i < TD_COUNT(headers) && headers[i].size > 0; i++) {
        template->assistant_headers[i] = td_format("%.*s", (int)headers[i].size, headers[i].data);
        if (!template->assistant_headers[i]) {
            return td_fail_memory(error);
        }
    }
    return TD_OK;
}

static td_status learn(td_chat_template *template, td_jinja_output *outputs,
                       const td_tokenizer *tokenizer, td_error *error)
{
    for (int i = 0; i < PROBE_COUNT; i++) {
        TD_TRY(render_probe(&outputs[i], template, probes[i], error));
    }
    TD_TRY(find_turn_end(template, &outputs[ONE_EXCHANGE], tokenizer, error));
    TD_TRY(find_headers(template, outputs, error));
    template->has_system_role = find(&outputs[INSTRUCTION], SYSTEM_WORD);
    template->has_developer_role =
        strstr(template->source, "'developer'") || strstr(template->source, "\"developer\"");
    template->reasoning = td_reasoning_format_in(template->source);
    template->describes_tools = find(&outputs[OFFER_OF_TOOLS], TD_PROBE_TOOL);
    template->writes_calls = template->describes_tools &&find(&outputs[TOOL_EXCHANGE], VALUE_WORD);

    // A template that writes no calls may still tell the model how to.
    template->tool_format =
        !template->describes_tools
            ? td_hermes_format
            : tool_format_of(&outputs[template->writes_calls ? TOOL_EXCHANGE : OFFER_OF_TOOLS]);
    return TD_OK;
}

td_status td_chat_template_open(td_chat_template *template, td_text source,
                                const td_tokenizer *tokenizer, td_error *error)
{
    td_jinja_output outputs[PROBE_COUNT] = {0};

    TD_TRY(td_jinja_compile(&template->compiled, source, error));
    template->named_tokens = td_tokenizer_named_tokens(tokenizer);
    template->source = td_format("%.*s", (int)source.size, source.data);

    const td_status status =
        template->source ? learn(template, outputs, tokenizer, error) : td_fail_memory(error);
    for (int i = 0; i < PROBE_COUNT; i++) {
        td_jinja_output_free(&outputs[i]);
    }
    return status;
}

void td_chat_template_close(td_chat_template *template)
{
    td_jinja_free(template->compiled);
    td_free(template->source);
    td_free(template->assistant_headers[0]);
    td_free(template->assistant_headers[1]);
    *template = (td_chat_template){0};
}
