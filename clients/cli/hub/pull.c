// tensorctl pull: fetches the files of a model that tensord reads.
//
// All come from one commit. The weights come last and the ref after them, so that neither the
// daemon nor a later pull takes an unfinished model for a whole one.
#include <jansson.h>
#include <string.h>
#include <unistd.h>

#include "clients/cli/commands.h"
#include "clients/cli/flags.h"
#include "clients/cli/hub/cache.h"
#include "clients/cli/hub/requests.h"
#include "clients/cli/input.h"
#include "clients/cli/output.h"
#include "engine/model/arch/support.h"
#include "proto/core/alloc.h"
#include "proto/core/hub.h"
#include "proto/core/json.h"

#define CONFIG "config.json"
#define TOKENIZER_CONFIG "tokenizer_config.json"
#define WEIGHTS "model.safetensors"
#define INDEX "model.safetensors.index.json"
#define TRIES 4 // in a row that bring no new byte
#define FIRST_PAUSE_US 250000U

typedef struct {
    const char *id;
    bool is_forced;
    bool is_quiet;
    bool is_for_service;
    bool is_unchecked; // it takes a model that the daemon would refuse
    char *folder;
    char commit[TD_COMMIT_DIGITS + 1];
    td_hub *hub; // NULL to make do with what is cached
} pull;

// After the failure of try number `tries`, whether to make another. It pauses first.
static bool should_retry(td_status status, int tries)
{
    if (status != TD_BUSY || tries >= TRIES) {
        return false;
    }
    usleep(FIRST_PAUSE_US << (tries - 1));
    return true;
}

static td_status look_up(td_hub_file *file, const pull *job, const char *revision, const char *name,
                         td_error *error)
{
    td_status status;
    int tries = 0;

    do {
        status = td_hub_look_up(file, job->hub, revision, name, false, error);
    } while (should_retry(status, ++tries));
    return status;
}

static uint64_t size_of(int descriptor)
{
    const off_t size = lseek(descriptor, 0, SEEK_END);
    return (uint64_t)TD_MAX(size, 0);
}

static td_status fill(const pull *job, const td_hub_file *file, int partial, td_progress *progress,
                      td_error *error)
{
    uint64_t most = size_of(partial);
    td_status status;
    int tries = 0;

    if (file->size > 0 && most >= file->size) {
        return TD_OK;
    }
    do {
        status = td_hub_download(job->hub, file, partial, progress, error);
        if (size_of(partial) > most) {
            most = size_of(partial);
            tries = 0;
        }
    } while (should_retry(status, ++tries));
    return status;
}

static td_status download(const pull *job, const td_hub_file *file, int partial, td_error *error)
{
    const bool is_silent = job->is_quiet || td_hub_switch("HF_HUB_DISABLE_PROGRESS_BARS");
    bool is_intact = false;

    // What an earlier pull left may be damaged, so a wrong checksum earns one fresh start.
    for (int round = 0; round < 2 && !is_intact; round++) {
        td_progress progress =
            td_progress_start(file->name, size_of(partial), file->size, is_silent);
        td_status status = fill(job, file, partial, &progress, error);
        if (status == TD_OK) {
            status = td_cache_keep_partial(&is_intact, job->folder, file, partial, error);
        }
        td_progress_end(&progress, status == TD_OK && is_intact);
        if (status != TD_OK && size_of(partial) > 0) {
            const td_error cause = *error;
            return td_fail(error, status, "%s. Pull again to resume", cause.message);
        }
        TD_TRY(status);
    }
    if (!is_intact) {
        return td_fail(error, TD_INTERNAL,
                       "the download does not match its checksum %s, and was discarded. The hub, "
                       "or a proxy on the way, serves a damaged file",
                       file->digest);
    }
    return TD_OK;
}

static td_status store(const pull *job, const td_hub_file *file, td_error *error)
{
    td_status status = TD_OK;
    int lock;
    int partial;

    TD_TRY(td_cache_lock(&lock, job->folder, file, error));
    if (job->is_forced || !td_cache_has_blob(job->folder, file)) {
        status = td_cache_open_partial(&partial, job->folder, file, error);
        if (status == TD_OK) {
            status = download(job, file, partial, error);
            close(partial);
        }
    }
    if (status == TD_OK) {
        status = td_cache_link(job->folder, file, error);
    }
    close(lock);
    return status;
}

