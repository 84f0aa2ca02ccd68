// Reads settings, and collects weights and ops, on behalf of a family.
#include "engine/model/arch/builder.h"

#include <float.h>
#include <stdarg.h>
#include <stdio.h>

#include "proto/core/alloc.h"

#define MAX_LAYERS 4096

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

static const char *file_of(const td_builder *builder)
{
    return builder->file ? builder->file : "config.json";
}

const json_t *td_config_value(td_builder *builder, const char *key)
{
    const json_t *value = json_object_get(builder->config, key);

    return json_is_null(value) ? NULL : value;
}

const json_t *td_config_check(td_builder *builder, const char *key, const json_t *value, bool valid,
                              const char *expected)
{
    char text[64] = "";

    if (!value || valid) {
        return value;
    }
    const size_t size = json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY);
    td_build_fail(builder, TD_INVALID_ARGUMENT, "%s: %s is %s, expected %s", file_of(builder), key,
                  size < sizeof text ? text : "a long value", expected);
    return NULL;
}

static const json_t *checked(td_builder *builder, const char *key, bool valid, const char *expected)
{
    return td_config_check(builder, key, td_config_value(builder, key), valid, expected);
}

int td_config_integer(td_builder *builder, const char *key, int least, int most, int fallback)
{
    const json_t *value = td_config_value(builder, key);
    const json_int_t number = json_integer_value(value);
    const bool valid = json_is_integer(value) && number >= least && number <= most;
    char expected[64];

    snprintf(expected, sizeof expected, "an integer from %d to %s", least,
             td_count_text(most).text);
    return checked(builder, key, valid, expected) ? (int)number : fallback;
}

int td_config_size(td_builder *builder, const char *key, int fallback)
{
    return td_config_integer(builder, key, 1, TD_MAX_SETTING, fallback);
}

int td_config_layers(td_builder *builder, const char *key, int fallback)
{
    return td_config_integer(builder, key, 1, MAX_LAYERS, fallback);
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

td_activation td_config_activation(td_builder *builder, const char *key, const char *fallback)
{
    static const struct {
        const char *name;
        td_activation activation;
    } known[] = {
        {"gelu_new", TD_GELU_TANH},  {"gelu_pytorch_tanh", TD_GELU_TANH},
        {"gelu_fast", TD_GELU_TANH}, {"gelu", TD_GELU},
        {"relu", TD_RELU},           {"silu", TD_SILU},
        {"swish", TD_SILU},
    };
    const char *name = td_config_string(builder, key, fallback);

    for (size_t i = 0; i < TD_COUNT(known); i++) {
        if (strcmp(name, known[i].name) == 0) {
            return known[i].activation;
        }
    }
    td_build_fail(builder, TD_UNSUPPORTED,
                  "config.json: %s '%.100s' is not supported; gelu_new, "
                  "gelu_pytorch_tanh, gelu_fast, gelu, relu, silu and swish are",
                  key, name);
    return TD_GELU_TANH;
}

void td_config_refuse(td_builder *builder, const char *key, bool is_set)
{
    if (is_set) {
        td_build_fail(builder, TD_UNSUPPORTED, "%s: %s is not supported", file_of(builder), key);
    }
}

int td_start_weight(td_builder *builder, td_recipe recipe)
{
    td_model *model = builder->model;

    if (builder->status == TD_OK && !td_reserve(&model->weights, &model->weight_capacity,
                                                model->weight_count + 1, sizeof recipe)) {
        builder->status = td_fail_memory(builder->error);
    }
    if (builder->status != TD_OK) {
        td_free(recipe.values);
        return -1;
    }
    model->weights[model->weight_count] = recipe;
    return (int)model->weight_count++;
}

__attribute__((format(printf, 4, 0))) static void
add_part(td_builder *builder, int weight, int outputs, const char *format, va_list arguments)
{
    char name[sizeof(td_name_prefix)];

    if (builder->status != TD_OK) {
        return;
    }
    vsnprintf(name, sizeof name, format, arguments);

    td_recipe *recipe = &builder->model->weights[weight];
    const td_part part = {.name = td_format("%s", name), .outputs = outputs};
    if (!part.name) {
        builder->status = td_fail_memory(builder->error);
        return;
    }
    recipe->parts[recipe->part_count++] = part;
}

void td_add_part(td_builder *builder, int weight, int outputs, const char *name, ...)
{
    va_list arguments;

    va_start(arguments, name);
    add_part(builder, weight, outputs, name, arguments);
    va_end(arguments);
}

int td_add_weight(td_builder *builder, td_recipe recipe, const char *name, ...)
{
    const int weight = td_start_weight(builder, recipe);
    va_list arguments;

    va_start(arguments, name);
    add_part(builder, weight, td_recipe_outputs(&recipe), name, arguments);
    va_end(arguments);
    return weight;
}

int td_add_head(td_builder *builder, int embedding)
{
    const td_model *model = builder->model;
    const td_recipe head = {TD_WEIGHT_MATRIX, .rows = model->shape.vocabulary,
                            .columns = model->shape.width};

    return model->naming.is_tied ? embedding
                                 : td_add_weight(builder, head, "%s", model->naming.heads[0]);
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
