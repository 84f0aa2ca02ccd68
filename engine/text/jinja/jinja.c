// Sets up a run, takes the caller's JSON in, and hands the output back.
#include "engine/text/jinja/jinja.h"

#include "engine/text/jinja/interpreter.h"
#include "engine/text/jinja/parser.h"
#include "engine/text/jinja/write.h"
#include "proto/core/alloc.h"
#include "proto/core/utf8.h"

#define MAX_BYTES INT32_MAX // a value counts its bytes and items in 32 bits

// A level of the parser takes more stack than one of the interpreter. Neither needs 1 MiB in all.
#define MAX_PARSING_DEPTH 150
#define MAX_RENDERING_DEPTH 500

struct td_jinja {
    jinja_heap heap;
    const jinja_node *first;
    json_t *variables; // from names to numbers
};

static jinja_run new_run(td_jinja_limits limits, int max_depth, td_error *error)
{
    return (jinja_run){
        .max_steps = limits.steps ? limits.steps : TD_JINJA_DEFAULT_STEPS,
        .max_height = limits.memory ? TD_MIN(limits.memory, MAX_BYTES) : TD_JINJA_DEFAULT_MEMORY,
        .max_size = limits.output ? TD_MIN(limits.output, MAX_BYTES) : TD_JINJA_DEFAULT_OUTPUT,
        .max_depth = max_depth,
        .line = 1,
        .error = error,
    };
}

static void free_run(jinja_run *run)
{
    jinja_heap_free(&run->heap);
    td_free(run->text);
    td_free(run->origins);
}

static td_status compile(jinja_run *run, td_jinja *compiled, td_text source)
{
    if (setjmp(run->way_out) != 0) {
        return run->error->status;
    }
    compiled->variables = json_object();
    if (json_object_set_new(compiled->variables, "loop", json_integer(JINJA_LOOP_VARIABLE)) != 0) {
        jinja_out_of_memory(run);
    }
    compiled->first = jinja_parse(run, source, compiled->variables);
    compiled->heap = run->heap;
    run->heap = (jinja_heap){0};
    return TD_OK;
}

td_status td_jinja_compile(td_jinja **compiled, td_text source, td_error *error)
{
    jinja_run run = new_run((td_jinja_limits){0}, MAX_PARSING_DEPTH, error);

    *compiled = NULL;
    if (source.size > TD_JINJA_MAX_SOURCE) {
        return td_fail(error, TD_TOO_LARGE, "it has %s, and the limit is %s",
                       td_bytes_text(source.size).text, td_bytes_text(TD_JINJA_MAX_SOURCE).text);
    }
    const size_t valid = td_utf8_valid_prefix(source.data, source.size);
    if (valid < source.size) {
        return td_fail(error, TD_INVALID_ARGUMENT, "it is not UTF-8 at byte %zu", valid);
    }
    td_jinja *self = TD_NEW(td_jinja, 1);
    const td_status status = self ? compile(&run, self, source) : td_fail_memory(error);

    free_run(&run);
    if (status != TD_OK) {
        td_jinja_free(self);
        return status;
    }
    *compiled = self;
    return TD_OK;
}

void td_jinja_free(td_jinja *compiled)
{
    if (compiled) {
        jinja_heap_free(&compiled->heap);
        json_decref(compiled->variables);
        td_free(compiled);
    }
}

bool td_jinja_mentions(const td_jinja *compiled, const char *variable)
{
    return json_object_get(compiled->variables, variable) != NULL;
}

typedef struct {
    uint8_t origin;
    const char *const *trusted_words;
} provenance;

// Jansson's `nocheck` functions let any bytes into a string.
static jinja_value import_string(jinja_run *run, td_text text, provenance from)
{
    jinja_value string = jinja_string(text);

    jinja_spend_bytes(run, text.size);
    if (text.size > MAX_BYTES || td_utf8_valid_prefix(text.data, text.size) < text.size) {
        jinja_fail(run, "a string of the input is too long, or not UTF-8");
    }
    for (const char *const *word = from.trusted_words; word && *word; word++) {
        if (jinja_spells(text, *word)) {
            return string;
        }
    }
    string.origin = from.origin;
    return string;
}

