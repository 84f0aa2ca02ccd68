// Requests on one HTTP connection, each [method, target, [header], body, chunk size, padding].
// Each must get a whole, well-formed response that does not blame the daemon.
//
// libmicrohttpd frames requests, so the framing is left valid. All that the daemon reads is not.
#include <ctype.h>
#include <curl/curl.h>
#include <jansson.h>
#include <strings.h>

#include "proto/core/alloc.h"
#include "server/http/access.h"
#include "tests/fuzz/daemon.h"
#include "tests/fuzz/files.h"

enum {
    MAX_REQUESTS = 8,
    MAX_PADDING = 40 << 10, // over the daemon's limit for a body
    MAX_CHUNKS = 64,        // after which the rest goes at once
};

typedef struct {
    td_buffer body;
    size_t sent;
    size_t chunk_size; // 0 to declare the length
    td_buffer response;
    bool hangs_up; // at the first byte of the response
} exchange;

// ---- The request ----

// A copy of a string, or NULL if it has a byte below `least`, which would break the framing.
static char *line_of(const msgpack_object *value, uint8_t least)
{
    td_text text;

    if (!td_value_text(&text, value) || text.size == 0) {
        return NULL;
    }
    for (size_t i = 0; i < text.size; i++) {
        if ((uint8_t)text.data[i] < least) {
            return NULL;
        }
    }
    return td_format("%.*s", (int)text.size, text.data);
}

static bool is_header(const char *line)
{
    const char *colon = strchr(line, ':');

    return colon && isalpha((uint8_t)*line) && colon <= line + strcspn(line, " ") &&
           strncasecmp(line, "Content-Length", 14) != 0 && strncasecmp(line, "Transfer-", 9) != 0;
}

static struct curl_slist *headers_of(const msgpack_object *lines)
{
    struct curl_slist *headers = NULL;

    for (size_t i = 0; fuzz_item(lines, i); i++) {
        char *line = line_of(fuzz_item(lines, i), ' ');

        if (line && is_header(line)) {
            // A daemon that has a token does not read Host.
            (void)td_is_fixed_host(line + strcspn(line, " ") + (strchr(line, ' ') != NULL));
            headers = curl_slist_append(headers, line);
        }
        td_free(line);
    }
    return headers;
}

static size_t count_at(const msgpack_object *request, size_t index)
{
    int64_t count = 0;

    td_value_int(&count, fuzz_item(request, index));
    return (uint64_t)count % MAX_PADDING;
}

static size_t give_body(char *room, size_t one, size_t room_size, void *context)
{
    exchange *self = context;
    const bool is_cut = self->sent < MAX_CHUNKS * self->chunk_size;
    const size_t left = TD_MIN(self->body.size - self->sent, one * room_size);
    const size_t size = is_cut ? TD_MIN(left, self->chunk_size) : left;

    memcpy(room, self->body.data + self->sent, size);
    self->sent += size;
    return size;
}

static void add_body(CURL *client, exchange *self, const msgpack_object *request)
{
    const msgpack_object *body = fuzz_item(request, 3);

    if (!body || body->type == MSGPACK_OBJECT_NIL) {
        return;
    }
    fuzz_append_json(&self->body, body);
    for (size_t left = 1 + count_at(request, 5); left > 0; left--) {
        td_buffer_append(&self->body, " ", 1);
    }
    self->chunk_size = count_at(request, 4);
    curl_easy_setopt(client, CURLOPT_POST, 1L);
    curl_easy_setopt(client, CURLOPT_POSTFIELDSIZE, self->chunk_size ? -1L : (long)self->body.size);
    curl_easy_setopt(client, CURLOPT_READFUNCTION, give_body);
    curl_easy_setopt(client, CURLOPT_READDATA, self);
}

// ---- The response ----

static size_t take_response(char *bytes, size_t one, size_t size, void *context)
{
    exchange *self = context;

    td_buffer_append(&self->response, bytes, one * size);
    return self->hangs_up ? 0 : size;
}

// JSON allows NUL in a key, where a token's text may stand. Jansson does not, so it gets U+0001.
static json_t *parse(td_text text)
{
    char *copy = fuzz_copy(text.data, text.size);
    json_error_t cause;

    for (char *at = copy; (at = memmem(at, text.size - (at - copy), "\\u0000", 6));) {
        at[5] = '1';
    }
    json_t *json = json_loadb(copy, text.size, 0, &cause);
    if (!json) {
        fuzz_fail("the response is not JSON: %s\n%.*s", cause.text, (int)text.size, text.data);
    }
    td_free(copy);
    return json;
}

