// tensorctl pull: fetches the files of a model that tensord reads.
//
// All come from one commit. The weights come last and the ref after them, so that neither the
// daemon nor a later pull takes an unfinished model for a whole one.
#include "clients/cli/hub/pull.h"

#include <jansson.h>
#include <string.h>

#include "clients/cli/commands.h"
#include "clients/cli/flags.h"
#include "clients/cli/hub/cache.h"
#include "clients/cli/hub/gguf.h"
#include "clients/cli/output.h"
#include "engine/model/arch/support.h"
#include "proto/core/alloc.h"
#include "proto/core/hub.h"

#define TOKENIZER_CONFIG "tokenizer_config.json"
#define INDEX "model.safetensors.index.json"

static bool is_plain_name(const char *name)
{
    for (const char *at = name; *at; at++) {
        if (*at == '/' || (unsigned char)*at < ' ') {
            return false;
        }
    }
    return name[0] && name[0] != '.' && strlen(name) <= NAME_MAX;
}

// `shards` gathers the names that have been fetched, as a shard holds many tensors.
static td_status fetch_each_shard(const td_pull *job, json_t *weight_map, json_t *shards,
                                  td_error *error)
{
    const char *tensor;
    json_t *shard;

    if (json_object_size(weight_map) == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, INDEX " has no weight_map");
    }
    json_object_foreach (weight_map, tensor, shard) {
        const char *name = json_is_string(shard) ? json_string_value(shard) : "";
        if (!is_plain_name(name)) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           INDEX " puts %s in '%s', which is not a file in the model's folder",
                           tensor, name);
        }
        if (!json_object_get(shards, name)) {
            TD_TRY(td_pull_fetch_required(job, name, error));
            json_object_set(shards, name, shard);
        }
    }
    return TD_OK;
}

static bool is_checked(const td_pull *job)
{
    return job->hub && !job->is_unchecked;
}

static td_status fetch_json(void *job, json_t **value, const char *name, td_error *error)
{
    bool exists;

    *value = NULL;
    TD_TRY(td_pull_fetch(&exists, job, name, error));
    return exists ? td_pull_read_json(value, job, name, error) : TD_OK;
}

// The caller owns `files`, even after a failure.
static td_status fetch_module_files(json_t **files, const td_pull *job, td_error *error)
{
    return td_read_module_files(files, (td_json_reader){fetch_json, (void *)job}, error);
}

// Each kind of model has its own class, which saves what tensord needs of it.
static td_status fail_pickled(const td_pull *job, td_error *error)
{
    json_t *config = NULL;

    TD_TRY(td_pull_read_json(&config, job, TD_HUB_CONFIG, error));

    const json_t *first_class = json_array_get(json_object_get(config, "architectures"), 0);
    const bool classifies =
        json_is_string(first_class) && strstr(json_string_value(first_class), "SequenceClassif");

    char command[512];

    json_decref(config);
    if (td_cache_has(job->folder, job->commit, TD_MODULES_FILE)) {
        snprintf(command, sizeof command,
                 "import sentence_transformers as s; s.SentenceTransformer('%s').save('converted')",
                 job->id);
    } else {
        snprintf(command, sizeof command,
                 "import transformers as t; [c.from_pretrained('%s').save_pretrained('converted') "
                 "for c in (t.AutoModelFor%s, t.AutoTokenizer)]",
                 job->id, classifies ? "SequenceClassification" : "CausalLM");
    }
    return td_fail(error, TD_NOT_FOUND,
                   "%s has no " TD_HUB_WEIGHTS
                   ", and tensord never unpickles pytorch_model.bin. If "
                   "you trust the model, convert it and serve the folder:\n"
                   "  python3 -c \"%s\"\n"
                   "  tensord --model ./converted",
                   job->id, command);
}

static td_status fetch_weights_of(const td_module *module, const td_pull *job, td_error *error)
{
    char name[NAME_MAX];
    bool exists;

    snprintf(name, sizeof name, "%s/" TD_HUB_WEIGHTS, module->folder);
    TD_TRY(td_pull_fetch(&exists, job, name, error));
    return exists ? TD_OK : fail_pickled(job, error);
}

static td_status fetch_module_weights(const td_pull *job, td_error *error)
{
    json_t *files;
    td_module module;
    td_status status = fetch_module_files(&files, job, error);

    for (size_t i = 0; status == TD_OK && td_module_at(&module, files, i); i++) {
        status = td_module_has_weights(&module) ? fetch_weights_of(&module, job, error) : TD_OK;
    }
    json_decref(files);
    return status;
}

