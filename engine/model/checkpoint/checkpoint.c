// Opens a checkpoint folder, or says what the folder is instead and how to convert it.
#include "engine/model/checkpoint/checkpoint.h"

#include <limits.h>
#include <stdio.h>

#include "engine/model/checkpoint/gguf_model.h"
#include "engine/model/checkpoint/gguf_parts.h"
#include "engine/model/checkpoint/module_files.h"
#include "engine/model/checkpoint/setting_files.h"
#include "engine/model/checkpoint/source.h"
#include "proto/core/hub.h"

// Tied tensors share memory, which safetensors refuses, so each is cloned.
#define CONVERSION_COMMAND                                                                         \
    "python3 -c \"import glob, torch, safetensors.torch as s; s.save_file({k: "                    \
    "v.contiguous().clone() for f in glob.glob('pytorch_model*.bin') for k, v in torch.load(f, "   \
    "'cpu', weights_only=True).items()}, 'model.safetensors', {'format': 'pt'})\""

// An adapter need not name its task. Its folder has a tokenizer only if its training saved one,
// and that may have more tokens than the base model.
#define MERGE_COMMAND                                                                              \
    "python3 -c \"import os, peft, transformers as t; c = peft.PeftConfig.from_pretrained('.'); "  \
    "b = c.base_model_name_or_path; k = t.AutoTokenizer.from_pretrained('.' if "                   \
    "os.path.exists('tokenizer_config.json') else b); "                                            \
    "m = t.AutoModelForCausalLM.from_pretrained(b, revision=c.revision); "                         \
    "m.resize_token_embeddings(max(len(k), m.config.vocab_size)); "                                \
    "peft.PeftModel.from_pretrained(m, '.').merge_and_unload().save_pretrained('merged'); "        \
    "k.save_pretrained('merged')\""

struct td_checkpoint {
    td_model_place place;
    td_setting_files settings; // as they were before any was parsed
    json_t *config;
    json_t *generation_config;
    td_shards shards;
};

td_status td_checkpoint_fingerprint(td_fingerprint *fingerprint, const td_checkpoint *checkpoint,
                                    td_error *error)
{
    const td_setting_files *settings = &checkpoint->settings;

    if (checkpoint->place.gguf) {
        return td_gguf_fingerprint(fingerprint, &checkpoint->shards, error);
    }
    TD_TRY(td_setting_files_check_unchanged(settings, checkpoint->place.folder, error));
    return td_fingerprint_of(fingerprint, settings->parts, json_object_size(settings->names),
                             &checkpoint->shards, error);
}

// Whole weights beside an adapter may be those before the merge or after it.
static td_status refuse_adapter(const char *folder, td_error *error)
{
    const bool has_model =
        td_file_exists(folder, TD_WEIGHTS_FILE) || td_file_exists(folder, TD_INDEX_FILE);
    const bool has_adapter = td_file_exists(folder, "adapter_model.safetensors") ||
                             td_file_exists(folder, "adapter_model.bin");

    if (!td_file_exists(folder, "adapter_config.json") || (has_model && !has_adapter)) {
        return TD_OK;
    }
    if (has_model) {
        return td_fail(error, TD_UNSUPPORTED,
                       "%.400s holds a PEFT adapter beside whole weights. If those are already "
                       "merged, remove adapter_config.json. If not, move the adapter's files into "
                       "a folder of their own, and load that to get a command that merges them",
                       folder);
    }
    return td_fail(error, TD_UNSUPPORTED,
                   "%.130s holds a PEFT adapter. To merge it, install peft, run this there, and "
                   "serve the new folder 'merged': %s",
                   folder, MERGE_COMMAND);
}

// Without these tensors, the rest would load and be the base model.
static td_status refuse_adapter_tensors(const td_shards *shards, td_error *error)
{
    static const char *const marks[] = {".lora_", ".ia3_", "prompt_encoder."};

    for (size_t i = 0; i < shards->tensor_count; i++) {
        const char *name = shards->tensors[i].header->name;

        for (size_t j = 0; j < TD_COUNT(marks); j++) {
            if (strstr(name, marks[j])) {
                return td_fail(error, TD_UNSUPPORTED,
                               "tensor %.200s belongs to an adapter that is not merged. Save the "
                               "model that PEFT's merge_and_unload() returns",
                               name);
            }
        }
    }
    return TD_OK;
}

static td_status refuse_pickle(const char *folder, td_error *error)
{
    if (td_file_exists(folder, "pytorch_model.bin") ||
        td_file_exists(folder, "pytorch_model.bin.index.json")) {
        return td_fail(error, TD_UNSUPPORTED,
                       "%.250s has only pytorch_model.bin, a pickle, which tensord never opens. To "
                       "convert it, install torch and safetensors, and run this in that folder: %s",
                       folder, CONVERSION_COMMAND);
    }
    return TD_OK;
}

