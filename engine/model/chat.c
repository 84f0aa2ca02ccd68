// Opens a model's chat templates, and reads the sampling settings of generation_config.json.
#include "engine/model/chat.h"

#include <float.h>

#include "proto/core/alloc.h"

// One that is out of its range counts as absent.
static double setting(const json_t *config, const char *name, double min, double max, double absent)
{
    const json_t *value = json_object_get(config, name);
    const double number = json_number_value(value);

    return json_is_number(value) && number >= min && number <= max ? number : absent;
}

static void read_sampling(td_model_chat *chat, const json_t *config)
{
    const bool is_greedy = json_is_false(json_object_get(config, "do_sample"));

    chat->temperature = is_greedy ? 0 : setting(config, "temperature", 0, DBL_MAX, 1);
    chat->top_k = (int64_t)setting(config, "top_k", 0, INT32_MAX, 0);
    chat->top_p = setting(config, "top_p", 0, 1, 1);
    chat->min_p = setting(config, "min_p", 0, 1, 0);
    chat->repetition_penalty = setting(config, "repetition_penalty", DBL_MIN, DBL_MAX, 1);
}

void td_fill_chat_defaults(td_generate *call, const td_model_chat *chat)
{
#define FILL(member) (call->member = call->member == TD_MODEL_DEFAULT ? chat->member : call->member)
    FILL(temperature);
    FILL(top_k);
    FILL(top_p);
    FILL(min_p);
    FILL(repetition_penalty);
#undef FILL
    if (!call->skip_special_tokens.given) {
        call->skip_special_tokens = (td_optional_bool){.given = true, .value = true};
    }
}

static td_status open_templates(td_model *model, const td_text sources[TD_TEMPLATE_USES],
                                td_error *error)
{
    model->chat = TD_NEW(td_model_chat, 1);
    if (!model->chat) {
        return td_fail_memory(error);
    }
    read_sampling(model->chat, td_checkpoint_generation_config(model->checkpoint));
    for (td_template_use use = 0; use < TD_TEMPLATE_USES; use++) {
        if (sources[use].data) {
            TD_TRY(td_chat_template_open(&model->chat->templates[use], sources[use],
                                         model->tokenizer, error));
        }
    }
    model->chat_template = td_model_chat_template(model->chat, false)->source;
    return TD_OK;
}

static td_status find_templates(td_template_sources *sources, const td_model *model,
                                td_error *error)
{
    const td_gguf *gguf = td_checkpoint_gguf(model->checkpoint);

    return gguf ? td_template_sources_in_gguf(sources, gguf, error)
                : td_template_sources_find(sources, td_checkpoint_folder(model->checkpoint), error);
}

static bool has_any(const td_template_sources *sources)
{
    return sources->texts[TD_DEFAULT_TEMPLATE].data || sources->texts[TD_TOOL_TEMPLATE].data;
}

td_status td_model_has_template(bool *has_one, const td_model *model, td_error *error)
{
    td_template_sources sources = {0};
    const td_status status = find_templates(&sources, model, error);

    *has_one = status == TD_OK && has_any(&sources);
    td_template_sources_free(&sources);
    return td_may_pass(status) ? status : TD_OK;
}

static td_status open_own_templates(td_model *model, td_error *error)
{
    td_template_sources sources = {0};
    td_status status = find_templates(&sources, model, error);

    if (status == TD_OK && !has_any(&sources)) {
        status = td_fail(error, TD_UNSUPPORTED,
                         "it has no chat template, so it was probably made to continue text. Use "
                         "generate or /v1/completions, or a model that is tuned for chat. To give "
                         "it a template, start tensord with --chat-template FILE");
    } else if (status == TD_OK && open_templates(model, sources.texts, error) != TD_OK) {
        status = td_error_prefix(error,
                                 "its chat template must be replaced, with --chat-template FILE. "
                                 "The one in %s",
                                 sources.file);
    }
    td_template_sources_free(&sources);
    return status;
}

td_status td_model_open_chat(td_model *model, td_text replacement, td_error *error)
{
    const td_text sources[TD_TEMPLATE_USES] = {[TD_DEFAULT_TEMPLATE] = replacement};

    if (!(td_model_tasks(model) >> TD_TASK_GENERATE & 1)) {
        return TD_OK;
    }
    if (!model->tokenizer) {
        td_error_set(&model->chat_refusal, TD_UNSUPPORTED, "it takes only token ids: %s",
                     model->text_refusal.message);
        return TD_OK;
    }
    if (replacement.data) {
        td_fingerprint_add_template(&model->fingerprint, replacement);
        return open_templates(model, sources, error) == TD_OK
                   ? TD_OK
                   : td_error_prefix(error, "model %s: chat_template", model->name);
    }

    const td_status status = open_own_templates(model, &model->chat_refusal);
    if (td_may_pass(status)) {
        *error = model->chat_refusal;
        return status;
    }
    if (status != TD_OK) {
        td_model_chat_free(model->chat);
        model->chat = NULL;
    }
    return TD_OK;
}

void td_model_chat_free(td_model_chat *chat)
{
    for (td_template_use use = 0; chat && use < TD_TEMPLATE_USES; use++) {
        td_chat_template_close(&chat->templates[use]);
    }
    td_free(chat);
}

const td_chat_template *td_model_chat_template(const td_model_chat *chat, bool has_tools)
{
    const td_chat_template *usual = &chat->templates[TD_DEFAULT_TEMPLATE];
    const td_chat_template *for_tools = &chat->templates[TD_TOOL_TEMPLATE];

    return for_tools->compiled && (has_tools || !usual->compiled) ? for_tools : usual;
}
