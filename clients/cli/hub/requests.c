// The HTTP side of a pull, on libcurl.
#include "clients/cli/hub/requests.h"

#include <curl/curl.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "proto/core/alloc.h"
#include "proto/core/safetensors.h"

#define DEFAULT_ENDPOINT "https://huggingface.co"
#define DEFAULT_TIMEOUT 30 // seconds, as are the next two
#define CACHED_TIMEOUT 3
#define LONGEST_TIMEOUT 86400
#define LONGEST_LISTING (64 << 20) // bytes
#define MAX_REDIRECTS 10L
#define NO_TOKEN "HF_HUB_DISABLE_IMPLICIT_TOKEN"
#define BLANKS " \t\r\n"

struct td_hub {
    CURL *curl;
    char *id;
    char *endpoint;
    char token[4096];
    char failure[CURL_ERROR_SIZE];
};

// ---- Settings ----

// NULL if it is unset or empty.
static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

static const char *either(const char *first, const char *second)
{
    return first ? first : second;
}

bool td_hub_switch(const char *name)
{
    const char *value = either(variable(name), "");
    return strcmp(value, "1") == 0 || strcasecmp(value, "true") == 0 ||
           strcasecmp(value, "yes") == 0 || strcasecmp(value, "on") == 0;
}

const char *td_hub_offline_switch(void)
{
    const char *name = variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    return td_hub_switch(name) ? name : NULL;
}

static long timeout_from(const char *name, long fallback)
{
    const long seconds = strtol(either(variable(name), "0"), NULL, 10);
    return seconds > 0 ? TD_MIN(seconds, LONGEST_TIMEOUT) : fallback;
}

// The file in which `hf auth login` saves the token, or NULL.
static FILE *open_token_file(void)
{
    static const char *const places[][2] = {
        {"HF_TOKEN_PATH", ""},
        {"HF_HOME", "/token"},
        {"XDG_CACHE_HOME", "/huggingface/token"},
        {"HOME", "/.cache/huggingface/token"},
    };

    for (size_t i = 0; i < TD_COUNT(places); i++) {
        const char *root = variable(places[i][0]);
        if (root) {
            const char *home = root[0] == '~' ? variable("HOME") : NULL;
            char *path =
                td_format("%s%s%s", either(home, ""), home ? root + 1 : root, places[i][1]);
            FILE *file = path ? fopen(path, "re") : NULL;
            td_free(path);
            return file;
        }
    }
    return NULL;
}

static void find_token(td_hub *hub)
{
    const char *token = either(variable("HF_TOKEN"), variable("HUGGING_FACE_HUB_TOKEN"));
    char saved[sizeof hub->token] = "";
    FILE *file = token ? NULL : open_token_file();

    if (file) {
        saved[fread(saved, 1, sizeof saved - 1, file)] = '\0';
        fclose(file);
    }
    token = either(token, saved);
    token += strncmp(token, "\uFEFF", strlen("\uFEFF")) == 0 ? strlen("\uFEFF") : 0;
    token += strspn(token, BLANKS);
    snprintf(hub->token, sizeof hub->token, "%.*s", (int)strcspn(token, BLANKS), token);
}

td_status td_hub_open(td_hub **hub, const char *id, td_error *error)
{
    const char *endpoint = either(variable("HF_ENDPOINT"), DEFAULT_ENDPOINT);
    size_t length = strlen(endpoint);

    if (strncmp(endpoint, "https://", 8) != 0 && strncmp(endpoint, "http://", 7) != 0) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "HF_ENDPOINT is '%s'; it must start with https:// or http://", endpoint);
    }
    while (endpoint[length - 1] == '/') {
        length--;
    }

    td_hub *made = TD_NEW(td_hub, 1);
    if (!made) {
        return td_fail_memory(error);
    }
    made->id = td_format("%.*s", (int)strcspn(id, ":"), id);
    made->endpoint = td_format("%.*s", (int)length, endpoint);
    made->curl = curl_easy_init();
    if (!made->id || !made->endpoint || !made->curl) {
        td_hub_close(made);
        return td_fail_memory(error);
    }
    if (!td_hub_switch(NO_TOKEN)) {
        find_token(made);
    }
    *hub = made;
    return TD_OK;
}

