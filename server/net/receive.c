// Reads the socket, and hands over the messages with the descriptors that came with them.
#include "server/net/receive.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "proto/wire/message.h"
#include "server/deferred_free.h"
#include "server/net/descriptors.h"
#include "server/net/policy.h"

static void free_message(td_received_message *received, uv_loop_t *loop)
{
    td_message_buffer_free(&received->bytes);
    td_close_later(loop, td_take_descriptor(&received->descriptor));
}

void td_connection_refuse_input(td_connection *connection, const td_error *error)
{
    const td_message_buffer *message = &connection->reader.message;
    uint64_t id;
    const bool has_id = td_message_peek_id(&id, message->data, message->size);

    td_connection_refuse(connection, has_id ? &id : NULL, error);
}

static void hand_over(td_connection *connection)
{
    td_received_message received = {
        .bytes = connection->reader.message,
        .values = connection->reader.frame.values,
        .descriptor = td_take_descriptor(&connection->reader_descriptor),
    };

    connection->reader.message = (td_message_buffer){0};
    connection->set->on_message(connection, &received);
    free_message(&received, connection->poll.loop);
}

static void put_aside(td_connection *connection, td_text input, int *descriptor)
{
    td_error error;

    td_buffer_append(&connection->unread, input.data, input.size);
    connection->unread_descriptor = td_take_descriptor(descriptor);
    if (connection->unread.failed) {
        td_error_set(&error, TD_OUT_OF_MEMORY, "out of host memory for a message");
        td_connection_refuse(connection, NULL, &error);
    }
}

// The kernel ends a read with the write that carried a descriptor. So the descriptor belongs to the
// message that the last byte does.
static void take_input(td_connection *connection, td_text input, int descriptor)
{
    uv_loop_t *loop = connection->poll.loop;

    connection->read_at = td_now_ms();
    while (input.size > 0 && connection->state == TD_CONNECTION_OPEN) {
        if (connection->held_size > 0) {
            put_aside(connection, input, &descriptor);
            break;
        }
        // They are taken anew for each message, since the last may have been `auth`.
        const td_frame_limits limits = td_policy_frame_limits(connection);
        td_error error;
        bool whole;

        if (td_message_reader_fill(&whole, &connection->reader, &input, &limits, &error) != TD_OK) {
            td_connection_refuse_input(connection, &error);
            break;
        }
        if (input.size == 0 && connection->reader_descriptor < 0) {
            connection->reader_descriptor = td_take_descriptor(&descriptor);
        }
        if (whole) {
            hand_over(connection);
        }
    }
    td_close_later(loop, descriptor);
}

// There is room for one descriptor, if it `takes_one`. The kernel closes any others.
static ssize_t read_socket(int *passed, int socket, struct iovec room, bool takes_one)
{
    _Alignas(struct cmsghdr) char control[CMSG_LEN(sizeof *passed)];
    struct msghdr message = {
        .msg_iov = &room,
        .msg_iovlen = 1,
        .msg_control = takes_one ? control : NULL,
        .msg_controllen = takes_one ? sizeof control : 0,
    };
    const ssize_t size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *header = size > 0 ? CMSG_FIRSTHDR(&message) : NULL;

    *passed = -1;
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS &&
        header->cmsg_len == sizeof control) {
        memcpy(passed, CMSG_DATA(header), sizeof *passed);
    }
    return size;
}

// Closing can be slow, so once a passed descriptor has reached the reserve no more are let in.
static ssize_t read_sparingly(int *passed, td_connection *connection, struct iovec room)
{
    td_connections *set = connection->set;

    if (set->lacks_descriptors) {
        set->lacks_descriptors = !td_clients_have_descriptors(connection->descriptor);
    }
    const ssize_t size = read_socket(passed, connection->descriptor, room, !set->lacks_descriptors);
    if (*passed >= 0 && td_descriptor_is_reserved(*passed)) {
        set->lacks_descriptors = true;
        td_close_later(set->calls->loop, td_take_descriptor(passed));
    }
    return size;
}

void td_connection_receive(td_connection *connection)
{
    struct iovec room = td_message_reader_room(&connection->reader);
    int passed;

    if (room.iov_len == 0) {
        room = (struct iovec){connection->set->input, sizeof connection->set->input};
    }
    const ssize_t size = read_sparingly(&passed, connection, room);
    if (size > 0) {
        take_input(connection, (td_text){room.iov_base, (size_t)size}, passed);
    } else if (size == 0) {
        td_connection_take_end(connection);
    } else if (errno != EAGAIN && errno != EINTR) {
        td_connection_close(connection);
    }
}

void td_connection_hold(td_connection *connection, const td_received_message *received)
{
    connection->held_size = received->bytes.size;
    connection->references++;
    connection->set->held++;
}

void td_connection_resume(td_connection *connection)
{
    td_buffer unread = connection->unread;

    connection->unread = (td_buffer){0};
    connection->held_size = 0;
    connection->set->held--;
    td_connection_free_tensors(connection);
    take_input(connection, (td_text){unread.data, unread.size},
               td_take_descriptor(&connection->unread_descriptor));
    td_buffer_free(&unread);
    td_connection_changed(connection);
    td_connection_release(connection);
}
