// Reads a checkpoint's settings and weights on behalf of an architecture.
#include "engine/model/builder.h"

#include <float.h>
#include <stdarg.h>
#include <stdio.h>

#include "proto/core/alloc.h"

// Small enough that a few sizes can be added or padded as ints.
#define MAX_SIZE (1 << 24)

void td_build_fail(td_builder *builder, td_status status, const char *format, ...)
{
    char message[sizeof builder->error->message];
    va_list arguments;

    if (builder->status != TD_OK) {
        return;
    }
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    builder->status = td_fail(builder->error, status, "%s", message);
}

const json_t *td_config_value(td_builder *builder, const char *key)
{
    const json_t *value = json_object_get(td_checkpoint_config(builder->model->checkpoint), key);

    return json_is_null(value) ? NULL : value;
}

// The value under `key` if it is there and `valid`. One that is not valid fails the build.
static const json_t *checked(td_builder *builder, const char *key, bool valid, const char *expected)
{
    const json_t *value = td_config_value(builder, key);
    char text[64] = "";

    if (!value || valid) {
        return value;
    }
    const size_t size = json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY);
    td_build_fail(builder, TD_INVALID_ARGUMENT, "config.json: %s is %s, expected %s", key,
                  size < sizeof text ? text : "a long value", expected);
    return NULL;
}

int td_config_size(td_builder *builder, const char *key, int fallback)
{
    const json_int_t size = json_integer_value(td_config_value(builder, key));
    const bool valid = size >= 1 && size <= MAX_SIZE;

    return checked(builder, key, valid, "an integer from 1 to 16,777,216") ? (int)size : fallback;
}

// A number beyond f32's range must not become 0 or infinity.
float td_config_positive(td_builder *builder, const char *key, float fallback)
{
    const double number = json_number_value(td_config_value(builder, key));

    return checked(builder, key, number > 0, "a positive number")
               ? (float)TD_MIN(TD_MAX(number, FLT_MIN), FLT_MAX)
               : fallback;
}

bool td_config_flag(td_builder *builder, const char *key, bool fallback)
{
    const json_t *value = td_config_value(builder, key);

    return checked(builder, key, json_is_boolean(value), "true or false") ? json_is_true(value)
                                                                          : fallback;
}

const char *td_config_string(td_builder *builder, const char *key, const char *fallback)
{
    const char *string = json_string_value(td_config_value(builder, key));

    return checked(builder, key, string != NULL, "a string") ? string : fallback;
}

static td_shards *shards_of(const td_builder *builder)
{
    return td_checkpoint_shards(builder->model->checkpoint);
}

void td_find_prefix(td_builder *builder, const char *usual, const char *name)
{
    builder->model->optional_prefix = usual;
    if (builder->status == TD_OK) {
        builder->status = td_shards_find_prefix(&builder->prefix, shards_of(builder), usual, name,
                                                builder->error);
    }
}

typedef struct {
    char text[2 * sizeof(td_name_prefix)];
} tensor_name;

static tensor_name prefixed(const td_builder *builder, size_t prefix_size, const char *name)
{
    tensor_name whole;

    snprintf(whole.text, sizeof whole.text, "%.*s%s", (int)prefix_size, builder->prefix.text, name);
    return whole;
}

static const td_stored_tensor *find_tensor(const td_builder *builder, const char *name)
{
    const char *prefix = builder->prefix.text;
    const td_stored_tensor *tensor = NULL;

    for (int size = (int)strlen(prefix); size >= 0 && !tensor; size--) {
        if (size == 0 || prefix[size - 1] == '.') {
            tensor = td_shards_find(shards_of(builder), prefixed(builder, size, name).text);
        }
    }
    return tensor;
}

bool td_has_tensor(const td_builder *builder, const char *name)
{
    return find_tensor(builder, name) != NULL;
}

static td_status check_shape(const td_recipe *recipe, td_error *error)
{
    const td_shape stored = td_stored_shape(recipe->tensor);
    const td_shape expected = recipe->kind == TD_WEIGHT_VECTOR ? (td_shape){1, {recipe->columns}}
                              : recipe->transposed ? (td_shape){2, {recipe->columns, recipe->rows}}
                                                   : (td_shape){2, {recipe->rows, recipe->columns}};

    if (!td_same_shape(&stored, &expected)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "tensor %s has shape %s, but config.json implies %s",
                       recipe->tensor->header->name, td_shape_text(&stored).text,
                       td_shape_text(&expected).text);
    }
    return TD_OK;
}

static td_status take_tensor(const td_builder *builder, td_recipe *recipe, const char *name,
                             td_error *error)
{
    recipe->tensor = find_tensor(builder, name);
    if (!recipe->tensor) {
        return td_shards_fail_missing(shards_of(builder), builder->prefix.text, name, error);
    }
    TD_TRY(td_check_weight_type(recipe->tensor, error));
    return check_shape(recipe, error);
}

int td_add_weight(td_builder *builder, td_recipe recipe, const char *name, ...)
{
    td_model *model = builder->model;
    char full_name[sizeof(td_name_prefix)];
    va_list arguments;

    va_start(arguments, name);
    vsnprintf(full_name, sizeof full_name, name, arguments);
    va_end(arguments);

    if (builder->status == TD_OK) {
        builder->status = take_tensor(builder, &recipe, full_name, builder->error);
    }
    if (builder->status != TD_OK) {
        return -1;
    }
    recipe.name = td_format("%s", full_name);
    if (!recipe.name || !td_reserve(&model->weights, &model->weight_capacity,
                                    model->weight_count + 1, sizeof recipe)) {
        td_free(recipe.name);
        builder->status = td_fail_memory(builder->error);
        return -1;
    }
    model->weights[model->weight_count] = recipe;
    return (int)model->weight_count++;
}

int td_add_head(td_builder *builder, int embedding, bool tied, const char *name)
{
    if (builder->status != TD_OK) {
        return -1;
    }
    if (!tied) {
        return td_add_weight(builder, builder->model->weights[embedding], "%s", name);
    }
    builder->stored_head = td_has_tensor(builder, name) ? name : NULL;
    return embedding;
}

// As in transformers, a stored head that differs wins over a config that ties it.
td_status td_settle_head(td_builder *builder)
{
    const td_model *model = builder->model;
    const char *name = builder->stored_head;

    for (td_step_op *op = model->ops; name && op < model->ops + model->op_count; op++) {
        if (op->kind == TD_STEP_HEAD) {
            const td_stored_tensor *embedding = model->weights[op->matrix].tensor;
            const td_stored_tensor *head = find_tensor(builder, name);

            if (!td_same_digest(head->digest, embedding->digest)) {
                op->matrix = td_add_head(builder, op->matrix, false, name);
            }
        }
    }
    return builder->status;
}

void td_add_op(td_builder *builder, td_step_op op)
{
    td_model *model = builder->model;

    if (!td_reserve(&model->ops, &model->op_capacity, model->op_count + 1, sizeof op)) {
        td_build_fail(builder, TD_OUT_OF_MEMORY, "out of host memory");
        return;
    }
    model->ops[model->op_count++] = op;
}
