// Reads and checks one value of each parameter type.
#include "server/params/param_types.h"

#include <math.h>
#include <stdio.h>

#include "proto/wire/message.h"
#include "server/params/json_text.h"
#include "server/params/steering.h"
#include "server/params/tensor_types.h"

typedef struct {
    char text[96];
} phrase;

// A number as itself, and anything else as its type.
static phrase shown(const msgpack_object *value)
{
    phrase result;
    double real;

    if (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER) {
        snprintf(result.text, sizeof result.text, "%llu", (unsigned long long)value->via.u64);
    } else if (value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER) {
        snprintf(result.text, sizeof result.text, "%lld", (long long)value->via.i64);
    } else if (td_value_real(&real, value)) {
        const bool looks_whole = fabs(real) < 1e9 && real == trunc(real);
        snprintf(result.text, sizeof result.text, looks_whole ? "%.1f" : "%.9g", real);
    } else {
        snprintf(result.text, sizeof result.text, "%s", td_value_type(value));
    }
    return result;
}

static td_status refuse(const td_argument *argument, const char *expected, td_error *error)
{
    return td_fail(error, TD_INVALID_ARGUMENT, "%s is %s, expected %s", argument->param->name,
                   shown(argument->value).text, expected);
}

static td_status refuse_item(const td_argument *argument, size_t index, const msgpack_object *item,
                             const char *expected, td_error *error)
{
    return td_fail(error, TD_INVALID_ARGUMENT, "%s[%zu] has %s, expected %s", argument->param->name,
                   index, shown(item).text, expected);
}

static td_status refuse_number(const td_argument *argument, const char *kind, td_error *error)
{
    const td_param *param = argument->param;
    phrase range;

    if (param->max < TD_NO_MAX) {
        snprintf(range.text, sizeof range.text, "%s from %g to %g", kind, param->min, param->max);
    } else if (param->min > -TD_NO_MAX) {
        snprintf(range.text, sizeof range.text, "%s %s %g", kind,
                 param->above_min ? "above" : "of at least", param->min);
    } else {
        return refuse(argument, kind, error);
    }
    return refuse(argument, range.text, error);
}

// False for NaN and the infinities.
static bool is_in_range(const td_param *param, double number)
{
    return (param->above_min ? number > param->min : number >= param->min) && number <= param->max;
}

static bool to_integer(int64_t *number, const msgpack_object *value, const td_reading *reading)
{
    double real;

    if (td_value_int(number, value)) {
        return true;
    }
    if (!reading->takes_whole_reals || !td_value_real(&real, value) || real != trunc(real) ||
        fabs(real) > 0x1p53) {
        return false;
    }
    *number = (int64_t)real;
    return true;
}

static td_status read_bool(const td_argument *argument, td_error *error)
{
    if (argument->value->type != MSGPACK_OBJECT_BOOLEAN) {
        return refuse(argument, "true or false", error);
    }
    *(bool *)argument->field = argument->value->via.boolean;
    return TD_OK;
}

static td_status read_optional_bool(const td_argument *argument, td_error *error)
{
    td_optional_bool *flag = argument->field;

    flag->given = true;
    return read_bool(
        &(td_argument){argument->param, argument->value, &flag->value, argument->reading}, error);
}

static td_status read_int(const td_argument *argument, td_error *error)
{
    int64_t *number = argument->field;

    if (!to_integer(number, argument->value, argument->reading)) {
        return refuse(argument, "a 64-bit signed integer", error);
    }
    return is_in_range(argument->param, (double)*number)
               ? TD_OK
               : refuse_number(argument, "an integer", error);
}

static td_status read_real(const td_argument *argument, td_error *error)
{
    double *number = argument->field;

    return td_value_real(number, argument->value) && is_in_range(argument->param, *number)
               ? TD_OK
               : refuse_number(argument, "a finite number", error);
}

static td_status read_unsigned(uint64_t *number, const td_argument *argument, td_error *error)
{
    if (argument->value->type != MSGPACK_OBJECT_POSITIVE_INTEGER) {
        return refuse(argument, "an integer of at least 0", error);
    }
    *number = argument->value->via.u64;
    return TD_OK;
}

