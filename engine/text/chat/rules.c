// Each rule allows only what reply.c reads back as the same parts.
#include "engine/text/chat/rules.h"

#include "proto/core/alloc.h"
#include "proto/core/json.h"

#define ANY_ARGUMENTS "{\"type\": \"object\"}"
#define NO_ARGUMENTS "{\"type\": \"object\", \"additionalProperties\": false}"
#define SHORT_ID "[a-zA-Z0-9]{9}"

// Where no marker precedes a call, any other reply must not start as one does.
#define NOT_AN_OBJECT "\\s*[^{\\s][\\s\\S]*"

typedef struct {
    td_reply_rules *rules;
    const td_chat_request *request;
    const td_reply_form *form;
} builder;

// ---- Parts. They go on after memory has run out, and the rule is then not used ----

static void *own(builder *self, void *block)
{
    td_reply_rules *rules = self->rules;

    if (!block ||
        !td_reserve(&rules->blocks, &rules->block_capacity, rules->block_count + 1, sizeof block)) {
        rules->lacks_memory = true;
        td_free(block);
        return NULL;
    }
    return rules->blocks[rules->block_count++] = block;
}

static td_rule leaf(td_rule_kind kind, const char *text)
{
    return (td_rule){kind, .text = {text, text ? strlen(text) : 0}};
}

static td_rule literal(const char *text)
{
    return leaf(TD_RULE_LITERAL, text);
}

static td_rule marker(const char *text)
{
    return leaf(TD_RULE_MARKER, text);
}

static td_rule space(void)
{
    return (td_rule){.kind = TD_RULE_SPACE};
}

static td_rule group(builder *self, td_rule_kind kind, const td_rule *parts, size_t count)
{
    td_rule *kept = own(self, TD_NEW(td_rule, count));

    return (td_rule){kind, .parts = kept ? memcpy(kept, parts, count * sizeof *parts) : NULL,
                     .count = count};
}

#define GROUP(self, kind, ...)                                                                     \
    group(self, kind, (td_rule[]){__VA_ARGS__}, sizeof((td_rule[]){__VA_ARGS__}) / sizeof(td_rule))
#define SEQUENCE(self, ...) GROUP(self, TD_RULE_SEQUENCE, __VA_ARGS__)
#define ANY_OF(self, ...) GROUP(self, TD_RULE_ANY_OF, __VA_ARGS__)

static td_rule repeat(builder *self, td_rule part, uint32_t min, uint32_t max)
{
    td_rule rule = group(self, TD_RULE_REPEAT, &part, 1);

    rule.min = min;
    rule.max = max;
    return rule;
}

static td_rule optional(builder *self, td_rule part)
{
    return repeat(self, part, 0, 1);
}

// ---- Calls ----

static bool is_strict(const json_t *tool)
{
    return json_is_true(json_object_get(td_function_of(tool), "strict"));
}

static bool must_call(const td_chat_request *request)
{
    return request->choice == TD_TOOLS_REQUIRED || request->choice == TD_TOOLS_NAMED;
}

bool td_binds_calls(const td_chat_request *request)
{
    bool binds = must_call(request);

    for (size_t i = 0; i < json_array_size(request->tools); i++) {
        binds |= is_strict(json_array_get(request->tools, i));
    }
    return binds;
}

static const char *text_of(builder *self, const json_t *schema)
{
    td_buffer text = {0};

    td_json_write(&text, schema, 0);
    td_buffer_append(&text, "", 1);
    if (text.failed) {
        td_buffer_free(&text);
    }
    return own(self, text.data);
}

static td_rule arguments_of(builder *self, size_t index)
{
    const json_t *tool = json_array_get(self->request->tools, index);
    const json_t *schema = json_object_get(td_function_of(tool), "parameters");
    const char *text = !must_call(self->request) && !is_strict(tool) ? ANY_ARGUMENTS
                       : json_object_size(schema) == 0               ? NO_ARGUMENTS
                                                                     : text_of(self, schema);
    td_rule rule = leaf(TD_RULE_SCHEMA, text);

    rule.name = own(self, td_format("tools[%zu].function.parameters", index));
    return rule;
}

