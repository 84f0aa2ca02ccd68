// Opens a checkpoint as a model of whichever architecture it names.
#include "engine/model/open.h"

#include <malloc.h>

#include "engine/model/arch/families.h"
#include "engine/model/arch/unet.h"
#include "engine/model/binding.h"
#include "engine/model/chat.h"
#include "engine/model/checkpoint/gguf_model.h"
#include "engine/model/precision.h"
#include "engine/model/quantization.h"
#include "engine/model/vocabulary.h"
#include "engine/text/grammar/grammar.h"
#include "proto/core/alloc.h"
#include "proto/core/gguf_names.h"

td_text td_default_model_name(td_text source)
{
    size_t end = source.size;

    while (end > 1 && source.data[end - 1] == '/') {
        end--;
    }
    size_t start = end;
    while (start > 0 && source.data[start - 1] != '/') {
        start--;
    }

    const td_text last = {source.data + start, end - start};
    return td_without_unet_suffix(td_gguf_name_of(last).stem);
}

// All that depends on the weights' values.
static td_status examine_weights(td_model *model, td_bounds *bounds, td_dtype dtype,
                                 td_readers readers, td_error *error)
{
    TD_TRY(td_bounds_prepare(bounds, model, dtype, error));
    TD_TRY(
        td_scan_tensors(td_checkpoint_shards(model->checkpoint), bounds->squares, readers, error));
    TD_TRY(td_settle_head(model, error));
    for (size_t i = 0; i < model->weight_count; i++) {
        for (int j = 0; j < model->weights[i].part_count; j++) {
            TD_TRY(td_check_finite(model->weights[i].parts[j].tensor, error));
        }
    }
    td_choose_formats(model); // the head may be new
    TD_TRY(td_check_quantizable(model, error));
    return td_choose_dtype(model, bounds, dtype, error);
}

static td_status read_headers(td_model *model, td_dtype dtype, td_error *error)
{
    if (td_is_unet_source(model->source)) {
        model->architecture = "unet";
        return TD_OK;
    }
    model->shape.dtype = dtype == TD_DTYPE_NONE ? TD_BF16 : dtype;
    TD_TRY(td_checkpoint_open(&model->checkpoint, model->source, error));
    if (td_build_network(model, td_checkpoint_config(model->checkpoint),
                         td_checkpoint_module_files(model->checkpoint), error) != TD_OK ||
        td_bind_weights(model, error) != TD_OK) {
        return td_checkpoint_gguf(model->checkpoint) ? td_blame_gguf_metadata(error)
                                                     : error->status;
    }
    return TD_OK;
}

static td_status read_contents(td_model *model, td_dtype dtype, td_readers readers, td_error *error)
{
    td_bounds bounds = {0};

    if (!model->checkpoint) {
        return td_unet_read(&model->unet, &model->fingerprint, model->source, dtype, readers,
                            error);
    }
    TD_TRY(td_load_vocabulary(model, error));

    const td_status status = examine_weights(model, &bounds, dtype, readers, error);
    td_bounds_free(&bounds);
    TD_TRY(status);
    TD_TRY(td_checkpoint_fingerprint(&model->fingerprint, model->checkpoint, error));
    if (model->quantization > TD_QUANTIZE_NONE) {
        td_fingerprint_add(&model->fingerprint, td_quantization_names[model->quantization]);
    }
    return TD_OK;
}

td_status td_model_open(td_model *model, td_model_source source, td_dtype dtype, td_error *error)
{
    const td_text name =
        source.name ? (td_text){source.name, strlen(source.name)}
                    : td_default_model_name((td_text){source.source, strlen(source.source)});

    *model = (td_model){
        .name = td_format("%.*s", (int)name.size, name.data),
        .source = td_format("%s", source.source),
    };
    if (!model->name || !model->source) {
        return td_fail_memory(error);
    }
    if (read_headers(model, dtype, error) != TD_OK) {
        return td_error_prefix(error, "model %s", model->name);
    }
    return TD_OK;
}

td_status td_model_examine(td_model *model, td_dtype dtype, td_readers readers, td_error *error)
{
    if (read_contents(model, dtype, readers, error) != TD_OK) {
        return td_error_prefix(error, "model %s", model->name);
    }
    return TD_OK;
}

td_status td_model_release_files(td_model *model, td_error *error)
{
    if (model->checkpoint &&
        td_shards_check_unchanged(td_checkpoint_shards(model->checkpoint), error) != TD_OK) {
        return td_error_prefix(error, "model %s", model->name);
    }
    for (size_t i = 0; i < model->weight_count; i++) {
        for (int j = 0; j < model->weights[i].part_count; j++) {
            model->weights[i].parts[j].tensor = NULL;
        }
    }
    td_checkpoint_close(model->checkpoint);
    model->checkpoint = NULL;

    // A parsed tokenizer file took tens of megabytes, in blocks too small to go back by themselves.
    malloc_trim(0);
    return TD_OK;
}

void td_model_close(td_model *model)
{
    td_model_chat_free(model->chat);
    if (model->tokenizer) {
        td_grammar_cache_free(model->grammars);
        td_tokenizer_free(model->tokenizer);
    }
    td_checkpoint_close(model->checkpoint);
    td_free_network(model);
    td_unet_free(model->unet);
    td_free(model->silent_tokens);
    td_free(model->source);
    td_free(model->name);
}