static td_status read_id(const td_argument *argument, td_error *error)
{
    return read_unsigned(argument->field, argument, error);
}

static td_status read_seed(const td_argument *argument, td_error *error)
{
    td_seed *seed = argument->field;

    seed->given = true;
    return read_unsigned(&seed->value, argument, error);
}

static td_status read_size(const td_argument *argument, td_error *error)
{
    td_optional_size *size = argument->field;

    size->given = true;
    return read_unsigned(&size->value, argument, error);
}

static bool is_too_long(const td_param *param, td_text text)
{
    return param->max > 0 && (double)text.size > param->max;
}

static td_status read_text(const td_argument *argument, td_error *error)
{
    const td_param *param = argument->param;
    td_text *text = argument->field;

    if (!td_value_text(text, argument->value)) {
        return refuse(argument, "a string", error);
    }
    if (is_too_long(param, *text)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s has %zu bytes, expected at most %g",
                       param->name, text->size, param->max);
    }
    return TD_OK;
}

static td_status read_choice(const td_argument *argument, td_error *error)
{
    const char *const *choices = argument->param->choices;
    td_text text;
    const bool is_text = td_value_text(&text, argument->value);
    phrase expected = {""};
    size_t used = 0;

    for (unsigned i = 0; choices[i]; i++) {
        if (is_text && td_text_equals(text, choices[i])) {
            *(unsigned *)argument->field = i;
            return TD_OK;
        }
    }
    for (unsigned i = 0; choices[i] && used < sizeof expected.text; i++) {
        used += (size_t)snprintf(expected.text + used, sizeof expected.text - used, "%s'%s'",
                                 i > 0 ? " or " : "", choices[i]);
    }
    return is_text ? td_fail(error, TD_INVALID_ARGUMENT, "%s is '%.*s', expected %s",
                             argument->param->name, TD_QUOTED(text), expected.text)
                   : refuse(argument, expected.text, error);
}

// One name stands for a list of one.
static td_status read_choices(const td_argument *argument, td_error *error)
{
    const bool is_list = argument->value->type == MSGPACK_OBJECT_ARRAY;
    const msgpack_object *values = is_list ? argument->value->via.array.ptr : argument->value;
    const size_t count = is_list ? argument->value->via.array.size : 1;
    unsigned choice = 0;

    for (size_t i = 0; i < count; i++) {
        TD_TRY(read_choice(&(td_argument){argument->param, &values[i], &choice, argument->reading},
                           error));
        *(uint32_t *)argument->field |= 1u << choice;
    }
    return TD_OK;
}

// Room in the arena for each of `count` items.
static td_status make_list(void **items, const td_argument *argument, size_t count, size_t size,
                           td_error *error)
{
    TD_TRY(td_check_item_count(argument->param->name, count, argument->param->max_items, error));
    *items = td_arena_alloc(argument->reading->arena, count, size);
    return *items ? TD_OK : td_fail_memory(error);
}

// One string stands for a list of one.
static td_status read_texts(const td_argument *argument, td_error *error)
{
    const td_param *param = argument->param;
    const bool is_list = argument->value->type == MSGPACK_OBJECT_ARRAY;
    const msgpack_object *values = is_list ? argument->value->via.array.ptr : argument->value;
    const size_t count = is_list ? argument->value->via.array.size : 1;
    void *room;

    TD_TRY(make_list(&room, argument, count, sizeof(td_text), error));
    td_text *items = room;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (!td_value_text(&items[kept], &values[i])) {
            return is_list ? refuse_item(argument, i, &values[i], "a string", error)
                           : refuse(argument, "a list of strings", error);
        }
        if (is_too_long(param, items[kept])) {
            return td_fail(error, TD_INVALID_ARGUMENT, "%s[%zu] has %zu bytes, expected at most %g",
                           param->name, i, items[kept].size, param->max);
        }
        kept += items[kept].size > 0 || !param->skips_empty;
    }
    *(td_texts *)argument->field = (td_texts){items, kept};
    return TD_OK;
}

