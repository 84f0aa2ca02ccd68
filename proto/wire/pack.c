// Packs MessagePack-RPC messages into a growing buffer.
#include "proto/wire/pack.h"

#include <assert.h>
#include <string.h>

#include "proto/core/utf8.h"
#include "proto/wire/message.h"

static inline int append(void *context, const char *data, size_t size)
{
    td_buffer *buffer = context;

    td_buffer_append(buffer, data, size);
    return buffer->failed ? -1 : 0;
}

#define PACKER(out) (&(msgpack_packer){.data = (out), .callback = append})

msgpack_packer td_buffer_packer(td_buffer *buffer)
{
    return *PACKER(buffer);
}

void td_pack_nil(td_buffer *out)
{
    msgpack_pack_nil(PACKER(out));
}

void td_pack_bool(td_buffer *out, bool value)
{
    if (value) {
        msgpack_pack_true(PACKER(out));
    } else {
        msgpack_pack_false(PACKER(out));
    }
}

void td_pack_int(td_buffer *out, int64_t value)
{
    msgpack_pack_int64(PACKER(out), value);
}

void td_pack_uint(td_buffer *out, uint64_t value)
{
    msgpack_pack_uint64(PACKER(out), value);
}

void td_pack_float(td_buffer *out, float value)
{
    msgpack_pack_float(PACKER(out), value);
}

void td_pack_double(td_buffer *out, double value)
{
    msgpack_pack_double(PACKER(out), value);
}

void td_pack_text(td_buffer *out, td_text text)
{
    out->failed |= text.size > UINT32_MAX;
    msgpack_pack_str(PACKER(out), text.size);
    append(out, text.data, text.size);
}

void td_pack_string(td_buffer *out, const char *string)
{
    if (string) {
        td_pack_text(out, (td_text){string, strlen(string)});
    } else {
        td_pack_nil(out);
    }
}

// Gives the character at `*at`, or U+FFFD, and moves past it.
static td_text next_character(td_text bytes, size_t *at)
{
    td_text character = {bytes.data + *at, 0};
    const td_utf8_kind kind = td_utf8_next(character.data, bytes.size - *at, &character.size);

    *at += character.size;
    return kind == TD_UTF8_VALID ? character : (td_text){"\xEF\xBF\xBD", 3};
}

void td_pack_lossy(td_buffer *out, td_text bytes)
{
    size_t size = 0;

    for (size_t at = 0; at < bytes.size;) {
        size += next_character(bytes, &at).size;
    }
    out->failed |= size > UINT32_MAX;
    msgpack_pack_str(PACKER(out), size);
    for (size_t at = 0; at < bytes.size;) {
        const td_text character = next_character(bytes, &at);
        append(out, character.data, character.size);
    }
}

void td_pack_array(td_buffer *out, size_t items)
{
    msgpack_pack_array(PACKER(out), items);
}

void td_pack_map(td_buffer *out, size_t pairs)
{
    msgpack_pack_map(PACKER(out), pairs);
}

td_record td_pack_record(td_buffer *out)
{
    td_pack_map(out, 0); // one byte, with the count in its low four bits
    return (td_record){.out = out, .header = out->size - 1, .full = 0x8F};
}

td_record td_pack_long_record(td_buffer *out)
{
    td_buffer_append(out, "\xDE\0\0", 3); // a map with a 16-bit count
    return (td_record){.out = out, .header = out->size - 1, .full = 0xFF};
}

td_buffer *td_pack_key(td_record *record, const char *key)
{
    if (!record->out->failed) {
        uint8_t *counter = (uint8_t *)record->out->data + record->header;
        assert(*counter < record->full);
        ++*counter;
    }
    td_pack_string(record->out, key);
    return record->out;
}

void td_pack_request(td_buffer *out, uint64_t id, const char *method)
{
    td_pack_array(out, 4);
    td_pack_int(out, TD_REQUEST);
    td_pack_uint(out, id);
    td_pack_string(out, method);
    td_pack_array(out, 1);
}

void td_pack_notification(td_buffer *out, const char *method)
{
    td_pack_array(out, 3);
    td_pack_int(out, TD_NOTIFICATION);
    td_pack_string(out, method);
    td_pack_array(out, 1);
}

void td_pack_response(td_buffer *out, uint64_t id)
{
    td_pack_array(out, 4);
    td_pack_int(out, TD_RESPONSE);
    td_pack_uint(out, id);
    td_pack_nil(out);
}

void td_pack_failure(td_buffer *out, const uint64_t *id, const td_error *error)
{
    td_pack_array(out, 4);
    td_pack_int(out, TD_RESPONSE);
    if (id) {
        td_pack_uint(out, *id);
    } else {
        td_pack_nil(out);
    }
    td_record fields = td_pack_record(out);
    td_pack_string(td_pack_key(&fields, "code"), td_status_name(error->status));
    td_pack_string(td_pack_key(&fields, "message"), error->message);
    td_pack_nil(out);
}
