// The parts of a reply do not depend on how its text arrives, and never take anything back.
#include <stdio.h>
#include <stdlib.h>

#include "engine/text/chat/reply.h"
#include "proto/core/buffer.h"
#include "tests/unit/suite.h"

#define HERMES "<tool_call>{"
#define LISTED "[TOOL_CALLS][{"
#define NAMED "[TOOL_CALLS]" TD_PROBE_TOOL "[CALL_ID]"
#define LLAMA "{\"name\":\"" TD_PROBE_TOOL "\",\"parameters\":{\"" TD_PROBE_ARGUMENT "\""

enum {
    MOST_BYTES = 1024
};

// In a text, ' stands for ". Parts are written as reasoning|answer|name(arguments)|...
static const struct {
    const char *format;
    const char *text;
    const char *parts;
} cases[] = {
    {"", " <think>\n\na\n\nb\n</think>\n\n  c <think>d</think>", "a\n\nb|  c <think>d</think>"},
    {"", "<think>a</thin", "a</thin|"},
    {"", "\n<thin", "|\n<thin"},
    {"", "<think></think>", "|"},
    {HERMES, "a < b <tool_cal \n", "|a < b <tool_cal \n"},
    {HERMES,
     "a\n<tool_call>\n{'name': 'f', 'arguments': {'x': ['}\\'</tool_call>']}}\n</tool_call>\n",
     "|a|f({'x': ['}\\'</tool_call>']})"},
    {HERMES, "<tool_call>{'arguments': {'name': 'x'}, 'name': 'g'}</tool_call>",
     "||g({'name': 'x'})"},
    {HERMES, "a <tool_call>{'name': 'f'}</tool_call> b <tool_call>{'name': 'g', 'arguments': null}",
     "|a b|f({})|g({})"},
    {HERMES, "<tool_call>{'name': 'f', 'arguments': {}}\n{'name': 'f'}</tool_call>",
     "||f({})|f({})"},
    {HERMES, "<tool_call>{'name': 'f', 'arguments': {'x': 1}\n</tool_call>", "||f({'x': 1})"},
    {HERMES, "Use <tool_call> tags", "|Use <tool_call> tags"},
    {HERMES, "<tool_call>{'x': 1}</tool_call>", "|<tool_call>{'x': 1}</tool_call>"},
    {HERMES, "<tool_call>{'nam", "|<tool_call>{'nam"},
    {HERMES, "<think><tool_call>{'name': 'f'}</think>", "<tool_call>{'name': 'f'}|"},
    {LLAMA, " {'type': 'function', 'name': 'f', 'parameters': {'x': 1}}", "||f({'x': 1})"},
    {LLAMA, "{'name': 'Ann', 'parameters': {}}", "|{'name': 'Ann', 'parameters': {}}"},
    {LLAMA, "{'age': 3, 'name': 'f'}", "|{'age': 3, 'name': 'f'}"},
    {LLAMA, "Say {'name': 'f', 'parameters': {}}", "|Say {'name': 'f', 'parameters': {}}"},
    {LISTED, "[TOOL_CALLS] [{'name': 'f', 'arguments': {'x': 1}, 'id': 'a'}, {'name': 'g'}]",
     "||f({'x': 1})|g({})"},
    {NAMED, "a[TOOL_CALLS]f[CALL_ID]b[ARGS]{'x': '['}[TOOL_CALLS]g[ARGS]{}",
     "|a|f({'x': '['})|g({})"},
    {NAMED, "[TOOL_CALLS]f", "|[TOOL_CALLS]f"},
};

static void replace(char *text, char from, char to)
{
    for (; (text = strchr(text, from)); text++) {
        *text = to;
    }
}

static void check_grew(td_text before, td_text after)
{
    // An assertion that holds costs a system call.
    if (before.size > 0 && (after.data != before.data || after.size < before.size)) {
        ck_abort_msg("'%.*s' was taken back", (int)before.size, before.data);
    }
}

