// Checks logit_bias, and adds the bans that the model and min_tokens call for.
#include "engine/decode/biases.h"

#include <math.h>
#include <stdlib.h>

#include "proto/core/alloc.h"

static int compare_ids(const void *a, const void *b)
{
    return ((const td_candidate *)a)->id - ((const td_candidate *)b)->id;
}

static bool is_banned(const td_task *task, int32_t id)
{
    for (int i = 0; i < task->generate.sampling.bias_count; i++) {
        if (task->generate.biases[i].id == id && task->generate.biases[i].value == -INFINITY) {
            return true;
        }
    }
    return false;
}

// No id is banned twice.
static bool bans_every_token(const td_task *task)
{
    int banned = 0;

    for (int i = 0; i < task->generate.sampling.bias_count; i++) {
        banned += task->generate.biases[i].value == -INFINITY;
    }
    return banned == task->model->shape.sampled_vocabulary;
}

static size_t most_early_bans(const td_task *task)
{
    const td_generate *call = &task->job->generate;

    return call->min_tokens > 0 ? call->stop_token_ids.count + task->model->end_token_count : 0;
}

// The call's biases on ids that can be sampled, and a ban on each id that has no text.
static td_status read_biases(td_task *task, td_error *error)
{
    const td_model *model = task->model;
    const td_token_values given = task->job->generate.logit_bias;
    td_candidate *biases =
        TD_NEW(td_candidate, given.count + model->silent_count + most_early_bans(task));
    int count = 0;

    task->generate.biases = biases;
    if (!biases) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < given.count; i++) {
        const td_token_value bias = given.items[i];

        if (bias.id < 0 || bias.id >= model->shape.vocabulary) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "logit_bias has token id %d; the vocabulary of %s is 0 to %d", bias.id,
                           model->name, model->shape.vocabulary - 1);
        }
        biases[i] = (td_candidate){bias.id, fminf(bias.value, (float)TD_HUGE_SETTING)};
    }
    qsort(biases, given.count, sizeof *biases, compare_ids);
    for (size_t i = 0; i < given.count; i++) {
        if (i + 1 < given.count && biases[i].id == biases[i + 1].id) {
            return td_fail(error, TD_INVALID_ARGUMENT, "logit_bias has token id %d twice",
                           biases[i].id);
        }
        if (!td_model_is_silent(model, biases[i].id)) {
            biases[count++] = biases[i];
        }
    }
    for (size_t i = 0; i < model->silent_count; i++) {
        biases[count++] = (td_candidate){model->silent_tokens[i], -INFINITY};
    }
    task->generate.sampling.bias_count = count;
    return bans_every_token(task)
               ? td_fail(error, TD_INVALID_ARGUMENT, "logit_bias bans every token")
               : TD_OK;
}

// Before min_tokens, the stop tokens and the end tokens cannot be sampled.
static td_status add_early_bans(td_task *task, td_error *error)
{
    const td_model *model = task->model;
    const td_tokens stops = task->job->generate.stop_token_ids;
    td_sampling *sampling = &task->generate.sampling;

    for (size_t i = 0; i < most_early_bans(task); i++) {
        const int32_t id = i < stops.count ? stops.ids[i] : model->end_tokens[i - stops.count];

        if (!td_model_is_silent(model, id) && !is_banned(task, id)) {
            task->generate.biases[sampling->bias_count++] = (td_candidate){id, -INFINITY};
            sampling->early_bias_count++;
        }
    }
    if (sampling->early_bias_count > 0 && bans_every_token(task)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "min_tokens leaves no token to sample: each is banned, or ends the reply");
    }
    return TD_OK;
}

td_status td_read_biases(td_task *task, td_error *error)
{
    TD_TRY(read_biases(task, error));
    return add_early_bans(task, error);
}