// One integer stands for a list of one. Even an empty list has `items`.
static td_status read_ints(const td_argument *argument, td_error *error)
{
    const bool is_list = argument->value->type == MSGPACK_OBJECT_ARRAY;
    const msgpack_object *values = is_list ? argument->value->via.array.ptr : argument->value;
    const size_t count = is_list ? argument->value->via.array.size : 1;
    void *room;

    TD_TRY(make_list(&room, argument, count, sizeof(int64_t), error));
    int64_t *items = room;
    for (size_t i = 0; i < count; i++) {
        if (!to_integer(&items[i], &values[i], argument->reading)) {
            return is_list ? refuse_item(argument, i, &values[i], "a 64-bit signed integer", error)
                           : refuse(argument, "a list of integers", error);
        }
    }
    *(td_integers *)argument->field = (td_integers){items, count};
    return TD_OK;
}

// The engine holds ids to the model's vocabulary.
static bool to_token_id(int32_t *id, const msgpack_object *value, const td_reading *reading)
{
    int64_t number;

    if (!to_integer(&number, value, reading) || number < 0 || number > INT32_MAX) {
        return false;
    }
    *id = (int32_t)number;
    return true;
}

static td_status read_ids(td_tokens *tokens, const td_argument *argument, td_error *error)
{
    const msgpack_object_array list = argument->value->via.array;
    void *room;

    TD_TRY(make_list(&room, argument, list.size, sizeof(int32_t), error));
    int32_t *ids = room;
    for (size_t i = 0; i < list.size; i++) {
        if (!to_token_id(&ids[i], &list.ptr[i], argument->reading)) {
            return refuse_item(argument, i, &list.ptr[i], "a token id", error);
        }
    }
    *tokens = (td_tokens){ids, list.size};
    return TD_OK;
}

static td_status read_tokens(const td_argument *argument, td_error *error)
{
    return argument->value->type == MSGPACK_OBJECT_ARRAY
               ? read_ids(argument->field, argument, error)
               : refuse(argument, "a list of token ids", error);
}

static td_status read_prompt(const td_argument *argument, td_error *error)
{
    td_prompt *prompt = argument->field;

    if (td_value_text(&prompt->text, argument->value)) {
        prompt->form = TD_PROMPT_TEXT;
        return TD_OK;
    }
    prompt->form = TD_PROMPT_TOKENS;
    return argument->value->type == MSGPACK_OBJECT_ARRAY
               ? read_ids(&prompt->tokens, argument, error)
               : refuse(argument, "a string or a list of token ids", error);
}

// Only an item that is no string can fail, and so needs a name.
static td_status read_listed_prompt(td_prompt *prompt, const td_argument *list, size_t index,
                                    td_error *error)
{
    const msgpack_object *value = &list->value->via.array.ptr[index];
    phrase name;

    *prompt = (td_prompt){.form = TD_PROMPT_TEXT};
    if (td_value_text(&prompt->text, value)) {
        return TD_OK;
    }
    snprintf(name.text, sizeof name.text, "%s[%zu]", list->param->name, index);
    return read_prompt(&(td_argument){&(td_param){.name = name.text}, value, prompt, list->reading},
                       error);
}

// One string, or one list of ids, stands for a list of one.
static td_status read_prompts(const td_argument *argument, td_error *error)
{
    const msgpack_object *value = argument->value;
    double id;
    const bool is_list = value->type == MSGPACK_OBJECT_ARRAY &&
                         !(value->via.array.size > 0 && td_value_real(&id, value->via.array.ptr));
    const size_t count = is_list ? value->via.array.size : 1;
    void *room;

    TD_TRY(make_list(&room, argument, count, sizeof(td_prompt), error));
    td_prompt *items = room;
    *(td_prompts *)argument->field = (td_prompts){items, count};
    if (!is_list) {
        const td_param one = {.name = argument->param->name};

        return read_prompt(&(td_argument){&one, value, items, argument->reading}, error);
    }
    for (size_t i = 0; i < count; i++) {
        TD_TRY(read_listed_prompt(&items[i], argument, i, error));
    }
    return TD_OK;
}