static td_status open_weights(td_checkpoint *checkpoint, td_error *error)
{
    const char *folder = checkpoint->place.folder;

    if (td_file_exists(folder, TD_WEIGHTS_FILE)) {
        return td_shards_open_file(&checkpoint->shards, folder, TD_WEIGHTS_FILE, error);
    }
    if (td_file_exists(folder, TD_INDEX_FILE)) {
        return td_shards_open_indexed(&checkpoint->shards, folder, error);
    }
    TD_TRY(refuse_pickle(folder, error));
    return td_fail(error, TD_NOT_FOUND,
                   "%s has no weights: it needs " TD_WEIGHTS_FILE ", or shards and " TD_INDEX_FILE,
                   folder);
}

static td_status open_module_weights(td_checkpoint *checkpoint, td_error *error)
{
    td_module module;

    for (size_t i = 0; td_module_at(&module, checkpoint->settings.modules, i); i++) {
        if (td_module_has_weights(&module)) {
            char folder[PATH_MAX];

            snprintf(folder, sizeof folder, "%s/%s", checkpoint->place.folder, module.folder);
            TD_TRY(td_file_exists(folder, TD_WEIGHTS_FILE) ? TD_OK : refuse_pickle(folder, error));
            TD_TRY(td_shards_add_module(&checkpoint->shards, checkpoint->place.folder,
                                        module.folder, error));
        }
    }
    return TD_OK;
}

static td_status open_files(td_checkpoint *checkpoint, td_error *error)
{
    TD_TRY(refuse_adapter(checkpoint->place.folder, error));
    TD_TRY(td_setting_files_digest(&checkpoint->settings, checkpoint->place.folder, error));
    TD_TRY(
        td_file_read_json(&checkpoint->config, checkpoint->place.folder, "config.json", 0, error));
    TD_TRY(td_file_read_optional_json(&checkpoint->generation_config, checkpoint->place.folder,
                                      "generation_config.json", 0, error));
    TD_TRY(open_weights(checkpoint, error));
    TD_TRY(open_module_weights(checkpoint, error));
    return refuse_adapter_tensors(&checkpoint->shards, error);
}

static td_status open_gguf(td_checkpoint *checkpoint, td_error *error)
{
    td_shards *shards = &checkpoint->shards;

    TD_TRY(td_shards_open_gguf(shards, checkpoint->place.folder, checkpoint->place.gguf, error));
    checkpoint->config = json_object();
    checkpoint->generation_config = json_object();
    if (td_gguf_config(checkpoint->config, td_shards_gguf(shards), shards->by_name, error) !=
        TD_OK) {
        return td_error_prefix(error, "%s", td_checkpoint_folder(checkpoint));
    }
    return td_gguf_generation_config(checkpoint->generation_config, td_shards_gguf(shards), error);
}

td_status td_checkpoint_open(td_checkpoint **checkpoint, const char *source, td_error *error)
{
    td_checkpoint *opened = TD_NEW(td_checkpoint, 1);
    if (!opened) {
        return td_fail_memory(error);
    }
    td_status status = td_source_find(&opened->place, source, error);
    if (status == TD_OK) {
        status = opened->place.gguf ? open_gguf(opened, error) : open_files(opened, error);
    }
    if (status == TD_OK) {
        *checkpoint = opened;
        return TD_OK;
    }

    // A file that is missing from the cache is the sign of an interrupted download.
    if (status == TD_NOT_FOUND && opened->place.folder && td_hub_is_id(source) &&
        !td_file_exists(source, ".")) {
        const td_error cause = *error;
        td_error_set(error, status, "%s. To finish the download, run `tensorctl pull %s`",
                     cause.message, source);
    }
    td_checkpoint_close(opened);
    return status;
}

void td_checkpoint_close(td_checkpoint *checkpoint)
{
    if (!checkpoint) {
        return;
    }
    td_setting_files_free(&checkpoint->settings);
    td_shards_close(&checkpoint->shards);
    json_decref(checkpoint->generation_config);
    json_decref(checkpoint->config);
    td_free(checkpoint->place.folder);
    td_free(checkpoint->place.gguf);
    td_free(checkpoint);
}

const char *td_checkpoint_folder(const td_checkpoint *checkpoint)
{
    return checkpoint->place.gguf ? checkpoint->shards.items[0].file.path
                                  : checkpoint->place.folder;
}

const td_gguf *td_checkpoint_gguf(const td_checkpoint *checkpoint)
{
    return td_shards_gguf(&checkpoint->shards);
}

td_shards *td_checkpoint_shards(td_checkpoint *checkpoint)
{
    return &checkpoint->shards;
}

const json_t *td_checkpoint_config(const td_checkpoint *checkpoint)
{
    return checkpoint->config;
}

const json_t *td_checkpoint_generation_config(const td_checkpoint *checkpoint)
{
    return checkpoint->generation_config;
}

const json_t *td_checkpoint_module_files(const td_checkpoint *checkpoint)
{
    return checkpoint->settings.modules;
}
