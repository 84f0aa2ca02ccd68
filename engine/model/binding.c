// Finds tensors by the names that a family gave, and settles which of them is the head.
#include "engine/model/binding.h"

#include <math.h>
#include <stdio.h>

#include "engine/model/arch/builder.h"
#include "engine/model/arch/families.h"
#include "engine/model/checkpoint/elements.h"
#include "engine/model/checkpoint/gguf_model.h"
#include "proto/core/alloc.h"

// Under the prefix, and then under its leading parts, which is where a head lies.
static const td_stored_tensor *find_tensor(const td_model *model, const char *name)
{
    const td_name_prefix *prefix = &model->stored_prefix;
    const td_stored_tensor *tensor = NULL;
    char whole[2 * sizeof prefix->text];

    for (int size = (int)strlen(prefix->text); size >= 0 && !tensor; size--) {
        if (size == 0 || prefix->text[size - 1] == '.') {
            snprintf(whole, sizeof whole, "%.*s%s", size, prefix->text, name);
            tensor = td_shards_find(td_checkpoint_shards(model->checkpoint), whole);
        }
    }
    return tensor;
}

// The name under which the checkpoint has a head, or NULL. A model that pools has no use for one.
static const char *stored_head(const td_model *model)
{
    if (model->shape.vector_width > 0) {
        return NULL;
    }
    for (size_t i = 0; i < TD_COUNT(model->naming.heads) && model->naming.heads[i]; i++) {
        if (find_tensor(model, model->naming.heads[i])) {
            return model->naming.heads[i];
        }
    }
    return NULL;
}

static td_step_op *head_op(const td_model *model)
{
    return &model->ops[model->op_count - 1];
}

// A tied pair is saved once, under either name, and a head may have two.
static td_status name_head(td_model *model, td_error *error)
{
    td_part *part = &model->weights[head_op(model)->matrix].parts[0];
    const char *stored = stored_head(model);

    if (!stored || find_tensor(model, part->name)) {
        return TD_OK;
    }
    td_free(part->name);
    part->name = td_format("%s", stored);
    return part->name ? TD_OK : td_fail_memory(error);
}

static td_status check_shape(const td_recipe *recipe, const td_part *part, td_error *error)
{
    const td_shape stored = td_stored_shape(part->tensor);
    const td_shape expected = td_part_shape(recipe, part);

    if (!td_same_shape(&stored, &expected)) {
        return td_fail(
            error, TD_INVALID_ARGUMENT, "tensor %s has shape %s, but config.json implies %s",
            part->tensor->header->name, td_shape_text(&stored).text, td_shape_text(&expected).text);
    }
    return TD_OK;
}

static td_status bind(td_recipe *recipe, const td_model *model, td_error *error)
{
    for (td_part *part = recipe->parts; part < recipe->parts + recipe->part_count; part++) {
        part->tensor = find_tensor(model, part->name);
        part->tensor =
            part->tensor ? part->tensor : find_tensor(model, td_older_name(part->name).text);
        if (!part->tensor) {
            return td_shards_fail_missing(td_checkpoint_shards(model->checkpoint),
                                          model->stored_prefix.text, part->name, error);
        }
        TD_TRY(td_check_weight_type(part->tensor, error));
        TD_TRY(check_shape(recipe, part, error));
    }
    return TD_OK;
}

// That is how a GGUF file holds Llama 3's rule for a long context.
static td_status divide_frequencies(td_recipe *table, const td_stored_tensor *divisors,
                                    td_error *error)
{
    TD_TRY(check_shape(table, &(td_part){.outputs = table->columns, .tensor = divisors}, error));
    for (int i = 0; i < table->columns; i++) {
        char stored[sizeof(float)];
        float divisor;

        TD_TRY(td_stored_read(divisors, stored, td_stored_bytes(divisors, i),
                              td_stored_bytes(divisors, 1), error));
        td_stored_widen(&divisor, divisors, stored, 1);
        table->values[i] /= divisor;
        if (!isfinite(table->values[i] * TD_MAX_SETTING)) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "tensor %s holds %g, which cannot divide a frequency",
                           divisors->header->name, divisor);
        }
    }
    return TD_OK;
}

// llama.cpp's converter has already transposed, added one, and gathered the heads.
static td_status adapt_to_gguf(td_recipe *recipe, const td_model *model, td_error *error)
{
    const td_stored_tensor *divisors = find_tensor(model, TD_GGUF_FREQUENCY_DIVISORS);

    recipe->transposed = false;
    recipe->adds_one = false;
    recipe->arrangement = recipe->arrangement == TD_BY_HEAD ? TD_JOINED : recipe->arrangement;
    return recipe->values && divisors ? divide_frequencies(recipe, divisors, error) : TD_OK;
}

td_status td_bind_weights(td_model *model, td_error *error)
{
    json_t *names = td_checkpoint_shards(model->checkpoint)->by_name;

    TD_TRY(td_find_stored_prefix(model, names, error));
    TD_TRY(name_head(model, error));
    for (size_t i = 0; i < model->weight_count; i++) {
        if (td_checkpoint_gguf(model->checkpoint)) {
            TD_TRY(adapt_to_gguf(&model->weights[i], model, error));
        }
        TD_TRY(bind(&model->weights[i], model, error));
    }
    return td_refuse_unused_tensors(model, names, error);
}

// As in transformers, a stored head that differs wins over a config that ties it.
td_status td_settle_head(td_model *model, td_error *error)
{
    td_builder builder = {.model = model, .error = error};
    td_step_op *op = head_op(model);
    const td_recipe matrix = model->weights[op->matrix];
    const char *name = stored_head(model);

    if (!name || td_same_digest(find_tensor(model, name)->digest, matrix.parts[0].tensor->digest)) {
        return TD_OK;
    }
    op->matrix = td_add_weight(
        &builder, (td_recipe){matrix.kind, .rows = matrix.rows, .columns = matrix.columns}, "%s",
        name);
    TD_TRY(builder.status);
    return bind(&model->weights[op->matrix], model, error);
}