// From its name to the end of its arguments.
static td_rule call_of(builder *self, size_t index)
{
    const td_tool_format *format = self->form->tools;
    const char *name =
        td_text_at(td_function_of(json_array_get(self->request->tools, index)), "name").data;

    if (format->layout != TD_CALL_NAMED) {
        const char *head = own(self, td_format("%s\", \"%s\": ", name, format->arguments_key));

        return SEQUENCE(self, literal(head), arguments_of(self, index));
    }

    const td_rule id =
        format->before_id ? SEQUENCE(self, marker(format->before_id), leaf(TD_RULE_REGEX, SHORT_ID))
                          : literal("");
    return SEQUENCE(self, literal(name), id, marker(format->before_arguments),
                    arguments_of(self, index));
}

static td_rule any_call(builder *self)
{
    const td_chat_request *request = self->request;
    const bool is_named = request->choice == TD_TOOLS_NAMED;
    const size_t count = is_named ? 1 : json_array_size(request->tools);
    td_rule *calls = own(self, TD_NEW(td_rule, count));

    for (size_t i = 0; calls && i < count; i++) {
        calls[i] = call_of(self, is_named ? request->named_tool : i);
    }
    return (td_rule){TD_RULE_ANY_OF, .parts = calls, .count = count};
}

// No rule counts them: the reply is ended once it has as many as it may.
static td_rule all_calls(builder *self)
{
    const td_tool_format *format = self->form->tools;
    const td_rule open = marker(format->open);
    const td_rule start = literal("{\"name\": \"");
    const td_rule call = any_call(self);
    td_rule object;

    switch (format->layout) {
    case TD_CALL_TAGGED:
        return repeat(self,
                      SEQUENCE(self, open, space(), start, call, literal("}"), space(),
                               marker(format->close), space()),
                      1, TD_UNBOUNDED);
    case TD_CALL_BARE:
        return SEQUENCE(self, optional(self, open), start, call, literal("}"));
    case TD_CALL_LISTED:
        object = SEQUENCE(self, start, call,
                          optional(self, leaf(TD_RULE_REGEX, ", \"id\": \"" SHORT_ID "\"")),
                          literal("}"));
        return SEQUENCE(self, open, space(), literal("["), object,
                        repeat(self, SEQUENCE(self, literal(", "), object), 0, TD_UNBOUNDED),
                        literal("]"));
    default:
        return repeat(self, SEQUENCE(self, open, call), 1, TD_UNBOUNDED);
    }
}

// ---- The reply ----

static td_rule after_reasoning(builder *self, const td_rule *answer)
{
    const td_tool_format *format = self->form->tools;

    if (!format) {
        return *answer;
    }
    if (must_call(self->request)) {
        return all_calls(self);
    }
    if (answer || format->layout == TD_CALL_BARE) {
        return ANY_OF(self, all_calls(self), answer ? *answer : leaf(TD_RULE_REGEX, NOT_AN_OBJECT));
    }
    return SEQUENCE(self, leaf(TD_RULE_FREE, format->open), optional(self, all_calls(self)));
}

static td_rule reasoning(builder *self)
{
    const td_reasoning_format *format = self->form->reasoning;
    const td_rule rest = SEQUENCE(self, leaf(TD_RULE_FREE, format->close), marker(format->close),
                                  repeat(self, literal("\n"), 0, 2));

    return self->form->is_reasoning_open
               ? rest
               : optional(self, SEQUENCE(self, marker(format->open), rest));
}

td_status td_reply_rules_build(td_reply_rules *rules, const td_chat_request *request,
                               const td_reply_form *form, const td_rule *answer, td_error *error)
{
    builder self = {rules, request, form};
    const td_rule body = after_reasoning(&self, answer);

    rules->rule = form->reasoning ? SEQUENCE(&self, reasoning(&self), body) : body;
    return rules->lacks_memory ? td_fail_memory(error) : TD_OK;
}

void td_reply_rules_free(td_reply_rules *rules)
{
    for (size_t i = 0; i < rules->block_count; i++) {
        td_free(rules->blocks[i]);
    }
    td_free(rules->blocks);
}
