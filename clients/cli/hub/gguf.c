// Chooses a GGUF model's files, and reads their headers before it downloads them.
#include "clients/cli/hub/gguf.h"

#include <stdio.h>
#include <sys/stat.h>

#include "clients/cli/hub/cache.h"
#include "engine/model/arch/support.h"
#include "proto/core/gguf_names.h"
#include "proto/core/hub.h"

// ---- The files of a repository ----

// It becomes a path in the cache.
static bool stays_in_snapshot(const char *path)
{
    for (const char *at = path; *at; at++) {
        const bool starts_name = at == path || at[-1] == '/';

        if ((unsigned char)*at < ' ' || (starts_name && (*at == '.' || *at == '/'))) {
            return false;
        }
    }
    return strlen(path) <= NAME_MAX;
}

static td_status read_listing(td_pull *job, const json_t *model, td_error *error)
{
    const char *commit = json_string_value(json_object_get(model, "sha"));
    const json_t *files = json_object_get(model, "siblings");

    if (!commit || strlen(commit) != TD_COMMIT_DIGITS ||
        strspn(commit, "0123456789abcdef") != TD_COMMIT_DIGITS || !json_is_array(files)) {
        return td_fail(error, TD_UNSUPPORTED,
                       "the hub does not list the model's files as a Hugging Face hub does. Check "
                       "HF_ENDPOINT and any proxy");
    }
    memcpy(job->commit, commit, sizeof job->commit);
    job->listing = json_array();
    for (size_t i = 0; i < json_array_size(files); i++) {
        json_t *path = json_object_get(json_array_get(files, i), "rfilename");

        if (json_is_string(path) && stays_in_snapshot(json_string_value(path)) &&
            json_array_append(job->listing, path) != 0) {
            return td_fail_memory(error);
        }
    }
    return TD_OK;
}

td_status td_pull_list_files(td_pull *job, bool is_cached, td_error *error)
{
    json_t *model;

    TD_TRY(td_pull_describe_model(&model, job, is_cached, error));

    const td_status status = read_listing(job, model, error);
    json_decref(model);
    return status;
}

static td_status list_snapshot(json_t **paths, const td_pull *job, td_error *error)
{
    return td_gguf_list_folder(paths, td_cache_snapshot(job->folder, job->commit, NULL).text, true,
                               error);
}

// ---- Headers ----

typedef struct {
    const td_pull *job;
    const char *name;
} model_file;

static td_status read_from_hub(void *context, char *out, size_t size, td_error *error)
{
    const model_file *file = context;

    return td_pull_read_start(out, size, file->job, file->name, error);
}

static td_status read_from_cache(void *context, char *out, size_t size, td_error *error)
{
    FILE *file = fopen(context, "re");
    const bool is_read = file && fread(out, 1, size, file) == size;

    if (file) {
        fclose(file);
    }
    return is_read ? TD_OK : td_fail(error, TD_NOT_FOUND, "cannot read %s", (char *)context);
}

static td_status read_header(td_gguf *header, const td_pull *job, const char *name, td_error *error)
{
    td_path cached = td_cache_snapshot(job->folder, job->commit, name);
    td_hub_file file = {0};
    struct stat facts;

    if (!job->is_forced && stat(cached.text, &facts) == 0) {
        return td_gguf_read(header, (uint64_t)facts.st_size, read_from_cache, cached.text, error);
    }
    if (job->hub) {
        TD_TRY(td_pull_look_up(&file, job, job->commit, name, error));
    }
    return file.exists
               ? td_gguf_read(header, file.size, read_from_hub, &(model_file){job, name}, error)
               : td_fail(error, TD_NOT_FOUND, "there is no such file");
}

// The first part has the metadata. `config` is NULL for any other, which shows only its types.
static td_status check_part(json_t *config, const td_pull *job, const char *name, td_error *error)
{
    td_gguf header = {0};
    td_status status = read_header(&header, job, name, error);

    if (status == TD_OK && config) {
        status = td_check_gguf_support(config, &header, error);
    }
    td_gguf_free(&header);
    return status == TD_OK ? TD_OK : td_error_prefix(error, "%s", name);
}

// With a `config` to fill, it checks them. With none, it fetches them.
static td_status visit_parts(json_t *config, const td_pull *job, const char *first, td_error *error)
{
    const td_gguf_name name = td_gguf_name_of((td_text){first, strlen(first)});
    td_status status = TD_OK;

    for (int part = 1; part <= TD_MAX(name.parts, 1) && status == TD_OK; part++) {
        char *own = part > 1 ? td_gguf_part_name(name, part) : td_format("%s", first);

        status = !own     ? td_fail_memory(error)
                 : config ? check_part(part == 1 ? config : NULL, job, own, error)
                          : td_pull_fetch_required(job, own, error);
        td_free(own);
    }
    return status;
}

// ---- Pulling ----

static td_status choose(td_pull *job, const json_t *paths, td_error *error)
{
    const char *first;

    if (td_gguf_choose(&first, paths, td_hub_tag(job->id), error) != TD_OK) {
        return td_error_prefix(error, "%s", job->id);
    }
    snprintf(job->first_part, sizeof job->first_part, "%s", first);
    return TD_OK;
}

td_status td_pull_fetch_gguf(td_pull *job, td_error *error)
{
    json_t *paths = json_incref(job->listing);

    if (!paths) {
        TD_TRY(list_snapshot(&paths, job, error));
    }

    td_status status = choose(job, paths, error);
    json_decref(paths);
    if (status == TD_OK && job->hub && !job->is_unchecked) {
        json_t *config = json_object();

        status = config ? visit_parts(config, job, job->first_part, error) : td_fail_memory(error);
        json_decref(config);
        if (status == TD_UNSUPPORTED || status == TD_INVALID_ARGUMENT || status == TD_TOO_LARGE) {
            return td_pull_refuse(job, error);
        }
    }
    return status == TD_OK ? visit_parts(NULL, job, job->first_part, error) : status;
}

// ---- What is pulled ----

bool td_add_pulled_gguf(json_t *models, td_pull *job)
{
    td_error ignored;
    json_t *paths;

    if (td_cache_check_folder(job->folder, &ignored) != TD_OK ||
        !td_cache_read_ref(job->commit, job->folder)) {
        return true;
    }

    bool complete = list_snapshot(&paths, job, &ignored) == TD_OK;
    for (size_t i = 0; complete && i < json_array_size(paths); i++) {
        const char *path = json_string_value(json_array_get(paths, i));
        const td_text tag = td_gguf_shortest_tag(paths, path);
        char *id = tag.data ? td_format("%s:%.*s", job->id, (int)tag.size, tag.data) : NULL;
        json_t *config = json_object();

        complete = config && (!id || visit_parts(config, job, path, &ignored) != TD_OK ||
                              json_object_set(models, id, config) == 0);
        json_decref(config);
        td_free(id);
    }
    json_decref(paths);
    return complete;
}
