// Runs the daemon, and talks to it.
#include "tests/fuzz/daemon.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "proto/core/alloc.h"
#include "server/config/option_reader.h"
#include "server/server.h"
#include "tests/fuzz/fuzz.h"

#define TOKEN "secret"

static td_options options;
static fuzz_peer watcher; // asks for `info`

// The daemon takes SIGINT and SIGTERM for itself, so its end is the process's.
static void *serve(void *unused)
{
    td_error error;

    (void)unused;
    if (td_serve(&options, &error) != TD_OK) {
        fuzz_fail("the daemon failed: %s", error.message);
    }
    _Exit(EXIT_FAILURE);
}

static void read_options(void)
{
    const char *models = getenv("FUZZ_MODELS");
    td_error error;

    REQUIRE(models);
    char *text = td_format(
        "model = tiny=%s/tiny\nmodel = %s/talker\nmodel = %s/embedder\nmodel = %s/reranker\n"
        "listen = unix:%s/socket\ntoken_file = %s\n"
        "device = cpu\nthreads = 1\npoll_us = 0\nkv_memory = 64K\n"
        "max_batch = 3\nstep_tokens = 16\nmax_message_size = 256K\n"
        "max_nesting = 10\nmax_values = 1000\nmax_open_calls = 24\n"
        "max_backlog = 4K\nmax_tensor_memory = 2M\n"
        "max_connection_tensor_memory = 512K\nmax_tensors = 8\n"
        "max_graph_nodes = 12\nmax_regions = 2\n"
        "http = unix:%s/http\nmax_http_body_size = 32K\n",
        models, models, models, models, fuzz_folder(), fuzz_write("token", TOKEN, strlen(TOKEN)),
        fuzz_folder());
    char *const flags[] = {"tensord", "--config", (char *)fuzz_write("config", text, strlen(text))};

    if (td_options_read(&options, TD_COUNT(flags), flags, &error) != TD_OK) {
        fuzz_fail("%s", error.message);
    }
    td_free(text);
}

static void dial(fuzz_peer *peer)
{
    struct sockaddr_un place = {.sun_family = AF_UNIX};

    *peer = (fuzz_peer){.socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    REQUIRE(peer->socket >= 0 && msgpack_zone_init(&peer->zone, MSGPACK_ZONE_CHUNK_SIZE));
    memcpy(place.sun_path, options.addresses[0].path, strlen(options.addresses[0].path));
    while (connect(peer->socket, (struct sockaddr *)&place, sizeof place) != 0) {
        usleep(1000);
    }
}

// The call has a token for its argument, or none.
static msgpack_object ask(const char *method, const char *token)
{
    td_buffer request = {0};
    td_message reply;

    td_pack_request(&request, 0, method);
    td_record arguments = td_pack_record(&request);
    if (token) {
        td_pack_string(td_pack_key(&arguments, "token"), token);
    }
    fuzz_send(&watcher, (td_text){request.data, request.size}, -1);
    td_buffer_free(&request);
    REQUIRE(fuzz_receive(&reply, &watcher) && reply.error.type == MSGPACK_OBJECT_NIL);
    return reply.result;
}

void fuzz_start_daemon(void)
{
    pthread_t thread;

    if (options.address_count == 0) {
        read_options();
        REQUIRE(pthread_create(&thread, NULL, serve, NULL) == 0);
        dial(&watcher);
        ask("auth", TOKEN);
    }
}

const char *fuzz_http_socket(void)
{
    return options.http_addresses[0].path;
}

void fuzz_connect(fuzz_peer *peer)
{
    fuzz_start_daemon();
    dial(peer);
}

void fuzz_hang_up(fuzz_peer *peer)
{
    close(peer->socket);
    td_buffer_free(&peer->received);
    msgpack_zone_destroy(&peer->zone);
}

void fuzz_send(fuzz_peer *peer, td_text bytes, int descriptor)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof descriptor)] = {0};
    struct iovec part = {(void *)bytes.data, bytes.size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};

    if (descriptor >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        header->cmsg_len = CMSG_LEN(sizeof descriptor);
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
    }
    TEMP_FAILURE_RETRY(sendmsg(peer->socket, &message, MSG_NOSIGNAL));
}

bool fuzz_receive(td_message *message, fuzz_peer *peer)
{
    static const td_frame_limits limits = {
        {1 << 22, "bytes"}, {TD_FRAME_MAX_NESTING, "nesting"}, {1 << 22, "values"}};
    static char block[1 << 16];
    td_buffer *received = &peer->received;
    td_frame frame = {0};
    td_error error;
    size_t length = 0;

    if (peer->taken == received->size) {
        td_buffer_truncate(received, peer->taken = 0);
    }
    while (true) {
        const size_t left = received->size - peer->taken;
        REQUIRE(left == 0 || td_frame_scan(&length, &frame, &limits, received->data + peer->taken,
                                           left, &error) == TD_OK);
        if (length > 0) {
            break;
        }
        const ssize_t size = TEMP_FAILURE_RETRY(read(peer->socket, block, sizeof block));
        if (size <= 0) {
            REQUIRE(left == 0);
            return false;
        }
        td_buffer_append(received, block, (size_t)size);
    }
    msgpack_zone_clear(&peer->zone);
    REQUIRE(td_message_read(message, &peer->zone, received->data + peer->taken, length, &error) ==
            TD_OK);
    peer->taken += length;
    return true;
}

static int64_t count_at(const msgpack_object *map, const char *key)
{
    int64_t count;

    REQUIRE(td_value_int(&count, td_value_at(map, key)));
    return count;
}

// The name of a figure in `info` that is not back at its start, or NULL.
static const char *find_leftover(void)
{
    static const char *const of_daemon[] = {"open_calls", "call_memory", "shared_memory"};
    static const char *const of_device[] = {"running", "queued", "tensors", "graphs",
                                            "tensor_memory_used"};
    const msgpack_object info = ask("info", NULL);
    const msgpack_object *stats = td_value_at(&info, "stats");

    for (size_t i = 0; i < TD_COUNT(of_daemon); i++) {
        if (count_at(stats, of_daemon[i]) != 0) {
            return of_daemon[i];
        }
    }
    for (size_t i = 0; i < TD_COUNT(of_device); i++) {
        if (count_at(td_value_at(&info, "devices")->via.array.ptr, of_device[i]) != 0) {
            return of_device[i];
        }
    }
    return count_at(stats, "connections") > 1 ? "connections" : NULL;
}

void fuzz_wait_for_rest(void)
{
    const char *leftover;

    for (useconds_t wait = 50; (leftover = find_leftover()); wait *= 2) {
        if (wait > 20 * 1000 * 1000) {
            fuzz_fail("the client has gone, and info still has %s", leftover);
        }
        usleep(wait);
    }
}
