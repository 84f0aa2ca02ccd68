// Accepts connections. It calls accept itself, because at the descriptor limit libuv would drop
// the waiting clients without a word.
#include "server/net/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/core/alloc.h"
#include "server/log.h"
#include "server/net/bind.h"
#include "server/net/descriptors.h"

enum {
    ACCEPTS_PER_WAKE = 64,
    RETRY_MS = 100,
    FILE_CHECK_MS = 1000,
};

typedef struct {
    td_link link;
    td_listeners *set;
    uv_poll_t poll;
    int descriptor;
    td_address address;
    bool is_adopted;
    struct stat file;    // of a Unix socket, so that a successor's is never removed
    bool is_unreachable; // that file is gone, and the log has said so
} listener;

static void on_connection(uv_poll_t *poll, int status, int events);

static void on_retry(uv_timer_t *timer)
{
    TD_LIST_EACH (link, &TD_CONTAINER_OF(timer, td_listeners, retry)->all) {
        uv_poll_start(&TD_CONTAINER_OF(link, listener, link)->poll, UV_READABLE, on_connection);
    }
}

// The client stays in the kernel's queue, and would wake the loop without end.
static void back_off(listener *self, int cause)
{
    if (!self->set->exhausted) {
        td_log_as(TD_LOG_WARNING, "cannot accept connections: %s; new clients wait",
                  strerror(cause));
    }
    self->set->exhausted = true;
    uv_poll_stop(&self->poll);
    uv_timer_start(&self->set->retry, on_retry, RETRY_MS, 0);
}

static void on_connection(uv_poll_t *poll, int status, int events)
{
    listener *self = TD_CONTAINER_OF(poll, listener, poll);

    (void)events;
    if (status < 0) {
        back_off(self, -status);
        return;
    }
    for (int i = 0; i < ACCEPTS_PER_WAKE; i++) {
        if (!td_clients_have_descriptors(self->descriptor)) {
            back_off(self, EMFILE);
            return;
        }
        const int client = accept4(self->descriptor, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (client >= 0) {
            self->set->accept(self->set, client);
        } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
            back_off(self, errno);
            return;
        } else if (errno == EAGAIN) {
            if (self->set->exhausted) {
                td_log("accepting connections again");
            }
            self->set->exhausted = false;
            return;
        }
    }
}

static void check_files(uv_timer_t *timer);

// Takes over `descriptor`, even if it fails.
static td_status watch(td_listeners *listeners, int descriptor, const td_address *address,
                       bool is_adopted, td_error *error)
{
    listener *self = TD_NEW(listener, 1);
    struct sockaddr_storage bound = {0};
    socklen_t size = sizeof bound;

    if (!self || uv_poll_init(listeners->retry.loop, &self->poll, descriptor) != 0) {
        td_free(self);
        close(descriptor);
        return td_fail_memory(error);
    }
    self->set = listeners;
    self->descriptor = descriptor;
    self->address = *address;
    self->is_adopted = is_adopted;
    td_list_append(&listeners->all, &self->link);
    uv_poll_start(&self->poll, UV_READABLE, on_connection);

    if (address->kind == TD_ADDRESS_UNIX) {
        lstat(address->path, &self->file);
        uv_timer_start(&listeners->file_check, check_files, FILE_CHECK_MS, FILE_CHECK_MS);
        td_log("listening%s on %s", listeners->purpose, td_address_text(address).text);
    } else {
        getsockname(descriptor, (struct sockaddr *)&bound, &size);
        td_log("listening%s on %s", listeners->purpose,
               td_tcp_text((struct sockaddr *)&bound).text);
    }
    return TD_OK;
}

static bool has_adopted(const td_listeners *listeners, td_address_string address)
{
    bool found = false;

    TD_LIST_EACH (link, &listeners->all) {
        const listener *self = TD_CONTAINER_OF(link, listener, link);
        found |=
            self->is_adopted && strcmp(td_address_text(&self->address).text, address.text) == 0;
    }
    return found;
}

static td_status refuse_unguarded(const td_address *address, td_error *error)
{
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "other machines could reach it; set --token-file, or listen on tcp:127.0.0.1:%u",
                   address->port);
}

static bool repeats_earlier(const struct addrinfo *place, const struct addrinfo *first)
{
    while (first->ai_addrlen != place->ai_addrlen ||
           memcmp(first->ai_addr, place->ai_addr, place->ai_addrlen) != 0) {
        first = first->ai_next;
    }
    return first != place;
}

static td_status add_places(td_listeners *listeners, const td_address *address,
                            const struct addrinfo *places, bool guarded, td_error *error)
{
    bool any = false;

    for (const struct addrinfo *place = places; place; place = place->ai_next) {
        if (!guarded && !td_is_loopback(place->ai_addr)) {
            return refuse_unguarded(address, error);
        }
    }
    for (const struct addrinfo *place = places; place; place = place->ai_next) {
        const bool is_adopted = has_adopted(listeners, td_tcp_text(place->ai_addr));

        any |= is_adopted;
        if (is_adopted || repeats_earlier(place, places)) {
            continue;
        }
        int descriptor;
        const td_status status = td_bind_tcp(&descriptor, place->ai_addr, place->ai_addrlen, error);
        if (status == TD_NOT_FOUND) {
            continue; // localhost is also ::1 on machines that have no IPv6
        }
        TD_TRY(status);
        TD_TRY(watch(listeners, descriptor, address, false, error));
        any = true;
    }
    return any ? TD_OK : TD_NOT_FOUND;
}