void td_hub_close(td_hub *hub)
{
    if (hub) {
        curl_easy_cleanup(hub->curl);
        td_free(hub->id);
        td_free(hub->endpoint);
        td_free(hub);
    }
}

// ---- Requests ----

// It frees the URL, which is NULL if memory was short.
static td_status prepare_url(td_hub *hub, char *url, long timeout, td_error *error)
{
    CURL *curl = hub->curl;
    const char *certificates =
        either(variable("SSL_CERT_FILE"),
               either(variable("REQUESTS_CA_BUNDLE"), variable("CURL_CA_BUNDLE")));
    const bool is_secure = strncmp(hub->endpoint, "https:", 6) == 0;

    curl_easy_reset(curl); // it keeps open connections
    const bool has_url = url && curl_easy_setopt(curl, CURLOPT_URL, url) == CURLE_OK;
    td_free(url);
    if (!has_url) {
        return td_fail_memory(error);
    }

    hub->failure[0] = '\0';
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, hub->failure);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "tensorctl/" TD_VERSION);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR, is_secure ? "https" : "http,https");
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, timeout);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout);
    if (certificates) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, certificates);
    }
    if (hub->token[0]) {
        // libcurl drops these when a redirect changes the scheme, the host or the port.
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, hub->token);
    }
    return TD_OK;
}

static td_status prepare(td_hub *hub, const char *revision, const char *name, long timeout,
                         td_error *error)
{
    char *escaped = curl_easy_escape(hub->curl, name, 0);
    char *url = escaped
                    ? td_format("%s/%s/resolve/%s/%s", hub->endpoint, hub->id, revision, escaped)
                    : NULL;

    curl_free(escaped);
    return prepare_url(hub, url, timeout, error);
}