// Returns whether it is an error.
static bool check_json(td_text text)
{
    json_t *json = parse(text);
    const json_t *error = json_object_get(json, "error");
    const bool is_error = json_is_object(error);

    if (is_error) {
        const char *code = json_string_value(json_object_get(error, "code"));

        REQUIRE(code && json_string_length(json_object_get(error, "message")) > 0);
        REQUIRE(strcmp(code, "internal") != 0 && strcmp(code, "device_error") != 0);
    }
    json_decref(json);
    return is_error;
}

static bool skip(td_text *text, const char *start)
{
    const size_t size = strlen(start);
    const bool has_it = text->size > size && memcmp(text->data, start, size) == 0;

    *text = has_it ? (td_text){text->data + size, text->size - size} : *text;
    return has_it;
}

static td_text take_until(td_text *text, const char *end)
{
    const char *found = text->size > 0 ? memmem(text->data, text->size, end, strlen(end)) : NULL;

    REQUIRE(found);
    const td_text taken = {text->data, (size_t)(found - text->data)};
    *text = (td_text){found + strlen(end), text->size - taken.size - strlen(end)};
    return taken;
}

// Only those of /v1/responses have names.
static void check_events(td_text text)
{
    for (bool has_ended = false; !has_ended;) {
        const td_text name = skip(&text, "event: ") ? take_until(&text, "\n") : (td_text){0};

        REQUIRE(skip(&text, "data: "));
        const td_text event = take_until(&text, "\n\n");

        has_ended = td_text_equals(event, "[DONE]") || check_json(event) ||
                    td_text_equals(name, "response.completed") ||
                    td_text_equals(name, "response.incomplete");
    }
    REQUIRE(text.size == 0);
}

static void check_response(CURL *client, td_text text)
{
    const char *type = NULL;
    long status = 0;

    curl_easy_getinfo(client, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(client, CURLINFO_CONTENT_TYPE, &type);
    if (type && strcmp(type, "application/json") == 0) {
        REQUIRE(check_json(text) == (status != 200));
    } else if (type && strcmp(type, "text/event-stream") == 0) {
        check_events(text);
    } else {
        REQUIRE(status < 500 && fuzz_is_utf8(text)); // metrics, or a refusal by the library
    }
    fuzz_acceptances += status == 200;
}

// ---- An input ----

static void perform(CURL *client, exchange *self, bool has_response_body)
{
    curl_easy_setopt(client, CURLOPT_UNIX_SOCKET_PATH, fuzz_http_socket());
    curl_easy_setopt(client, CURLOPT_URL, "http://localhost/");
    curl_easy_setopt(client, CURLOPT_PROXY, "");
    curl_easy_setopt(client, CURLOPT_WRITEFUNCTION, take_response);
    curl_easy_setopt(client, CURLOPT_WRITEDATA, self);

    const CURLcode code = curl_easy_perform(client);
    if (code == CURLE_OK && has_response_body) {
        check_response(client, (td_text){self->response.data, self->response.size});
    } else if (code != CURLE_OK && !self->hangs_up) {
        // After its headers, a response that runs out of time can only be cut short.
        REQUIRE(code == CURLE_PARTIAL_FILE && self->body.size > 0 &&
                memmem(self->body.data, self->body.size, "timeout_ms", 10));
    }
}

static void send_request(CURL *client, const msgpack_object *request, bool hangs_up)
{
    char *method = line_of(fuzz_item(request, 0), '!');
    char *target = line_of(fuzz_item(request, 1), '!');
    struct curl_slist *headers = headers_of(fuzz_item(request, 2));
    exchange self = {.hangs_up = hangs_up};

    // A first byte beyond ASCII may be taken for RPC, and is then answered in that protocol.
    if (method && target && (uint8_t)*method < 0x80 && strcmp(method, "CONNECT") != 0) {
        const bool is_head = strcmp(method, "HEAD") == 0;

        curl_easy_reset(client);
        curl_easy_setopt(client, CURLOPT_CUSTOMREQUEST, method);
        curl_easy_setopt(client, CURLOPT_REQUEST_TARGET, target);
        curl_easy_setopt(client, CURLOPT_HTTPHEADER, headers);
        curl_easy_setopt(client, CURLOPT_NOBODY, (long)is_head);
        if (!is_head) {
            add_body(client, &self, request);
        }
        perform(client, &self, !is_head);
    }
    td_buffer_free(&self.response);
    td_buffer_free(&self.body);
    curl_slist_free_all(headers);
    td_free(target);
    td_free(method);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CURL *client = curl_easy_init();
    fuzz_tree tree;

    REQUIRE(client);
    fuzz_start_daemon();
    fuzz_tree_read(&tree, data, size);
    for (size_t i = 0; i < MAX_REQUESTS && fuzz_item(&tree.root, i); i++) {
        send_request(client, fuzz_item(&tree.root, i), size % 16 == 0);
    }
    curl_easy_cleanup(client);
    fuzz_tree_free(&tree);
    fuzz_wait_for_rest();
    return 0;
}