// The keys of `tensors` are their names. It is NULL while they are not known.
static td_status check_support(const td_pull *job, json_t *tensors, td_error *error)
{
    json_t *config = NULL;
    json_t *modules;

    if (fetch_module_files(&modules, job, error) != TD_OK) {
        json_decref(modules);
        return error->status;
    }

    const bool is_served = td_pull_read_json(&config, job, TD_HUB_CONFIG, error) == TD_OK &&
                           td_check_support(config, modules, tensors, error) == TD_OK;
    json_decref(modules);
    json_decref(config);
    return is_served ? TD_OK : td_pull_refuse(job, error);
}

static td_status check(const td_pull *job, json_t *tensors, td_error *error)
{
    return is_checked(job) ? check_support(job, tensors, error) : TD_OK;
}

static td_status check_single_file(const td_pull *job, td_error *error)
{
    json_t *tensors;

    if (!is_checked(job)) {
        return TD_OK;
    }
    // A model whose weights are in shards has no such file.
    if (td_pull_read_header(&tensors, job, TD_HUB_WEIGHTS, error) != TD_OK) {
        return error->status == TD_NOT_FOUND ? TD_OK : td_error_prefix(error, TD_HUB_WEIGHTS);
    }

    const td_status status = check(job, tensors, error);
    json_decref(tensors);
    return status;
}

static td_status fetch_shards(const td_pull *job, td_error *error)
{
    json_t *index;

    TD_TRY(td_pull_read_json(&index, job, INDEX, error));

    json_t *weight_map = json_object_get(index, "weight_map");
    json_t *shards = json_object();
    td_status status = check(job, weight_map, error);
    if (status == TD_OK) {
        status = fetch_each_shard(job, weight_map, shards, error);
    }
    json_decref(shards);
    json_decref(index);
    return status;
}

// The tokenizer's config may name files that replace tokenizer.json.
static td_status fetch_tokenizer_versions(const td_pull *job, td_error *error)
{
    json_t *config;
    td_status status = TD_OK;
    bool exists;

    TD_TRY(td_pull_fetch(&exists, job, TOKENIZER_CONFIG, error));
    if (!exists) {
        return TD_OK;
    }
    TD_TRY(td_pull_read_json(&config, job, TOKENIZER_CONFIG, error));

    const json_t *names = json_object_get(config, "fast_tokenizer_files");
    for (size_t i = 0; i < json_array_size(names) && status == TD_OK; i++) {
        const char *name = json_string_value(json_array_get(names, i));

        if (name && is_plain_name(name)) {
            status = td_pull_fetch(&exists, job, name, error);
        }
    }
    json_decref(config);
    return status;
}

static td_status fetch_checkpoint(const td_pull *job, td_error *error)
{
    static const char *const settings[] = {"generation_config.json", "special_tokens_map.json",
                                           "added_tokens.json",      TD_CHAT_TEMPLATE_FILE,
                                           TD_TOOL_TEMPLATE_FILE,    NULL};
    static const char *const older_tokenizer[] = {"vocab.json", "merges.txt", "vocab.txt", NULL};
    bool exists;

    TD_TRY(td_pull_fetch_required(job, TD_HUB_CONFIG, error));
    TD_TRY(check(job, NULL, error));
    TD_TRY(td_pull_fetch_optional(job, settings, error));
    TD_TRY(fetch_tokenizer_versions(job, error));
    TD_TRY(td_pull_fetch(&exists, job, "tokenizer.json", error));
    if (!exists) {
        TD_TRY(td_pull_fetch_optional(job, older_tokenizer, error));
    }

    TD_TRY(check_single_file(job, error));
    TD_TRY(fetch_module_weights(job, error));
    TD_TRY(td_pull_fetch(&exists, job, TD_HUB_WEIGHTS, error));
    if (exists) {
        return TD_OK;
    }
    TD_TRY(td_pull_fetch(&exists, job, INDEX, error));
    if (exists) {
        return fetch_shards(job, error);
    }
    return fail_pickled(job, error);
}

static td_status fetch_model(td_pull *job, td_error *error)
{
    return td_hub_tag(job->id) ? td_pull_fetch_gguf(job, error) : fetch_checkpoint(job, error);
}