// Brings a file into the snapshot, if the commit has it.
static td_status fetch(bool *exists, const pull *job, const char *name, td_error *error)
{
    td_hub_file file;

    *exists = td_cache_has(job->folder, job->commit, name);
    if (!job->hub || (!job->is_forced &&
                      (*exists || td_cache_is_marked_absent(job->folder, job->commit, name)))) {
        return TD_OK;
    }
    TD_TRY(look_up(&file, job, job->commit, name, error));
    *exists = file.exists;
    if (file.exists) {
        memcpy(file.commit, job->commit, sizeof file.commit);
        return store(job, &file, error) == TD_OK ? TD_OK : td_error_prefix(error, "%s", name);
    }
    // A mirror may lack what the hub has. Only a 404 that names the commit speaks for the commit.
    if (file.commit[0]) {
        td_cache_mark_absent(job->folder, job->commit, name);
    }
    return TD_OK;
}

static td_status fetch_required(const pull *job, const char *name, td_error *error)
{
    bool exists;

    TD_TRY(fetch(&exists, job, name, error));
    return exists ? TD_OK : td_fail(error, TD_NOT_FOUND, "%s has no %s", job->id, name);
}

static td_status fetch_optional(const pull *job, const char *const *names, td_error *error)
{
    bool exists;

    for (; *names; names++) {
        TD_TRY(fetch(&exists, job, *names, error));
    }
    return TD_OK;
}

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
static td_status fetch_each_shard(const pull *job, json_t *weight_map, json_t *shards,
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
            TD_TRY(fetch_required(job, name, error));
            json_object_set(shards, name, shard);
        }
    }
    return TD_OK;
}

static td_status parse(json_t **value, const td_buffer *text, const char *name, td_error *error)
{
    json_error_t problem;
    const td_status status =
        td_json_parse_python(value, (td_text){text->data, text->size}, 0, &problem);

    if (status == TD_INVALID_ARGUMENT) {
        return td_fail(error, status, "%s is not JSON: %s, on line %d", name, problem.text,
                       problem.line);
    }
    return status == TD_OK ? TD_OK : td_fail_memory(error);
}

// Of a file that is in the snapshot.
static td_status read_json(json_t **value, const pull *job, const char *name, td_error *error)
{
    td_buffer text = {0};
    td_status status =
        td_input_bytes(&text, td_cache_snapshot(job->folder, job->commit, name).text, error);

    if (status == TD_OK) {
        status = td_input_decode(&text, name, true, error);
    }
    if (status == TD_OK) {
        status = parse(value, &text, name, error);
    }
    td_buffer_free(&text);
    return status;
}

static bool is_checked(const pull *job)
{
    return job->hub && !job->is_unchecked;
}

static td_status refuse(const pull *job, td_error *error)
{
    const td_error cause = *error;

    return td_fail(error, cause.status,
                   "tensord cannot serve %s: %s. To download it anyway, add --no-check", job->id,
                   cause.message);
}

// The keys of `tensors` are their names. It is NULL while they are not known.
static td_status check(const pull *job, json_t *tensors, td_error *error)
{
    json_t *config = NULL;

    if (!is_checked(job)) {
        return TD_OK;
    }
    const bool is_served = read_json(&config, job, CONFIG, error) == TD_OK &&
                           td_check_support(config, tensors, error) == TD_OK;
    json_decref(config);
    return is_served ? TD_OK : refuse(job, error);
}

// A model whose weights are in shards has no such file.
static td_status check_single_file(const pull *job, td_error *error)
{
    td_buffer header = {0};
    json_t *tensors = NULL;
    td_status status;
    int tries = 0;

    if (!is_checked(job)) {
        return TD_OK;
    }
    do {
        td_buffer_truncate(&header, 0);
        status = td_hub_read_header(&header, job->hub, job->commit, WEIGHTS, error);
    } while (should_retry(status, ++tries));

    if (status == TD_OK) {
        status = parse(&tensors, &header, "its header", error);
    }
    if (status == TD_OK) {
        status = check(job, tensors, error);
    } else {
        status = status == TD_NOT_FOUND ? TD_OK : td_error_prefix(error, WEIGHTS);
    }
    json_decref(tensors);
    td_buffer_free(&header);
    return status;
}

