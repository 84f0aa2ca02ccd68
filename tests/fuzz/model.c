// Opens a model, checks it against its weights, and has an engine generate from it.
#include "tests/fuzz/model.h"

#include <math.h>
#include <semaphore.h>

#include "engine/engine.h"
#include "engine/model/checkpoint/elements.h"
#include "engine/model/open.h"
#include "tests/fuzz/fuzz.h"

static void check_weight(const td_model *model, size_t index)
{
    const td_recipe *weight = &model->weights[index];
    td_error error;
    size_t found;
    int found_part;
    int outputs = 0;

    for (int i = 0; i < weight->part_count; i++) {
        const td_part *part = &weight->parts[i];
        const td_text name = {part->name, strlen(part->name)};
        const size_t inputs = weight->kind == TD_WEIGHT_VECTOR ? 1 : (size_t)weight->columns;

        REQUIRE(part->tensor->header->size ==
                td_stored_bytes(part->tensor, part->outputs * inputs));
        REQUIRE(td_model_find_weight(&found, &found_part, model, name, &error) == TD_OK);
        REQUIRE(found == index && found_part == i);
        outputs += part->outputs;
    }
    REQUIRE(weight->values || outputs == td_recipe_outputs(weight));
}

static bool is_sound(const td_step_norm *norm)
{
    return norm->kind == TD_NO_NORM || (isfinite(norm->epsilon) && norm->epsilon > 0);
}

static void check_op(const td_model *model, const td_step_op *op)
{
    const int weights[] = {op->matrix, op->bias, op->positions, op->norm.gain, op->norm.bias};

    for (size_t i = 0; i < TD_COUNT(weights); i++) {
        REQUIRE(weights[i] >= 0 && (size_t)weights[i] < model->weight_count);
    }
    REQUIRE(op->layer >= 0 && op->layer < model->shape.layers);
    REQUIRE(is_sound(&op->norm) && is_sound(&op->post_norm));
    REQUIRE(op->kind != TD_STEP_ATTENTION || (isfinite(op->scale) && op->scale > 0));
}

static void check_model(const td_model *model)
{
    const td_model_shape *shape = &model->shape;

    REQUIRE(shape->heads > 0 && shape->head_size > 0 && shape->heads % shape->kv_heads == 0);
    REQUIRE(shape->sampled_vocabulary > 0 && shape->sampled_vocabulary <= shape->vocabulary);
    REQUIRE(model->start_token >= -1 && model->start_token < shape->vocabulary);
    for (int i = 0; i < model->end_token_count; i++) {
        REQUIRE(model->end_tokens[i] >= 0 && model->end_tokens[i] < shape->sampled_vocabulary);
    }
    for (size_t i = 0; i < model->weight_count; i++) {
        check_weight(model, i);
    }
    for (size_t i = 0; i < model->op_count; i++) {
        check_op(model, &model->ops[i]);
    }
    REQUIRE(model->tokenizer || !fuzz_accepted(model->text_refusal.status, &model->text_refusal));
}

// An engine takes far longer than the parsers, so it runs only for a model unlike the recent ones.
static bool is_new(const td_model *model)
{
    static uint64_t seen[1 << 14];
    const uint64_t hash =
        fuzz_hash(&model->shape, sizeof model->shape) +
        fuzz_hash(model->ops, model->op_count * sizeof(td_step_op)) +
        fuzz_hash(&model->weights[0].parts[0].tensor->header->dtype, sizeof(td_dtype)) *
            (uint64_t)(model->start_token + 2);
    uint64_t *place = &seen[hash % TD_COUNT(seen)];
    const bool was_seen = *place == hash;

    *place = hash;
    return !was_seen;
}

static void wake(void *news)
{
    sem_post(news);
}

static void check_reply(const td_result *result, const td_model *model)
{
    for (size_t i = 0; i < result->count; i++) {
        REQUIRE(result->tokens[i] >= 0 && result->tokens[i] < model->shape.sampled_vocabulary);
    }
    REQUIRE(result->prompt_tokens + result->count <= (size_t)model->shape.context + 1);
    REQUIRE(fuzz_is_utf8(result->text));
}

static td_job pooling_job(const td_model *model)
{
    static const int32_t ids[40] = {0, 1, 2};
    static const td_text text = {"a b a", 5};
    static const td_prompt inputs[] = {{TD_PROMPT_TOKENS, .tokens = {ids, TD_COUNT(ids)}},
                                       {TD_PROMPT_TEXT, .text = {"ab a", 4}}};

    return model->embedder.reranks
               ? (td_job){TD_JOB_RERANK, .rerank = {text, {&text, 1}, .truncate = true}}
               : (td_job){TD_JOB_EMBED,
                          .embed = {{inputs, model->tokenizer ? 2 : 1}, .truncate = true}};
}

static void check_call(const td_model *model, td_model_source source, td_dtype dtype)
{
    sem_t news;
    const td_engine_config config = {
        .models = &source,
        .model_count = 1,
        .max_models = 1,
        .devices = "cpu",
        .dtype = dtype,
        .threads = 1,
        .max_batch = 1,
        .step_tokens = 4,
        .wake = wake,
        .wake_context = &news,
    };
    td_job job = {
        .kind = TD_JOB_GENERATE,
        .generate = {.max_tokens = 40, .temperature = 1, .top_p = 1, .repetition_penalty = 1},
    };
    td_engine *engine;
    td_error error;

    job.generate.seed.given = job.generate.ignore_eos = true;
    job.generate.top_logprobs = 3;
    if (model->shape.vector_width > 0) {
        job = pooling_job(model);
    }
    sem_init(&news, 0, 0);
    REQUIRE(td_engine_open(&engine, &config, &error) == TD_OK);
    if (fuzz_accepted(td_engine_submit(engine, &job, &error), &error)) {
        while (!td_engine_next(engine)) {
            sem_wait(&news);
        }
        if (fuzz_accepted(job.error.status, &job.error) && job.kind == TD_JOB_GENERATE) {
            check_reply(&job.result, model);
        }
        td_job_release(&job);
    }
    td_engine_close(engine);
    sem_destroy(&news);
}

void fuzz_try_model(const char *path, td_dtype dtype)
{
    const td_model_source source = {"model", path};
    td_model model;
    td_error error;

    if (fuzz_accepted(td_model_open(&model, source, dtype, &error), &error) &&
        fuzz_accepted(td_model_examine(&model, dtype, (td_readers){.threads = 1}, &error),
                      &error)) {
        check_model(&model);
        if (is_new(&model)) {
            check_call(&model, source, dtype);
        }
    }
    td_model_close(&model);
}