static td_status add_tcp(td_listeners *listeners, const td_address *address, bool guarded,
                         td_error *error)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *places;
    char port[8];

    snprintf(port, sizeof port, "%u", address->port);
    const int failure = getaddrinfo(address->host, port, &hints, &places);
    if (failure) {
        return td_fail(error, failure == EAI_AGAIN ? TD_BUSY : TD_NOT_FOUND, "%s",
                       gai_strerror(failure));
    }
    const td_status status = add_places(listeners, address, places, guarded, error);
    freeaddrinfo(places);
    return status;
}

static td_status add_unix(td_listeners *listeners, const td_address *address, td_error *error)
{
    int descriptor;

    if (has_adopted(listeners, td_address_text(address))) {
        return TD_OK;
    }
    TD_TRY(td_bind_unix(&descriptor, address, error));
    const td_status status = watch(listeners, descriptor, address, false, error);
    if (status != TD_OK) {
        unlink(address->path);
    }
    return status;
}

void td_listeners_init(td_listeners *listeners, uv_loop_t *loop, td_accept_handler *accept,
                       const char *purpose)
{
    *listeners = (td_listeners){.accept = accept, .purpose = purpose};
    td_list_init(&listeners->all);
    uv_timer_init(loop, &listeners->retry);
    uv_timer_init(loop, &listeners->file_check);
}

td_status td_listeners_adopt(td_listeners *listeners, int descriptor, bool guarded, td_error *error)
{
    td_address address;
    bool is_local;

    if (td_bind_adopt(&address, &is_local, descriptor, error) != TD_OK) {
        return td_error_prefix(error, "cannot use the passed descriptor %d", descriptor);
    }
    if (!is_local && !guarded) {
        refuse_unguarded(&address, error);
        return td_error_prefix(error, "cannot listen on %s", td_address_text(&address).text);
    }
    return watch(listeners, descriptor, &address, true, error);
}

td_status td_listeners_add(td_listeners *listeners, const td_address *address, bool guarded,
                           td_error *error)
{
    const td_status status = address->kind == TD_ADDRESS_UNIX
                                 ? add_unix(listeners, address, error)
                                 : add_tcp(listeners, address, guarded, error);

    return status == TD_OK
               ? TD_OK
               : td_error_prefix(error, "cannot listen on %s", td_address_text(address).text);
}

static void on_closed(uv_handle_t *handle)
{
    td_free(TD_CONTAINER_OF(handle, listener, poll));
}

static void close_listener(listener *self)
{
    td_list_remove(&self->link);
    uv_close((uv_handle_t *)&self->poll, on_closed);
    close(self->descriptor);
}

// ---- Socket files ----

static bool had_file(const listener *self)
{
    return S_ISSOCK(self->file.st_mode);
}

// It notes the file's mode and owner, which an operator may have changed.
static bool still_has_file(listener *self)
{
    struct stat file;

    if (lstat(self->address.path, &file) != 0 || file.st_dev != self->file.st_dev ||
        file.st_ino != self->file.st_ino) {
        return false;
    }
    self->file = file;
    return true;
}

// The service's sandbox forbids chown, even one that changes nothing.
static bool restore_access(const char *path, const struct stat *earlier)
{
    struct stat file;

    return lstat(path, &file) == 0 &&
           ((file.st_uid == earlier->st_uid && file.st_gid == earlier->st_gid) ||
            lchown(path, earlier->st_uid, earlier->st_gid) == 0) &&
           fchmodat(AT_FDCWD, path, earlier->st_mode & ACCESSPERMS, AT_SYMLINK_NOFOLLOW) == 0;
}

// A socket cannot be bound twice, so a new one takes this one's place.
static td_status restore_file(listener *self, td_error *error)
{
    const char *path = self->address.path;
    struct stat file;

    if (self->is_adopted) {
        return td_fail(error, TD_UNSUPPORTED, "restart the socket's unit");
    }
    if (lstat(path, &file) == 0) {
        return td_fail(error, TD_BUSY, "another file is in its place");
    }
    TD_TRY(add_unix(self->set, &self->address, error));
    if (!restore_access(path, &self->file)) {
        td_log_as(TD_LOG_WARNING, "cannot give %s its earlier owner and mode: %s", path,
                  strerror(errno));
    }
    td_log_as(TD_LOG_WARNING, "the socket file %s was deleted, and has been made again", path);
    on_connection(&self->poll, 0, UV_READABLE);
    close_listener(self);
    return TD_OK;
}

static void check_files(uv_timer_t *timer)
{
    TD_LIST_EACH (link, &TD_CONTAINER_OF(timer, td_listeners, file_check)->all) {
        listener *self = TD_CONTAINER_OF(link, listener, link);
        td_error error;

        if (!had_file(self) || still_has_file(self)) {
            self->is_unreachable = false;
        } else if (restore_file(self, &error) != TD_OK && !self->is_unreachable) {
            td_log_as(TD_LOG_WARNING,
                      "the socket file %s was deleted, so no client can connect there: %s",
                      self->address.path, error.message);
            self->is_unreachable = true;
        }
    }
}

void td_listeners_close(td_listeners *listeners)
{
    TD_LIST_EACH (link, &listeners->all) {
        listener *self = TD_CONTAINER_OF(link, listener, link);

        if (!self->is_adopted && had_file(self) && still_has_file(self)) {
            unlink(self->address.path);
        }
        close_listener(self);
    }
    uv_timer_stop(&listeners->retry);
    uv_timer_stop(&listeners->file_check);
}
