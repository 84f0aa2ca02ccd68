// Downloads, resumes and verifies files, and reads the JSON in them.
#include "clients/cli/hub/fetch.h"

#include <string.h>
#include <unistd.h>

#include "clients/cli/hub/cache.h"
#include "clients/cli/input.h"
#include "clients/cli/output.h"
#include "proto/core/json.h"

#define TRIES 4 // in a row that bring no new byte
#define FIRST_PAUSE_US 250000U
#define LONGEST_WAIT 600 // seconds

// After the failure of try number `tries`, whether to make another. It pauses first.
static bool should_retry(td_status status, int tries, const td_pull *job, td_error *error)
{
    if (status != TD_BUSY) {
        return false;
    }
    const int64_t asked = td_hub_wait_asked(job->hub);

    if (asked > 0 && (asked > LONGEST_WAIT || tries >= TRIES)) {
        const td_error cause = *error;
        td_error_set(error, status, "%s. It asks for a wait of %s s", cause.message,
                     td_count_text(asked).text);
    }
    if (asked > LONGEST_WAIT || tries >= TRIES) {
        return false;
    }
    if (asked > 0 && !job->is_quiet) {
        td_report("waiting %d s, as asked: %s", (int)asked, error->message);
    }
    usleep(asked > 0 ? (useconds_t)asked * 1000000 : FIRST_PAUSE_US << (tries - 1));
    return true;
}

td_status td_pull_look_up(td_hub_file *file, const td_pull *job, const char *revision,
                          const char *name, td_error *error)
{
    td_status status;
    int tries = 0;

    do {
        status = td_hub_look_up(file, job->hub, revision, name, false, error);
    } while (should_retry(status, ++tries, job, error));
    return status;
}

static uint64_t size_of(int descriptor)
{
    const off_t size = lseek(descriptor, 0, SEEK_END);
    return (uint64_t)TD_MAX(size, 0);
}

static td_status fill(const td_pull *job, const td_hub_file *file, int partial,
                      td_progress *progress, td_error *error)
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
    } while (should_retry(status, ++tries, job, error));
    return status;
}

static td_status download(const td_pull *job, const td_hub_file *file, int partial, td_error *error)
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

static td_status store(const td_pull *job, const td_hub_file *file, td_error *error)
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

td_status td_pull_fetch(bool *exists, const td_pull *job, const char *name, td_error *error)
{
    td_hub_file file;

    *exists = td_cache_has(job->folder, job->commit, name);
    if (!job->hub || (!job->is_forced &&
                      (*exists || td_cache_is_marked_absent(job->folder, job->commit, name)))) {
        return TD_OK;
    }
    TD_TRY(td_pull_look_up(&file, job, job->commit, name, error));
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

td_status td_pull_fetch_required(const td_pull *job, const char *name, td_error *error)
{
    bool exists;

    TD_TRY(td_pull_fetch(&exists, job, name, error));
    return exists ? TD_OK : td_fail(error, TD_NOT_FOUND, "%s has no %s", job->id, name);
}

td_status td_pull_fetch_optional(const td_pull *job, const char *const *names, td_error *error)
{
    bool exists;

    for (; *names; names++) {
        TD_TRY(td_pull_fetch(&exists, job, *names, error));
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

td_status td_pull_read_json(json_t **value, const td_pull *job, const char *name, td_error *error)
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

td_status td_pull_read_header(json_t **header, const td_pull *job, const char *name,
                              td_error *error)
{
    td_buffer text = {0};
    td_status status;
    int tries = 0;

    do {
        td_buffer_truncate(&text, 0);
        status = td_hub_read_header(&text, job->hub, job->commit, name, error);
    } while (should_retry(status, ++tries, job, error));

    if (status == TD_OK) {
        status = parse(header, &text, "its header", error);
    }
    td_buffer_free(&text);
    return status;
}

td_status td_pull_read_start(char *out, size_t size, const td_pull *job, const char *name,
                             td_error *error)
{
    td_status status;
    int tries = 0;

    do {
        status = td_hub_read_start(out, size, job->hub, job->commit, name, error);
    } while (should_retry(status, ++tries, job, error));
    return status;
}

td_status td_pull_describe_model(json_t **model, const td_pull *job, bool has_cached_copy,
                                 td_error *error)
{
    td_buffer text = {0};
    td_status status;
    int tries = 0;

    do {
        td_buffer_truncate(&text, 0);
        status = td_hub_describe_model(&text, job->hub, has_cached_copy, error);
    } while (!has_cached_copy && should_retry(status, ++tries, job, error));

    if (status == TD_OK) {
        status = parse(model, &text, "the hub's list of files", error);
    }
    td_buffer_free(&text);
    return status;
}

td_status td_pull_refuse(const td_pull *job, td_error *error)
{
    const td_error cause = *error;

    return td_fail(error, cause.status,
                   "tensord cannot serve %s: %s. To download it anyway, add --no-check", job->id,
                   cause.message);
}