static void check_only_grew(const td_reply_parser *before, const td_reply_parser *after)
{
    check_grew(before->reasoning, after->reasoning);
    check_grew(before->answer, after->answer);
    if (before->calls.count > 0) {
        check_grew(before->calls.last.arguments,
                   td_tool_call_at(&after->calls, before->calls.count - 1).arguments);
    }
}

static void write_text(td_buffer *out, td_text text, const char *then)
{
    td_buffer_append(out, text.size > 0 ? text.data : "", text.size);
    td_write(out, then);
}

// The text arrives `step` bytes at a time. The caller frees the result.
static td_buffer parts_of(const char *format, const char *text, size_t step)
{
    const size_t size = strlen(text);
    json_t *names = json_pack("{s:b}", "f", true);
    char answer[MOST_BYTES];
    td_tool_call calls[TD_MAX_TOOL_CALLS];
    td_buffer parts = {0};
    td_reply_parser parser = {
        .form = {td_reasoning_format_in("<think>"), .tools = td_tool_format_in(format),
                 .most_calls = TD_MAX_TOOL_CALLS},
        .text = text,
        .tool_names = names,
        .answer_room = *format ? answer : NULL,
        .call_room = calls,
    };

    for (size_t end = 0; !parser.is_final; end += step) {
        const td_reply_parser before = parser;

        td_reply_parse(&parser, TD_MIN(end, size), end >= size + step);
        check_only_grew(&before, &parser);
    }
    write_text(&parts, parser.reasoning, "|");
    write_text(&parts, parser.answer, "");
    for (size_t i = 0; i < parser.calls.count; i++) {
        td_write(&parts, "|");
        write_text(&parts, td_tool_call_at(&parser.calls, i).name, "(");
        write_text(&parts, td_tool_call_at(&parser.calls, i).arguments, ")");
    }
    td_buffer_append(&parts, "", 1);
    json_decref(names);
    return parts;
}

START_TEST(a_reply_has_these_parts)
{
    char text[MOST_BYTES];

    snprintf(text, sizeof text, "%s", cases[_i].text);
    replace(text, '\'', '"');
    for (size_t step = 1; step <= strlen(text); step++) {
        td_buffer parts = parts_of(cases[_i].format, text, step);

        replace(parts.data, '"', '\'');
        ck_assert_str_eq(parts.data, cases[_i].parts);
        td_buffer_free(&parts);
    }
}
END_TEST

START_TEST(any_jumble_of_markers_is_split_alike)
{
    static const char *const formats[] = {"", HERMES, LISTED, NAMED, LLAMA};
    static const char *const pieces[] = {
        "<think>",
        "</think>",
        "<tool_call>",
        "</tool_call>",
        "[TOOL_CALLS]",
        "[ARGS]",
        "<|python_tag|>",
        "{\"name\": \"f\"",
        "\"name\"",
        "\"arguments\": ",
        "f",
        "{",
        "}",
        "[",
        "]",
        ",",
        "\"",
        "\\",
        "<",
        " ",
        "\n",
    };
    unsigned seed = 1;

    for (int round = 0; round < 5000; round++) {
        const char *format = formats[round % TD_COUNT(formats)];
        td_buffer text = {0};

        for (int count = rand_r(&seed) % 24; count > 0; count--) {
            td_write(&text, pieces[rand_r(&seed) % TD_COUNT(pieces)]);
        }
        td_buffer_append(&text, "", 1);

        td_buffer whole = parts_of(format, text.data, MOST_BYTES);
        td_buffer streamed = parts_of(format, text.data, 1 + rand_r(&seed) % 3);
        ck_assert_msg(strcmp(whole.data, streamed.data) == 0, "%s", text.data);
        td_buffer_free(&whole);
        td_buffer_free(&streamed);
        td_buffer_free(&text);
    }
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("chat_reply");
    TCase *tests = tcase_create("chat_reply");

    tcase_set_timeout(tests, 60);
    tcase_add_loop_test(tests, a_reply_has_these_parts, 0, TD_COUNT(cases));
    tcase_add_test(tests, any_jumble_of_markers_is_split_alike);
    suite_add_tcase(suite, tests);
    return suite;
}