static jinja_value import(jinja_run *run, const json_t *json, provenance from)
{
    jinja_value value = JINJA_VALUE(NONE);
    const json_t *member;
    const char *key;
    size_t size;

    jinja_descend(run);
    if (json_is_object(json)) {
        value = jinja_new_list(run, 2 * json_object_size(json));
        json_object_keylen_foreach((json_t *)json, key, size, member)
        {
            jinja_append(run, &value, import_string(run, (td_text){key, size}, from));
            jinja_append(run, &value, import(run, member, from));
        }
        value = jinja_dict_of(run, value);
    } else if (json_is_array(json)) {
        value = jinja_new_list(run, json_array_size(json));
        json_array_foreach (json, size, member) {
            jinja_append(run, &value, import(run, member, from));
        }
    } else if (json_is_string(json)) {
        value =
            import_string(run, (td_text){json_string_value(json), json_string_length(json)}, from);
    } else if (json_is_integer(json)) {
        value = jinja_integer(json_integer_value(json));
    } else if (json_is_real(json)) {
        value = jinja_float(json_real_value(json));
    } else if (json_is_boolean(json)) {
        value = jinja_boolean(json_is_true(json));
    }
    jinja_ascend(run);
    return value;
}

static jinja_value global_value(jinja_run *run, const td_jinja_input *input, const char *name)
{
    const td_text text = {name, strlen(name)};
    const json_t *trusted = json_object_get(input->trusted, name);
    const json_t *data = json_object_get(input->data, name);
    const jinja_builtin *function = jinja_find_builtin(jinja_functions, text);

    if (trusted) {
        return import(run, trusted, (provenance){JINJA_FROM_TEMPLATE, NULL});
    }
    if (data) {
        return import(run, data, (provenance){JINJA_FROM_DATA, input->trusted_words});
    }
    return function ? JINJA_VALUE(FUNCTION, .function = function) : jinja_undefined(text);
}

// The end of the bytes from `at` on whose origins all have the flag, or all lack it.
static size_t end_of_run(const jinja_run *run, size_t at, uint8_t flag, bool has_it)
{
    const uint64_t flags = flag * UINT64_C(0x0101010101010101);

    for (uint64_t eight; at + sizeof eight <= run->size; at += sizeof eight) {
        memcpy(&eight, run->origins + at, sizeof eight);
        if ((eight & flags) != (has_it ? flags : 0)) {
            break;
        }
    }
    while (at < run->size && (bool)(run->origins[at] & flag) == has_it) {
        at++;
    }
    return at;
}

static void find_spans(jinja_run *run, td_jinja_spans *spans, uint8_t flag)
{
    size_t capacity = 0;

    for (size_t end = 0, start; (start = end_of_run(run, end, flag, false)) < run->size;) {
        end = end_of_run(run, start, flag, true);
        if (spans->count >= run->max_height / (2 * sizeof *spans->items)) {
            jinja_stop(run, TD_TOO_LARGE, "its output has more than %s parts",
                       td_count_text((int64_t)spans->count).text);
        }
        if (!td_reserve(&spans->items, &capacity, spans->count + 1, sizeof *spans->items)) {
            jinja_out_of_memory(run);
        }
        spans->items[spans->count++] = (td_jinja_span){start, end};
    }
}

static td_status render(jinja_run *run, const td_jinja *compiled, const td_jinja_input *input,
                        td_jinja_output *output)
{
    if (setjmp(run->way_out) != 0) {
        return run->error->status;
    }
    jinja_value *globals = JINJA_NEW(run, jinja_value, json_object_size(compiled->variables));
    const json_t *number;
    const char *name;

    json_object_foreach (compiled->variables, name, number) {
        globals[json_integer_value(number)] = global_value(run, input, name);
    }
    jinja_write_word(run, ""); // so that there is a buffer
    jinja_interpret(run, compiled->first, globals);
    jinja_heap_free(&run->heap);

    find_spans(run, &output->from_data, JINJA_FROM_DATA);
    find_spans(run, &output->generated, JINJA_GENERATED);
    run->text[run->size] = '\0';
    output->text = run->text;
    output->size = run->size;
    run->text = NULL;
    return TD_OK;
}

td_status td_jinja_render(const td_jinja *compiled, const td_jinja_input *input,
                          td_jinja_output *output, td_error *error)
{
    jinja_run run = new_run(input->limits, MAX_RENDERING_DEPTH, error);

    run.now = input->now;
    run.cancelled = input->cancelled;
    *output = (td_jinja_output){0};
    const td_status status = render(&run, compiled, input, output);

    free_run(&run);
    if (status != TD_OK) {
        td_jinja_output_free(output);
    }
    return status;
}

void td_jinja_output_free(td_jinja_output *output)
{
    td_free(output->text);
    td_free(output->from_data.items);
    td_free(output->generated.items);
    *output = (td_jinja_output){0};
}