static td_status read_token_value(td_token_value *item, const td_argument *argument, size_t index,
                                  td_error *error)
{
    const msgpack_object *pair = &argument->value->via.array.ptr[index];
    double number;

    if (pair->type != MSGPACK_OBJECT_ARRAY || pair->via.array.size != 2) {
        return refuse_item(argument, index, pair, "a pair [id, value]", error);
    }
    const msgpack_object *id = &pair->via.array.ptr[0];
    const msgpack_object *value = &pair->via.array.ptr[1];
    if (!to_token_id(&item->id, id, argument->reading)) {
        return refuse_item(argument, index, id, "a token id", error);
    }
    if (!td_value_real(&number, value) || !(fabs(number) <= FLT_MAX || number == -INFINITY)) {
        return refuse_item(argument, index, value, "a number that fits f32, or -inf", error);
    }
    item->value = (float)number;
    return TD_OK;
}

static td_status read_token_values(const td_argument *argument, td_error *error)
{
    if (argument->value->type != MSGPACK_OBJECT_ARRAY) {
        return refuse(argument, "a list of [id, value]", error);
    }
    const size_t count = argument->value->via.array.size;
    void *room;

    TD_TRY(make_list(&room, argument, count, sizeof(td_token_value), error));
    td_token_value *items = room;
    for (size_t i = 0; i < count; i++) {
        TD_TRY(read_token_value(&items[i], argument, i, error));
    }
    *(td_token_values *)argument->field = (td_token_values){items, count};
    return TD_OK;
}

static td_status read_schema(const td_argument *argument, td_error *error)
{
    if (td_value_text(argument->field, argument->value)) {
        return TD_OK;
    }
    return argument->value->type == MSGPACK_OBJECT_MAP
               ? td_read_json(argument, error)
               : refuse(argument, "a map, or a string of JSON", error);
}

static td_status read_value(const td_argument *argument, td_error *error)
{
    (void)error;
    *(msgpack_object *)argument->field = *argument->value;
    return TD_OK;
}

const td_param_reader td_param_readers[] = {
    [TD_TYPE_BOOL] = {"bool", read_bool},
    [TD_TYPE_OPTIONAL_BOOL] = {"bool", read_optional_bool},
    [TD_TYPE_INT] = {"int", read_int},
    [TD_TYPE_REAL] = {"real", read_real},
    [TD_TYPE_ID] = {"uint", read_id},
    [TD_TYPE_SEED] = {"uint", read_seed},
    [TD_TYPE_CHOICE] = {"choice", read_choice},
    [TD_TYPE_CHOICES] = {"choices", read_choices},
    [TD_TYPE_TEXT] = {"string", read_text},
    [TD_TYPE_TEXTS] = {"strings", read_texts},
    [TD_TYPE_TOKENS] = {"tokens", read_tokens},
    [TD_TYPE_PROMPT] = {"prompt", read_prompt},
    [TD_TYPE_PROMPTS] = {"prompts", read_prompts},
    [TD_TYPE_TOKEN_VALUES] = {"token_values", read_token_values},
    [TD_TYPE_SIZE] = {"uint", read_size},
    [TD_TYPE_BYTES] = {"bytes", td_read_bytes},
    [TD_TYPE_TENSOR] = {"tensor", td_read_tensor},
    [TD_TYPE_INPUTS] = {"inputs", td_read_inputs},
    [TD_TYPE_ATTRIBUTES] = {"attributes", td_read_attributes},
    [TD_TYPE_KEEP] = {"optional_strings", td_read_keep},
    [TD_TYPE_SPAN] = {"span", td_read_span},
    [TD_TYPE_SPANS] = {"optional_spans", td_read_spans},
    [TD_TYPE_NODES] = {"nodes", td_read_nodes},
    [TD_TYPE_INTS] = {"ints", read_ints},
    [TD_TYPE_STEERING] = {"steering", td_read_steering},
    [TD_TYPE_JSON] = {"json", td_read_json},
    [TD_TYPE_SCHEMA] = {"schema", read_schema},
    [TD_TYPE_VALUE] = {"any", read_value},
};
