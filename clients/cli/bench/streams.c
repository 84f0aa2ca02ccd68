// Makes bench's calls, and times them.
#include "clients/cli/bench/streams.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "clients/c/tensord.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"

#define STACK_SIZE ((size_t)512 << 10)
#define POLL_US 10000
#define PAUSE_US 50000 // after a failure, which may come at once
#define FILES_FOR_A_STREAM 2
#define OTHER_FILES 32

typedef struct {
    td_bench_streams *load;
    pthread_t thread;
    tensord_client *client; // NULL until the first call, and after a failure
    int32_t *prompt;
    unsigned short random[3];
    double ended;
} stream;

struct td_bench_streams {
    const td_workload *workload;
    stream *streams;
    size_t count;

    // The run. Its thread holds the gate shut until all streams exist, so that they start together.
    pthread_rwlock_t gate;
    td_bench_stats *stats; // NULL sends the streams home
    double started;
    double deadline;
    _Atomic int64_t calls_left;
    _Atomic size_t running;
};

// ---- A stream's thread ----

// No two prompts begin alike, in this process or the next, so the prefix cache has none of them.
static tensord_prompt draw_prompt(stream *self)
{
    const td_workload *workload = self->load->workload;

    for (int64_t i = 0; i < workload->prompt_tokens; i++) {
        self->prompt[i] = (int32_t)(nrand48(self->random) * workload->vocabulary >> 31);
    }
    return tensord_tokens(self->prompt, (size_t)workload->prompt_tokens);
}

static tensord_status generate(tensord_call **call, stream *self, tensord_prompt prompt,
                               tensord_error *error)
{
    td_bench_stats *stats = self->load->stats;
    const tensord_result *chunk;
    double previous = td_seconds();
    bool is_first = true;

    tensord_status status =
        tensord_generate(call, self->client, prompt, &self->load->workload->options, error);
    while (status == TENSORD_OK && (status = tensord_next(&chunk, *call, error)) == TENSORD_OK &&
           chunk) {
        const size_t count = chunk->token_count;
        const double now = td_seconds();
        if (count == 0) {
            continue;
        }
        if (is_first) {
            td_histogram_add(&stats->first_token, now - previous, 1);
        } else {
            td_histogram_add(&stats->token_gap, (now - previous) / (double)count, count);
        }
        stats->tokens += (int64_t)count;
        previous = now;
        is_first = false;
    }
    return status;
}

static tensord_status score(tensord_call **call, stream *self, tensord_prompt prompt,
                            tensord_error *error)
{
    tensord_score_options options = TENSORD_SCORE_DEFAULTS;

    options.model = self->load->workload->options.model;
    options.cache_salt = self->load->workload->options.cache_salt;
    options.timeout_ms = self->load->workload->options.timeout_ms;
    options.packed = true;

    tensord_status status = tensord_score(call, self->client, prompt, &options, error);
    if (status == TENSORD_OK && (status = tensord_wait(NULL, *call, error)) == TENSORD_OK) {
        self->load->stats->tokens += (int64_t)prompt.count;
    }
    return status;
}

static bool make_call(stream *self, tensord_error *error)
{
    const td_workload *workload = self->load->workload;
    td_bench_stats *stats = self->load->stats;
    tensord_call *call = NULL;

    if (!self->client && tensord_connect(&self->client, &workload->connection, error)) {
        return false;
    }
    const tensord_prompt prompt = draw_prompt(self);
    const double start = td_seconds();
    if ((workload->is_score ? score : generate)(&call, self, prompt, error) != TENSORD_OK) {
        // The connection may have ended too, or lead to a daemon that is stopping.
        tensord_close(self->client);
        self->client = NULL;
        return false;
    }
    td_histogram_add(&stats->call, td_seconds() - start, 1);
    stats->calls++;
    tensord_release(call);
    return true;
}

