// jinja_runner: renders templates for harness.py, with no daemon.
//
// Each line of its input is {"template", "data", "trusted", "words", "now", "limits", "cancelled"},
// and it answers each with {"text", "from_data", "generated"}, or {"status", "message"}.
#include <stdio.h>
#include <stdlib.h>

#include "engine/text/jinja/jinja.h"

static json_t *spans_as_json(td_jinja_spans spans)
{
    json_t *list = json_array();

    for (size_t i = 0; i < spans.count; i++) {
        json_array_append_new(list, json_pack("[II]", (json_int_t)spans.items[i].start,
                                              (json_int_t)spans.items[i].end));
    }
    return list;
}

static json_int_t integer_in(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static td_status render(const td_jinja *compiled, const json_t *request, td_jinja_output *output,
                        td_error *error)
{
    const json_t *limits = json_object_get(request, "limits");
    const atomic_bool cancelled = json_is_true(json_object_get(request, "cancelled"));
    const char *words[8] = {0};
    const td_jinja_input input = {
        .data = json_object_get(request, "data"),
        .trusted = json_object_get(request, "trusted"),
        .trusted_words = words,
        .now = integer_in(request, "now"),
        .cancelled = &cancelled,
        .limits = {integer_in(limits, "steps"), integer_in(limits, "memory"),
                   integer_in(limits, "output")},
    };

    for (size_t i = 0; i + 1 < TD_COUNT(words); i++) {
        words[i] = json_string_value(json_array_get(json_object_get(request, "words"), i));
    }
    return td_jinja_render(compiled, &input, output, error);
}

static json_t *answer(const json_t *request)
{
    const json_t *template = json_object_get(request, "template");
    const td_text source = {json_string_value(template), json_string_length(template)};
    td_jinja_output output;
    td_jinja *compiled;
    td_error error;

    const bool is_done = td_jinja_compile(&compiled, source, &error) == TD_OK &&
                         render(compiled, request, &output, &error) == TD_OK;
    td_jinja_free(compiled);
    if (!is_done) {
        return json_pack("{ssss}", "status", td_status_name(error.status), "message",
                         error.message);
    }
    json_t *reply =
        json_pack("{ss%soso}", "text", output.text, output.size, "from_data",
                  spans_as_json(output.from_data), "generated", spans_as_json(output.generated));
    td_jinja_output_free(&output);
    return reply;
}

int main(void)
{
    char *line = NULL;
    size_t capacity = 0;

    while (getline(&line, &capacity, stdin) > 0) {
        json_t *request = json_loads(line, JSON_ALLOW_NUL, NULL);
        json_t *reply = request ? answer(request) : NULL;

        if (json_dumpf(reply, stdout, 0) != 0 || puts("") < 0 || fflush(stdout) != 0) {
            abort();
        }
        json_decref(request);
        json_decref(reply);
    }
    free(line);
    return 0;
}
