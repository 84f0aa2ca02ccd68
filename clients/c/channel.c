// Non-blocking reads and writes of framed messages.
#include "clients/c/channel.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "clients/c/dial.h"
#include "clients/c/errors.h"
#include "proto/core/alloc.h"
#include "proto/wire/message.h"

#define READ_SIZE ((size_t)64 << 10)
#define IDLE_CAPACITY ((size_t)1 << 20) // an empty buffer that is larger gives its memory back
#define SEND_BUFFER (4 << 20)           // asked of the kernel, which may grant less
#define MOST_SPIN_US 1000000

// A reply may be as large as the daemon likes. Memory is only taken for bytes that have arrived.
static const td_frame_limits reply_limits = {
    .bytes = {PTRDIFF_MAX, "the size of a reply"},
    .nesting = {TD_FRAME_MAX_NESTING, "the nesting of a reply"},
    .values = {PTRDIFF_MAX, "the values in a reply"},
};

static int64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t td_now_ms(void)
{
    return now_ns() / 1000000;
}

static void empty(td_buffer *buffer)
{
    if (buffer->capacity > IDLE_CAPACITY) {
        td_buffer_free(buffer);
    }
    td_buffer_truncate(buffer, 0);
}

// The session of the current connection, or NULL.
static td_tls *session(const td_channel *channel)
{
    return channel->socket >= 0 ? channel->tls : NULL;
}

static tensord_status start_connection(td_channel *channel, tensord_error *error)
{
    if (td_channel_is_local(channel)) { // TCP sizes its own buffers
        setsockopt(channel->socket, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER}, sizeof(int));
    }
    return channel->tls ? td_tls_start(channel->tls, channel->socket, &channel->peer, error)
                        : TENSORD_OK;
}

tensord_status td_channel_open(td_channel *channel, const tensord_connect_options *options,
                               tensord_error *error)
{
    *channel = (td_channel){
        .socket = -1,
        .interrupts = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .descriptor = -1,
        .timeout_ms = options->timeout_ms,
        .spin_ns = TD_MIN(TD_MAX(options->spin_us, 0), MOST_SPIN_US) * 1000,
    };
    if (channel->interrupts < 0) {
        return td_client_fail(error, TENSORD_UNAVAILABLE, "cannot connect: %s", strerror(errno));
    }
    TD_CLIENT_TRY(td_dial(&channel->socket, &channel->peer, options, error));
    channel->address = td_address_text(&channel->peer);
    if (channel->peer.is_tls) {
        TD_CLIENT_TRY(td_tls_new(&channel->tls, options->ca_file, error));
    } else if (options->ca_file) {
        return td_client_fail(error, TENSORD_INVALID_ARGUMENT,
                              "a CA file is given, but %s is not encrypted: use tls:HOST:PORT",
                              channel->address.text);
    }
    TD_CLIENT_TRY(start_connection(channel, error));

    const int64_t deadline = td_channel_deadline(channel);
    while (channel->tls && !td_tls_is_ready(channel->tls)) {
        TD_CLIENT_TRY(td_channel_exchange(channel, deadline, error));
    }
    return TENSORD_OK;
}

tensord_status td_channel_reopen(td_channel *channel, int64_t timeout_ms, tensord_error *error)
{
    TD_CLIENT_TRY(td_dial_again(&channel->socket, &channel->peer, timeout_ms, error));
    return start_connection(channel, error);
}

bool td_channel_has_ended(td_channel *channel)
{
    struct pollfd watched = {.fd = channel->socket, .events = POLLRDHUP};
    const int64_t now = td_now_ms();

    if (now < channel->next_check_ms) {
        return false;
    }
    channel->next_check_ms = now + 1;
    return poll(&watched, 1, 0) > 0;
}

bool td_channel_is_local(const td_channel *channel)
{
    return channel->peer.kind == TD_ADDRESS_UNIX;
}

static void close_descriptor(td_channel *channel)
{
    if (channel->descriptor >= 0) {
        close(channel->descriptor);
        channel->descriptor = -1;
    }
}

void td_channel_hang_up(td_channel *channel)
{
    if (channel->socket >= 0) {
        close(channel->socket);
    }
    close_descriptor(channel);
    td_buffer_free(&channel->out);
    td_buffer_free(&channel->in);
    channel->socket = -1;
    channel->written = 0;
    channel->tail = (td_text){0};
    channel->taken = 0;
    channel->frame = (td_frame){0};
    channel->sink = NULL;
    channel->sink_missing = 0;
}

void td_channel_close(td_channel *channel)
{
    td_channel_hang_up(channel);
    td_tls_free(channel->tls);
    if (channel->interrupts >= 0) {
        close(channel->interrupts);
    }
}