static td_status fetch_shards(const pull *job, td_error *error)
{
    json_t *index;

    TD_TRY(read_json(&index, job, INDEX, error));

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
static td_status fetch_tokenizer_versions(const pull *job, td_error *error)
{
    json_t *config;
    td_status status = TD_OK;
    bool exists;

    TD_TRY(fetch(&exists, job, TOKENIZER_CONFIG, error));
    if (!exists) {
        return TD_OK;
    }
    TD_TRY(read_json(&config, job, TOKENIZER_CONFIG, error));

    const json_t *names = json_object_get(config, "fast_tokenizer_files");
    for (size_t i = 0; i < json_array_size(names) && status == TD_OK; i++) {
        const char *name = json_string_value(json_array_get(names, i));

        if (name && is_plain_name(name)) {
            status = fetch(&exists, job, name, error);
        }
    }
    json_decref(config);
    return status;
}

static td_status fetch_model(const pull *job, td_error *error)
{
    static const char *const settings[] = {"generation_config.json", "special_tokens_map.json",
                                           "added_tokens.json", NULL};
    static const char *const older_tokenizer[] = {"vocab.json", "merges.txt", NULL};
    bool exists;

    TD_TRY(fetch_required(job, CONFIG, error));
    TD_TRY(check(job, NULL, error));
    TD_TRY(fetch_optional(job, settings, error));
    TD_TRY(fetch_tokenizer_versions(job, error));
    TD_TRY(fetch(&exists, job, "tokenizer.json", error));
    if (!exists) {
        TD_TRY(fetch_optional(job, older_tokenizer, error));
    }

    TD_TRY(check_single_file(job, error));
    TD_TRY(fetch(&exists, job, WEIGHTS, error));
    if (exists) {
        return TD_OK;
    }
    TD_TRY(fetch(&exists, job, INDEX, error));
    if (exists) {
        return fetch_shards(job, error);
    }
    return td_fail(
        error, TD_NOT_FOUND,
        "%s has no " WEIGHTS ", and tensord never unpickles pytorch_model.bin. If you "
        "trust the model, convert it and serve the folder:\n"
        "  python3 -c \"import transformers as t; [c.from_pretrained('%s')"
        ".save_pretrained('converted') for c in (t.AutoModelForCausalLM, t.AutoTokenizer)]\"\n"
        "  tensord --model ./converted",
        job->id, job->id);
}

// Learns which commit the hub's main branch is at. With a cached copy to fall back on, one short
// try is enough.
static td_status find_commit(pull *job, bool is_cached, td_error *error)
{
    td_hub_file config;

    TD_TRY(td_hub_open(&job->hub, job->id, error));
    TD_TRY(is_cached ? td_hub_look_up(&config, job->hub, "main", CONFIG, true, error)
                     : look_up(&config, job, "main", CONFIG, error));
    if (!config.exists) {
        return td_fail(error, TD_NOT_FOUND,
                       "the hub has no model %s with a " CONFIG ". Check the id", job->id);
    }
    memcpy(job->commit, config.commit, sizeof job->commit);
    return TD_OK;
}

static td_status run(pull *job, td_error *error)
{
    if (job->is_for_service && td_hub_is_id(job->id)) {
        TD_TRY(td_cache_use_system(error));
    }
    TD_TRY(td_hub_folder(&job->folder, job->id, error));
    TD_TRY(td_cache_check_folder(job->folder, error));

    char cached_commit[sizeof job->commit];
    const bool is_cached = !job->is_forced && td_cache_read_ref(job->commit, job->folder) &&
                           fetch_model(job, error) == TD_OK;
    if (td_hub_switch("HF_HUB_OFFLINE")) {
        return is_cached ? TD_OK
                         : td_fail(error, TD_NOT_FOUND,
                                   "%s has to be downloaded into %s, but HF_HUB_OFFLINE is set",
                                   job->id, job->folder);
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
    pull job = {0};
    const td_flag flags[] = {
        {"force", NULL, "Download every file again, to repair the cache", .on = &job.is_forced},
        {"system", NULL, "Fill the systemd service's cache, " TD_SYSTEM_CACHE "; needs root",
         .on = &job.is_for_service},
        {"no-check", NULL, "Download the weights even if tensord cannot serve the model",
         .on = &job.is_unchecked},
        {"quiet", NULL, "Show no progress", 'q', .on = &job.is_quiet},
    };
    const td_syntax syntax = {
        .usage = "ID",
        .about = "Downloads a model, such as openai-community/gpt2, into the Hugging Face cache,\n"
                 "where 'tensord --model ID' and transformers find it, and prints its folder.\n"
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
        puts(td_cache_snapshot(job.folder, job.commit, NULL).text);
        status = TD_EXIT_OK;
    } else {
        td_report("%s", error.message);
        status = td_hub_is_id(job.id) ? TD_EXIT_FAILED : TD_EXIT_USAGE;
    }
    td_hub_close(job.hub);
    td_free(job.folder);
    return status;
}