// Learns which commit the hub's main branch is at. With a cached copy to fall back on, one short
// try is enough.
static td_status find_commit(td_pull *job, bool is_cached, td_error *error)
{
    td_hub_file config;

    TD_TRY(td_hub_open(&job->hub, job->id, error));
    if (td_hub_tag(job->id)) {
        return td_pull_list_files(job, is_cached, error);
    }
    TD_TRY(is_cached ? td_hub_look_up(&config, job->hub, "main", TD_HUB_CONFIG, true, error)
                     : td_pull_look_up(&config, job, "main", TD_HUB_CONFIG, error));
    if (!config.exists) {
        return td_fail(error, TD_NOT_FOUND,
                       "the hub has no model %s with a " TD_HUB_CONFIG
                       ". Check the id. For GGUF files, add a tag, as in %s:Q4_K_M",
                       job->id, job->id);
    }
    memcpy(job->commit, config.commit, sizeof job->commit);
    return TD_OK;
}

static bool has_all_files(td_pull *job)
{
    td_error ignored;

    return td_cache_check_folder(job->folder, &ignored) == TD_OK &&
           td_cache_read_ref(job->commit, job->folder) && fetch_model(job, &ignored) == TD_OK;
}

bool td_pull_is_servable(td_pull *job)
{
    return has_all_files(job) && check_support(job, NULL, &(td_error){0}) == TD_OK;
}

static td_status run(td_pull *job, td_error *error)
{
    if (job->is_for_service && td_hub_is_id(job->id)) {
        TD_TRY(td_cache_use_system(error));
    }
    TD_TRY(td_hub_folder(&job->folder, job->id, error));
    TD_TRY(td_cache_check_folder(job->folder, error));

    char cached_commit[sizeof job->commit];
    const bool is_cached = !job->is_forced && has_all_files(job);
    if (td_hub_offline_switch()) {
        return is_cached
                   ? TD_OK
                   : td_fail(error, TD_NOT_FOUND, "%s has to be downloaded into %s, but %s is set",
                             job->id, job->folder, td_hub_offline_switch());
    }
    memcpy(cached_commit, job->commit, sizeof cached_commit);
    if (find_commit(job, is_cached, error) != TD_OK) {
        if (is_cached && !job->is_quiet) {
            td_report("using the cached copy, which may not be the newest: %s", error->message);
        }
        return is_cached ? TD_OK : error->status;
    }
    job->is_unchecked |= is_cached && strcmp(job->commit, cached_commit) == 0;
    TD_TRY(fetch_model(job, error));
    return td_cache_write_ref(job->folder, job->commit, error);
}

int td_pull_command(int argc, char **argv)
{
    td_pull job = {0};
    const td_flag flags[] = {
        {"force", NULL, "Download every file again, to repair the cache", .on = &job.is_forced},
        {"system", NULL, "Fill the systemd service's cache, " TD_SYSTEM_CACHE "; needs root",
         .on = &job.is_for_service},
        {"no-check", NULL, "Download the weights even if tensord cannot serve the model",
         .on = &job.is_unchecked},
        {"quiet", NULL, "Show no progress", 'q', .on = &job.is_quiet},
    };
    const td_syntax syntax = {
        .usage = "ID[:TAG]",
        .about =
            "Downloads a model, such as openai-community/gpt2, into the Hugging Face cache,\n"
            "where 'tensord --model ID' and transformers find it, and prints its folder.\n"
            "With a tag, such as :Q4_K_M, it takes only that GGUF model, and prints its file.\n"
            "It resumes a broken download, checks every file, and needs no daemon.\n"
            "It honours HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE.",
        .flags = flags,
        .flag_count = TD_COUNT(flags),
    };
    td_error error;
    int status;

    if (!td_flags_parse(&job.id, &status, &syntax, argc, argv)) {
        return status;
    }
    if (!job.id) {
        td_report("pull needs a model id, as in 'tensorctl pull openai-community/gpt2'");
        return TD_EXIT_USAGE;
    }
    if (run(&job, &error) == TD_OK) {
        puts(td_cache_snapshot(job.folder, job.commit, job.first_part[0] ? job.first_part : NULL)
                 .text);
        status = TD_EXIT_OK;
    } else {
        td_report("%s", error.message);
        status = td_hub_is_id(job.id) ? TD_EXIT_FAILED : TD_EXIT_USAGE;
    }
    json_decref(job.listing);
    td_hub_close(job.hub);
    td_free(job.folder);
    return status;
}