static long http_status(const td_hub *hub)
{
    long status = 0;

    curl_easy_getinfo(hub->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

// Of the last response. It is empty if that has none.
static const char *last_header(const td_hub *hub, const char *name)
{
    struct curl_header *header;

    return curl_easy_header(hub->curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK
               ? header->value
               : "";
}

// The hub's own header reads: "resolvers";r=0;t=55
int64_t td_hub_wait_asked(const td_hub *hub)
{
    const char *limit = strstr(last_header(hub, "RateLimit"), "r=0");
    const char *reset = limit ? strstr(limit, "t=") : NULL;
    curl_off_t seconds = 0;

    if (http_status(hub) == 429 && reset) {
        return TD_MAX(TD_MIN(strtoll(reset + strlen("t="), NULL, 10), INT32_MAX), 0) + 1;
    }
    curl_easy_getinfo(hub->curl, CURLINFO_RETRY_AFTER, &seconds);
    return http_status(hub) >= 400 ? TD_MAX(seconds, 0) : 0;
}

static const char *token_advice(const td_hub *hub)
{
    return hub->token[0]             ? "that the token in HF_TOKEN or the saved one may read it"
           : td_hub_switch(NO_TOKEN) ? "if it is right, unset " NO_TOKEN
                                     : "if it is right, set HF_TOKEN";
}

static td_status explain_status(const td_hub *hub, long status, td_error *error)
{
    const char *message = last_header(hub, "X-Error-Message");
    const bool may_pass = status == 408 || status == 429 || status >= 500;
    char answer[400];

    snprintf(answer, sizeof answer, "HTTP %ld%s%s", status, message[0] ? ": " : "", message);
    if (status == 401 || status == 403) {
        return td_fail(error, TD_UNAUTHENTICATED,
                       "%s has no model %s, or it is private or gated (%s). Check the id, and %s",
                       hub->endpoint, hub->id, answer, token_advice(hub));
    }
    if (status == 429) {
        return td_fail(error, TD_BUSY, "%s has had too many requests (%s)%s", hub->endpoint, answer,
                       hub->token[0] ? "" : ", and allows more with a token in HF_TOKEN");
    }
    return td_fail(error, may_pass ? TD_BUSY : TD_NOT_FOUND, "%s answered with %s", hub->endpoint,
                   answer);
}

static td_status explain(const td_hub *hub, CURLcode outcome, td_error *error)
{
    const char *reason = hub->failure[0] ? hub->failure : curl_easy_strerror(outcome);

    if (http_status(hub) >= 400) {
        return explain_status(hub, http_status(hub), error);
    }
    switch (outcome) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
        return td_fail(error, TD_BUSY, "cannot reach %s: %s", hub->endpoint, reason);
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_TOO_MANY_REDIRECTS:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
        return td_fail(error, TD_UNSUPPORTED, "cannot use %s: %s", hub->endpoint, reason);
    default:
        return td_fail(error, TD_BUSY, "the transfer from %s broke off: %s", hub->endpoint, reason);
    }
}

// ---- Looking a file up ----

// What follows "name:" in a header line, or NULL if it is another header.
static const char *header_value(const char *line, const char *name)
{
    const size_t length = strlen(name);
    const bool matches = strncasecmp(line, name, length) == 0 && line[length] == ':';

    return matches ? line + length + 1 + strspn(line + length + 1, BLANKS) : NULL;
}

// These become file names, so anything but the right number of hex digits is left out.
static bool copy_hex(char *out, const char *value, size_t digits)
{
    value += strspn(value, "W/\"");
    if (strspn(value, "0123456789abcdef") != digits || !strchr("\"" BLANKS, value[digits])) {
        return false;
    }
    snprintf(out, digits + 1, "%s", value);
    return true;
}

static bool is_described(const td_hub_file *file)
{
    return file->commit[0] && file->digest[0] && file->size > 0;
}

// A large file is described by the hub's redirect, in X-Linked-* headers. The server that it leads
// to has ETags of its own, and may refuse HEAD, so the request stops once all is known.
static size_t take_header(char *bytes, size_t unit, size_t count, void *context)
{
    td_hub_file *file = context;
    char line[256];
    const char *value;

    snprintf(line, sizeof line, "%.*s", (int)TD_MIN(unit * count, sizeof line - 1), bytes);
    if ((value = header_value(line, "X-Repo-Commit")) && !file->commit[0]) {
        copy_hex(file->commit, value, TD_COMMIT_DIGITS);
    } else if ((value = header_value(line, "X-Linked-Size"))) {
        file->size = strtoull(value, NULL, 10);
    } else if ((value = header_value(line, "X-Linked-ETag")) ||
               ((value = header_value(line, "ETag")) && !file->digest[0])) {
        if (!copy_hex(file->digest, value, TD_SHA256_DIGITS)) {
            copy_hex(file->digest, value, TD_SHA1_DIGITS);
        }
    }
    const bool ends_headers = line[strspn(line, BLANKS)] == '\0';
    return ends_headers && is_described(file) ? 0 : unit * count;
}

td_status td_hub_look_up(td_hub_file *file, td_hub *hub, const char *revision, const char *name,
                         bool has_cached_copy, td_error *error)
{
    const long timeout =
        timeout_from("HF_HUB_ETAG_TIMEOUT", has_cached_copy ? CACHED_TIMEOUT : DEFAULT_TIMEOUT);
    curl_off_t length = 0;

    *file = (td_hub_file){.name = name};
    TD_TRY(prepare(hub, revision, name, timeout, error));
    curl_easy_setopt(hub->curl, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(hub->curl, CURLOPT_FAILONERROR, 0L); // a 404 has headers that matter
    curl_easy_setopt(hub->curl, CURLOPT_TIMEOUT, timeout);
    curl_easy_setopt(hub->curl, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(hub->curl, CURLOPT_HEADERDATA, file);

    const CURLcode outcome = curl_easy_perform(hub->curl);
    if (http_status(hub) == 404) {
        return TD_OK;
    }
    if (http_status(hub) >= 400 || (outcome != CURLE_OK && !is_described(file))) {
        return explain(hub, outcome, error);
    }
    if (!file->commit[0] || !file->digest[0]) {
        return td_fail(error, TD_UNSUPPORTED,
                       "%s gives no %s for %s, as a Hugging Face hub does. Check HF_ENDPOINT and "
                       "any proxy",
                       hub->endpoint,
                       file->commit[0] ? "checksum (ETag)" : "commit (X-Repo-Commit)", name);
    }
    if (file->size == 0) {
        curl_easy_getinfo(hub->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
        file->size = (uint64_t)TD_MAX(length, 0);
    }
    file->exists = true;
    return TD_OK;
}

// ---- The header of a file of weights ----

// Whether the buffer holds it whole, and then its size.
static bool has_header(size_t *size, const td_buffer *start)
{
    td_error ignored;

    return td_safetensors_header_size(size, start->data, start->size, &ignored) == TD_OK;
}

// It ends the transfer as soon as it can.
static size_t take_start(char *bytes, size_t unit, size_t count, void *context)
{
    td_buffer *start = context;
    size_t size;

    td_buffer_append(start, bytes, unit * count);
    return !start->failed && !has_header(&size, start) && start->size < TD_SAFETENSORS_MAX_HEADER
               ? unit * count
               : 0;
}

td_status td_hub_read_header(td_buffer *header, td_hub *hub, const char *commit, const char *name,
                             td_error *error)
{
    char range[32];
    size_t size;

    snprintf(range, sizeof range, "0-%zu", (size_t)TD_SAFETENSORS_MAX_HEADER);
    TD_TRY(prepare(hub, commit, name, timeout_from("HF_HUB_DOWNLOAD_TIMEOUT", DEFAULT_TIMEOUT),
                   error));
    curl_easy_setopt(hub->curl, CURLOPT_RANGE, range);
    curl_easy_setopt(hub->curl, CURLOPT_WRITEFUNCTION, take_start);
    curl_easy_setopt(hub->curl, CURLOPT_WRITEDATA, header);

    const CURLcode outcome = curl_easy_perform(hub->curl);
    if (header->failed) {
        return td_fail_memory(error);
    }
    if (has_header(&size, header)) {
        memmove(header->data, header->data + TD_SAFETENSORS_PREFIX, size);
        header->size = size;
        return TD_OK;
    }
    return outcome == CURLE_OK || outcome == CURLE_WRITE_ERROR
               ? td_safetensors_header_size(&size, header->data, header->size, error)
               : explain(hub, outcome, error);
}

// ---- Short reads ----

typedef struct {
    td_buffer *bytes;
    size_t most;
} bounded_read;

// It ends the transfer once it has enough.
static size_t take_bounded(char *bytes, size_t unit, size_t count, void *context)
{
    const bounded_read *into = context;

    td_buffer_append(into->bytes, bytes, TD_MIN(unit * count, into->most - into->bytes->size));
    return !into->bytes->failed && into->bytes->size < into->most ? unit * count : 0;
}

static td_status read_at_most(td_buffer *bytes, size_t most, td_hub *hub, td_error *error)
{
    bounded_read into = {bytes, most};

    curl_easy_setopt(hub->curl, CURLOPT_WRITEFUNCTION, take_bounded);
    curl_easy_setopt(hub->curl, CURLOPT_WRITEDATA, &into);

    const CURLcode outcome = curl_easy_perform(hub->curl);
    if (bytes->failed) {
        return td_fail_memory(error);
    }
    return outcome == CURLE_OK || bytes->size == most ? TD_OK : explain(hub, outcome, error);
}

td_status td_hub_read_start(char *out, size_t size, td_hub *hub, const char *commit,
                            const char *name, td_error *error)
{
    td_buffer start = {0};
    char range[32];

    if (size == 0) {
        return TD_OK;
    }
    snprintf(range, sizeof range, "0-%zu", size - 1);
    TD_TRY(prepare(hub, commit, name, timeout_from("HF_HUB_DOWNLOAD_TIMEOUT", DEFAULT_TIMEOUT),
                   error));
    curl_easy_setopt(hub->curl, CURLOPT_RANGE, range);

    td_status status = read_at_most(&start, size, hub, error);
    if (status == TD_OK && start.size < size) {
        status = td_fail(error, TD_BUSY, "the transfer from %s ended early", hub->endpoint);
    } else if (status == TD_OK) {
        memcpy(out, start.data, size);
    }
    td_buffer_free(&start);
    return status;
}

td_status td_hub_describe_model(td_buffer *json, td_hub *hub, bool has_cached_copy, td_error *error)
{
    const long timeout =
        timeout_from("HF_HUB_ETAG_TIMEOUT", has_cached_copy ? CACHED_TIMEOUT : DEFAULT_TIMEOUT);

    TD_TRY(prepare_url(hub, td_format("%s/api/models/%s/revision/main", hub->endpoint, hub->id),
                       timeout, error));
    return read_at_most(json, LONGEST_LISTING, hub, error);
}

// ---- Downloading ----

typedef struct {
    const td_hub *hub;
    const td_hub_file *file;
    td_progress *progress;
    int descriptor;
    uint64_t position;
    bool has_begun;
    td_error error; // why take_body stopped the transfer
} transfer;

static td_status fail_to_write(td_error *error)
{
    return td_fail(error, TD_INTERNAL, "cannot write to the cache: %s", strerror(errno));
}

static td_status store(transfer *into, const char *bytes, size_t size)
{
    // A server that ignores the range sends the whole file, with a 200.
    if (!into->has_begun && http_status(into->hub) != 206) {
        into->position = 0;
        if (ftruncate(into->descriptor, 0) != 0) {
            return fail_to_write(&into->error);
        }
    }
    into->has_begun = true;
    if (into->file->size > 0 && into->position + size > into->file->size) {
        return td_fail(&into->error, TD_INTERNAL,
                       "%s sent more than the %s bytes that it announced", into->hub->endpoint,
                       td_count_text((int64_t)into->file->size).text);
    }
    while (size > 0) {
        const ssize_t written = pwrite(into->descriptor, bytes, size, (off_t)into->position);
        if (written < 0) {
            return fail_to_write(&into->error);
        }
        bytes += written;
        size -= (size_t)written;
        into->position += (uint64_t)written;
    }
    td_progress_update(into->progress, into->position);
    return TD_OK;
}

static size_t take_body(char *bytes, size_t unit, size_t count, void *context)
{
    return store(context, bytes, unit * count) == TD_OK ? unit * count : 0;
}

td_status td_hub_download(td_hub *hub, const td_hub_file *file, int descriptor,
                          td_progress *progress, td_error *error)
{
    const off_t held = lseek(descriptor, 0, SEEK_END);
    transfer into = {hub, file, progress, descriptor, .position = (uint64_t)held};
    char range[32];

    if (held < 0) {
        return fail_to_write(error);
    }
    snprintf(range, sizeof range, "%lld-", (long long)held);
    TD_TRY(prepare(hub, file->commit, file->name,
                   timeout_from("HF_HUB_DOWNLOAD_TIMEOUT", DEFAULT_TIMEOUT), error));
    curl_easy_setopt(hub->curl, CURLOPT_RANGE, held > 0 ? range : NULL);
    curl_easy_setopt(hub->curl, CURLOPT_BUFFERSIZE, 512L * 1024);
    curl_easy_setopt(hub->curl, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(hub->curl, CURLOPT_WRITEDATA, &into);

    const CURLcode outcome = curl_easy_perform(hub->curl);
    if (into.error.status != TD_OK) {
        *error = into.error;
        return error->status;
    }
    if (held > 0 && http_status(hub) == 416) {
        return TD_OK; // there is nothing after what we hold, which the checksum will judge
    }
    if (outcome != CURLE_OK) {
        return explain(hub, outcome, error);
    }
    if (into.position < file->size) {
        return td_fail(error, TD_BUSY, "the transfer from %s ended after %s of %s", hub->endpoint,
                       td_bytes_text(into.position).text, td_bytes_text(file->size).text);
    }
    return TD_OK;
}
