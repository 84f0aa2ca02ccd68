// Logs the devices and the models, as they come and go.
#include "server/engine_log.h"

#include <string.h>

#include "server/log.h"

static void log_model(const td_model_info *model)
{
    if (model->context == 0) {
        td_log("model %s: a U-Net of %s parameters in %s", model->name,
               td_count_text(model->parameters).text, td_dtype_name(model->dtype));
        return;
    }

    const bool is_plain = strcmp(model->quantization, "none") == 0;
    td_log("model %s: %s parameters in %s; context %s", model->name,
           td_count_text(model->parameters).text,
           is_plain ? td_dtype_name(model->dtype) : model->quantization,
           td_count_text(model->context).text);
    if (model->is_short_of_kv_memory) {
        td_log("model %s: its context is cut to %s, which is all that the KV cache holds. Raise "
               "--kv-memory for more",
               model->name, td_count_text(model->context).text);
    }
    if (model->text_refusal) {
        td_log("model %s takes only token ids: %s", model->name, model->text_refusal);
    }
}

void td_log_engine(td_engine *engine)
{
    const char *fallback = td_engine_fallback_reason(engine);
    const char *skipped = td_engine_skipped_gpus(engine);
    td_device_info device;
    td_model_info model;

    if (fallback) {
        td_log("using the CPU: %s", fallback);
    }
    if (skipped) {
        td_log_as(TD_LOG_WARNING, "not using every GPU: %s", skipped);
    }
    for (size_t i = 0; td_engine_device(engine, i, &device); i++) {
        td_log("device %s: %s; %s of KV memory", device.name, device.description,
               td_bytes_text(device.kv_memory).text);
    }
    for (size_t i = 0; td_engine_model(engine, i, &model); i++) {
        log_model(&model);
    }
}

void td_log_model_news(const td_model_news *news)
{
    if (news->error) {
        td_log_as(TD_LOG_WARNING, "cannot load from the model folder: %s", news->error->message);
    }
    if (!news->model) {
        return;
    }

    const td_model_info model = td_served_info(news->model);
    if (news->change == TD_MODEL_REPLACED) {
        td_log("model %s: replaced; its fingerprint is now %s", model.name, model.fingerprint.text);
    }
    if (news->change == TD_MODEL_UNLOADED || news->change == TD_MODEL_EVICTED) {
        td_log("model %s: %s", model.name,
               news->change == TD_MODEL_EVICTED ? "evicted, to make room" : "unloaded");
    } else {
        log_model(&model);
    }
}
