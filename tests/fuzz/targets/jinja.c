// A chat template, and after a NUL the JSON of its variables. What it renders must be UTF-8, with
// spans that cut no character, and the same each time.
#include "engine/text/jinja/jinja.h"

#include <string.h>

#include "proto/core/alloc.h"
#include "proto/core/json.h"
#include "tests/fuzz/fuzz.h"

static void check_spans(const td_jinja_output *output, td_jinja_spans spans)
{
    for (size_t i = 0; i < spans.count; i++) {
        const td_jinja_span span = spans.items[i];

        REQUIRE(span.start < span.end && span.end <= output->size);
        REQUIRE(i == 0 || spans.items[i - 1].end < span.start);
        REQUIRE(fuzz_is_utf8((td_text){output->text + span.start, span.end - span.start}));
    }
}

// Where the variables come from changes the spans, and nothing else.
static void check_rendering(const td_jinja *compiled, const json_t *variables)
{
    td_jinja_input input = {.data = variables, .now = 1, .limits = {100000, 1 << 20, 1 << 16}};
    td_jinja_output first;
    td_jinja_output again;
    td_error error;

    if (!fuzz_accepted(td_jinja_render(compiled, &input, &first, &error), &error)) {
        return;
    }
    REQUIRE(fuzz_is_utf8((td_text){first.text, first.size}) && first.text[first.size] == '\0');
    check_spans(&first, first.from_data);
    check_spans(&first, first.generated);

    input = (td_jinja_input){.trusted = variables, .now = 1};
    REQUIRE(td_jinja_render(compiled, &input, &again, &error) == TD_OK);
    REQUIRE(again.size == first.size && memcmp(again.text, first.text, first.size) == 0);
    REQUIRE(again.from_data.count == 0);
    td_jinja_output_free(&first);
    td_jinja_output_free(&again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const size_t source_size = strnlen((const char *)data, size);
    char *source = fuzz_copy(data, source_size);
    json_t *variables = NULL;
    json_error_t cause;
    td_jinja *compiled;
    td_error error;

    const td_status status = td_jinja_compile(&compiled, (td_text){source, source_size}, &error);
    td_free(source);
    if (status != TD_OK) {
        fuzz_accepted(status, &error);
        return 0;
    }
    if (source_size < size) {
        const td_text json = {(const char *)data + source_size + 1, size - source_size - 1};
        td_json_parse(&variables, json, JSON_ALLOW_NUL, &cause);
    }
    check_rendering(compiled, variables);
    json_decref(variables);
    td_jinja_free(compiled);
    return 0;
}