void td_channel_interrupt(const td_channel *channel)
{
    const int saved = errno;

    eventfd_write(channel->interrupts, 1);
    errno = saved;
}

int64_t td_channel_deadline(const td_channel *channel)
{
    int64_t deadline;

    if (channel->timeout_ms <= 0 ||
        __builtin_add_overflow(td_now_ms(), channel->timeout_ms, &deadline)) {
        return TD_NO_DEADLINE;
    }
    return deadline;
}

bool td_channel_has_unsent(const td_channel *channel)
{
    return channel->out.size > 0 || (session(channel) && td_tls_has_unsent(channel->tls));
}

static bool wants_to_write(const td_channel *channel)
{
    if (session(channel) && !td_tls_is_ready(channel->tls)) {
        return td_tls_has_unsent(channel->tls);
    }
    return td_channel_has_unsent(channel);
}

static ssize_t write_some(td_channel *channel)
{
    struct iovec parts[] = {
        {channel->out.data + channel->written, channel->out.size - channel->written},
        {(void *)channel->tail.data, channel->tail.size},
    };
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } rights = {.bytes = {0}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = TD_COUNT(parts)};

    if (session(channel)) {
        return td_tls_send(channel->tls, parts, TD_COUNT(parts));
    }
    if (channel->descriptor >= 0) {
        rights.header.cmsg_len = CMSG_LEN(sizeof(int));
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&rights.header), &channel->descriptor, sizeof(int));
        message.msg_control = &rights;
        message.msg_controllen = sizeof rights;
    }
    return sendmsg(channel->socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void td_channel_write(td_channel *channel)
{
    td_buffer *out = &channel->out;
    td_text *tail = &channel->tail;

    while (channel->written < out->size || tail->size > 0 ||
           (session(channel) && td_tls_has_unsent(channel->tls))) {
        const ssize_t size = write_some(channel);
        if (size < 0 && errno == EAGAIN) {
            return;
        }
        close_descriptor(channel);
        if (size < 0) {
            // Reading reports the end, after any replies in which the daemon gave its reason.
            shutdown(channel->socket, SHUT_WR);
            break;
        }
        const size_t of_out = TD_MIN((size_t)size, out->size - channel->written);
        channel->written += of_out;
        if ((size_t)size > of_out) {
            *tail = (td_text){tail->data + (size - of_out), tail->size - (size - of_out)};
        }
    }
    channel->written = 0;
    *tail = (td_text){0};
    empty(out);
}

bool td_channel_return_tail(td_channel *channel)
{
    td_buffer_append(&channel->out, channel->tail.data, channel->tail.size);
    channel->tail = (td_text){0};
    return !channel->out.failed;
}

static tensord_status receive(size_t *size, td_channel *channel, char *room, size_t capacity,
                              tensord_error *error)
{
    if (session(channel)) {
        return td_tls_receive(size, channel->tls, room, capacity, error);
    }
    const ssize_t received = recv(channel->socket, room, capacity, MSG_DONTWAIT);

    if (received == 0 || (received < 0 && errno != EAGAIN)) {
        td_client_lost_connection(error, channel->address.text,
                                  received == 0 ? NULL : strerror(errno));
        return TENSORD_UNAVAILABLE;
    }
    *size = received > 0 ? (size_t)received : 0;
    return TENSORD_OK;
}

tensord_status td_channel_read(td_channel *channel, tensord_error *error)
{
    td_buffer *in = &channel->in;
    size_t size;

    if (channel->sink && channel->sink_missing > 0) {
        TD_CLIENT_TRY(receive(&size, channel, channel->sink, channel->sink_missing, error));
        channel->sink += size;
        channel->sink_missing -= size;
        return TENSORD_OK;
    }

    if (channel->taken == in->size) {
        empty(in);
    } else if (channel->taken > 0) {
        in->size -= channel->taken;
        memmove(in->data, in->data + channel->taken, in->size);
    }
    channel->taken = 0;
    if (!td_reserve(&in->data, &in->capacity, in->size + READ_SIZE, 1)) {
        return td_client_fail_memory(error);
    }

    const size_t room = in->capacity - in->size;
    const size_t unwanted = channel->sink_missing;
    TD_CLIENT_TRY(receive(&size, channel, in->data + in->size,
                          unwanted > 0 ? TD_MIN(unwanted, room) : room, error));
    if (unwanted > 0) {
        channel->sink_missing -= size;
    } else {
        in->size += size;
    }
    return TENSORD_OK;
}

// Like poll. Waking a thread that sleeps takes as long as a small op, so it may spin first.
static int wait_for(td_channel *channel, struct pollfd *watched, nfds_t count, int timeout_ms)
{
    const int64_t start = now_ns();
    int ready = 0;

    while (channel->is_quick && (ready = poll(watched, count, 0)) == 0 &&
           now_ns() - start < channel->spin_ns) {
        sched_yield(); // the daemon may be waiting for this core
    }
    if (ready == 0) {
        ready = poll(watched, count, timeout_ms);
        channel->is_quick = now_ns() - start < 2 * channel->spin_ns; // with time for the wake-up
    }
    return ready;
}

tensord_status td_channel_exchange(td_channel *channel, int64_t deadline, tensord_error *error)
{
    struct pollfd watched[] = {
        {.fd = channel->socket, .events = wants_to_write(channel) ? POLLIN | POLLOUT : POLLIN},
        {.fd = channel->interrupts, .events = POLLIN},
    };
    const int64_t left = deadline == TD_NO_DEADLINE ? INT_MAX : deadline - td_now_ms();
    const int timeout_ms = left >= INT_MAX ? -1 : (int)left;
    const bool has_unread = session(channel) && td_tls_has_unread(channel->tls);
    eventfd_t interrupts;

    if (left <= 0) {
        return td_client_fail(error, TENSORD_TIMED_OUT, "the daemon at %s did not answer in %s ms",
                              channel->address.text, td_count_text(channel->timeout_ms).text);
    }
    const int ready = has_unread ? poll(watched, TD_COUNT(watched), 0)
                                 : wait_for(channel, watched, TD_COUNT(watched), timeout_ms);
    if (ready < 0 && errno != EINTR) {
        return td_client_fail(error, TENSORD_UNAVAILABLE, "cannot wait: %s", strerror(errno));
    }
    if (watched[1].revents && eventfd_read(channel->interrupts, &interrupts) == 0) {
        return td_client_fail(error, TENSORD_INTERRUPTED, "interrupted");
    }
    if (watched[0].revents & POLLOUT) {
        td_channel_write(channel);
    }
    return has_unread || watched[0].revents & ~POLLOUT ? td_channel_read(channel, error)
                                                       : TENSORD_OK;
}

tensord_status td_channel_take(td_text *message, td_channel *channel, tensord_error *error)
{
    td_error cause;

    *message = (td_text){0};
    if (channel->taken == channel->in.size || channel->sink_missing > 0) {
        return TENSORD_OK;
    }
    message->data = channel->in.data + channel->taken;
    if (td_frame_scan(&message->size, &channel->frame, &reply_limits, message->data,
                      channel->in.size - channel->taken, &cause) != TD_OK) {
        return td_client_fail(error, TENSORD_UNAVAILABLE, "the peer at %s is not tensord: %s",
                              channel->address.text, cause.message);
    }
    channel->taken += message->size;
    return TENSORD_OK;
}

bool td_channel_arriving_id(uint64_t *id, const td_channel *channel)
{
    const size_t size = channel->in.size - channel->taken;
    const td_frame *frame = &channel->frame;
    msgpack_unpacked unpacked;
    size_t offset = 2;

    if (frame->depth > 0 || frame->position <= size || size <= offset) {
        return false;
    }
    const char *message = channel->in.data + channel->taken;
    if ((uint8_t)message[0] != 0x94 || message[1] != TD_RESPONSE) {
        return false;
    }
    msgpack_unpacked_init(&unpacked);
    const bool found = msgpack_unpack_next(&unpacked, message, size, &offset) > 0 &&
                       unpacked.data.type == MSGPACK_OBJECT_POSITIVE_INTEGER;
    *id = found ? unpacked.data.via.u64 : 0;
    msgpack_unpacked_destroy(&unpacked);
    return found;
}

bool td_channel_divert(td_channel *channel, void *sink, size_t size)
{
    const uint8_t bin32[] = {0xC6, size >> 24, size >> 16, size >> 8, size};
    char *message = channel->in.data + channel->taken;
    const size_t at_hand = channel->in.size - channel->taken;

    if (size > UINT32_MAX || channel->frame.position < size + sizeof bin32) {
        return false;
    }
    const size_t head = channel->frame.position - size;
    if (head > at_hand || memcmp(message + head - sizeof bin32, bin32, sizeof bin32) != 0) {
        return false;
    }
    memcpy(sink, message + head, at_hand - head);
    memset(message + head - sizeof(uint32_t), 0, sizeof(uint32_t));
    channel->sink = (char *)sink + (at_hand - head);
    channel->sink_missing = size - (at_hand - head);
    channel->in.size = channel->taken + head;
    channel->frame = (td_frame){0};
    return true;
}
