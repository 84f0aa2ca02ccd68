// All that a client sends on one connection. However the bytes are cut, they must frame the same
// way. The daemon must answer each request once or refuse the connection, and then hold nothing.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/core/alloc.h"
#include "server/net/message_reader.h"
#include "tests/fuzz/daemon.h"
#include "tests/fuzz/fuzz.h"

enum {
    MAX_MESSAGES = 64,
    REGION_BYTES = 4096,
};

typedef struct {
    size_t ends[MAX_MESSAGES];
    size_t count;
    td_status status; // of what follows them
} framing;

// The requests that have no answer yet.
typedef struct {
    uint64_t ids[MAX_MESSAGES];
    size_t count;
} owed;

// Each piece has up to `most` bytes.
static framing frame(td_text stream, size_t most, fuzz_random *random)
{
    static const td_frame_limits limits = {{1 << 20, "bytes"}, {12, "nesting"}, {2000, "values"}};
    td_message_reader reader = {0};
    framing found = {0};
    td_error error;
    bool whole;

    for (size_t at = 0, start = 0; at < stream.size && !found.status;) {
        const size_t wanted = most - fuzz_below(random, most);
        const size_t size = TD_MIN(wanted, stream.size - at);
        char *copy = fuzz_copy(stream.data + at, size);
        td_text piece = {copy, size};

        while (piece.size > 0 && found.count < MAX_MESSAGES &&
               !(found.status = td_message_reader_fill(&whole, &reader, &piece, &limits, &error))) {
            if (whole) {
                REQUIRE(memcmp(reader.message.data, stream.data + start, reader.message.size) == 0);
                found.ends[found.count++] = start += reader.message.size;
                td_message_buffer_free(&reader.message);
            }
        }
        td_free(copy);
        at += size;
    }
    td_message_buffer_free(&reader.message);
    return found;
}

static framing frame_both_ways(td_text stream)
{
    fuzz_random random = {fuzz_hash(stream.data, stream.size)};
    const framing whole = frame(stream, SIZE_MAX, &random);
    const framing cut = frame(stream, 1 + fuzz_below(&random, 32), &random);

    REQUIRE(cut.count == whole.count && cut.status == whole.status);
    REQUIRE(memcmp(cut.ends, whole.ends, sizeof cut.ends) == 0);
    return whole;
}

static void send_with_region(fuzz_peer *peer, td_text bytes)
{
    const int memory = memfd_create("fuzz", MFD_ALLOW_SEALING | MFD_CLOEXEC);

    REQUIRE(memory >= 0 && ftruncate(memory, REGION_BYTES) == 0);
    REQUIRE(fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    fuzz_send(peer, bytes, memory);
    close(memory);
}

// An unload would take the model from every later input, so it is left out.
static owed send_stream(fuzz_peer *peer, td_text stream, const framing *found)
{
    msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    owed calls = {0};
    size_t sent = 0;
    td_error error;

    for (size_t i = 0, start = 0; i < found->count; start = found->ends[i++]) {
        const td_text bytes = {stream.data + start, found->ends[i] - start};
        td_message message;
        const td_status status = td_message_read(&message, zone, bytes.data, bytes.size, &error);
        const bool unloads = !status && td_text_equals(message.method, "unload");
        const bool shares = !status && td_text_equals(message.method, "region_define");

        if (message.kind == TD_REQUEST && message.has_id && !unloads) {
            calls.ids[calls.count++] = message.id;
        }
        if (unloads || shares) {
            fuzz_send(peer, (td_text){stream.data + sent, start - sent}, -1);
            sent = found->ends[i];
        }
        if (shares) {
            send_with_region(peer, bytes);
        }
    }
    const size_t end = found->count < MAX_MESSAGES ? stream.size : found->ends[MAX_MESSAGES - 1];
    fuzz_send(peer, (td_text){stream.data + sent, end - sent}, -1);
    msgpack_zone_free(zone);
    return calls;
}

static void check_error(const td_message *reply)
{
    td_text code;
    td_text text;

    REQUIRE(reply->result.type == MSGPACK_OBJECT_NIL);
    REQUIRE(td_value_text(&code, td_value_at(&reply->error, "code")));
    REQUIRE(td_value_text(&text, td_value_at(&reply->error, "message")) && text.size > 0);
    if (td_text_equals(code, "internal") || td_text_equals(code, "device_error")) {
        fuzz_fail("bad input gave %.*s: %.*s", TD_QUOTED(code), (int)text.size, text.data);
    }
}

// A stock client fails on a str that is not UTF-8.
static void check_strings(const msgpack_object *value)
{
    if (value->type == MSGPACK_OBJECT_STR) {
        REQUIRE(fuzz_is_utf8((td_text){value->via.str.ptr, value->via.str.size}));
    }
    for (size_t i = 0; value->type == MSGPACK_OBJECT_ARRAY && i < value->via.array.size; i++) {
        check_strings(&value->via.array.ptr[i]);
    }
    for (size_t i = 0; value->type == MSGPACK_OBJECT_MAP && i < value->via.map.size; i++) {
        check_strings(&value->via.map.ptr[i].val);
    }
}

static bool settle(owed *calls, uint64_t id)
{
    for (size_t i = 0; i < calls->count; i++) {
        if (calls->ids[i] == id) {
            calls->ids[i] = calls->ids[--calls->count];
            return true;
        }
    }
    return false;
}

// A refusal may answer a request that never became whole. Nothing follows one.
static void take_replies(fuzz_peer *peer, owed calls)
{
    bool was_error = false;
    td_message reply;

    while (calls.count > 0 && fuzz_receive(&reply, peer)) {
        if (reply.kind == TD_NOTIFICATION) {
            check_strings(&reply.params);
            continue;
        }
        REQUIRE(reply.kind == TD_RESPONSE);
        check_strings(&reply.result);
        check_strings(&reply.error);
        was_error = reply.error.type != MSGPACK_OBJECT_NIL;
        if (was_error) {
            check_error(&reply);
        } else {
            fuzz_acceptances++;
        }
        if (!reply.has_id || !settle(&calls, reply.id)) {
            REQUIRE(was_error && !fuzz_receive(&reply, peer));
        }
    }
    REQUIRE(calls.count == 0 || was_error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const td_text stream = {(const char *)data, size};
    const framing found = frame_both_ways(stream);
    fuzz_peer peer;

    fuzz_connect(&peer);
    const owed calls = send_stream(&peer, stream, &found);
    if (size % 16 != 0) { // the others hang up on their open calls
        take_replies(&peer, calls);
    }
    fuzz_hang_up(&peer);
    fuzz_wait_for_rest();
    return 0;
}