static void *run_stream(void *argument)
{
    stream *self = argument;
    td_bench_streams *load = self->load;
    tensord_error error;

    pthread_rwlock_rdlock(&load->gate);
    pthread_rwlock_unlock(&load->gate);
    for (bool goes_on = load->stats != NULL; goes_on;) {
        const bool succeeded = make_call(self, &error);
        self->ended = td_seconds();
        goes_on = self->ended < load->deadline && load->calls_left-- > 0;
        if (!succeeded) {
            td_bench_stats_fail(load->stats, &error);
            usleep(goes_on ? PAUSE_US : 0);
        }
    }
    load->running--;
    return NULL;
}

// ---- The caller's thread ----

static td_status allow_files(size_t streams, td_error *error)
{
    const rlim_t needed = streams * FILES_FOR_A_STREAM + OTHER_FILES;
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= needed) {
        return TD_OK;
    }
    limit.rlim_cur = needed;
    if (setrlimit(RLIMIT_NOFILE, &limit) != 0) {
        return td_fail(error, TD_TOO_LARGE, "%s streams need %s open files; 'ulimit -Hn' allows %s",
                       td_count_text((int64_t)streams).text, td_count_text((int64_t)needed).text,
                       td_count_text((int64_t)limit.rlim_max).text);
    }
    return TD_OK;
}

static td_status add_streams(td_bench_streams *load, size_t count, td_error *error)
{
    if (!(load->streams = TD_NEW(stream, count))) {
        return td_fail_memory(error);
    }
    while (load->count < count) {
        stream *added = &load->streams[load->count++];
        added->load = load;
        if (!(added->prompt = TD_NEW(int32_t, (size_t)load->workload->prompt_tokens))) {
            return td_fail_memory(error);
        }
        if (getentropy(added->random, sizeof added->random) != 0) {
            return td_fail(error, TD_INTERNAL, "cannot get a random seed: %s", strerror(errno));
        }
    }
    return TD_OK;
}

td_status td_bench_streams_new(td_bench_streams **load, const td_workload *workload, size_t streams,
                               td_error *error)
{
    TD_TRY(allow_files(streams, error));

    td_bench_streams *made = TD_NEW(td_bench_streams, 1);
    if (!made) {
        return td_fail_memory(error);
    }
    made->workload = workload;
    pthread_rwlock_init(&made->gate, NULL);

    const td_status status = add_streams(made, streams, error);
    if (status != TD_OK) {
        td_bench_streams_free(made);
        return status;
    }
    *load = made;
    return TD_OK;
}

void td_bench_streams_free(td_bench_streams *load)
{
    for (size_t i = 0; i < load->count; i++) {
        tensord_close(load->streams[i].client);
        td_free(load->streams[i].prompt);
    }
    pthread_rwlock_destroy(&load->gate);
    td_free(load->streams);
    td_free(load);
}

td_status td_bench_streams_start(td_bench_streams *load, td_bench_stats *stats, int64_t calls,
                                 double seconds, td_error *error)
{
    pthread_attr_t attributes;
    size_t made = 0;
    int cause = 0;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_rwlock_wrlock(&load->gate);
    while (made < load->count && cause == 0) {
        stream *next = &load->streams[made];
        cause = pthread_create(&next->thread, &attributes, run_stream, next);
        made += cause == 0;
    }
    load->stats = cause == 0 ? stats : NULL;
    load->running = made;
    load->calls_left = calls - (int64_t)made;
    load->started = td_seconds();
    load->deadline = load->started + seconds;
    pthread_rwlock_unlock(&load->gate);
    pthread_attr_destroy(&attributes);

    if (cause == 0) {
        return TD_OK;
    }
    for (size_t i = 0; i < made; i++) {
        pthread_join(load->streams[i].thread, NULL);
    }
    return td_fail(error, TD_OUT_OF_MEMORY, "cannot start more than %s streams: %s",
                   td_count_text((int64_t)made).text, strerror(cause));
}

bool td_bench_streams_poll(double *seconds, td_bench_streams *load)
{
    usleep(POLL_US);
    if (load->running > 0) {
        *seconds = td_seconds() - load->started;
        return false;
    }
    *seconds = 0;
    for (size_t i = 0; i < load->count; i++) {
        pthread_join(load->streams[i].thread, NULL);
        *seconds = TD_MAX(*seconds, load->streams[i].ended - load->started);
    }
    return true;
}
