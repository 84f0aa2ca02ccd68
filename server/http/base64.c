// Base64, as RFC 4648 has it.
#include "server/http/base64.h"

static void put_group(char *at, const uint8_t *bytes)
{
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const uint32_t bits = (uint32_t)(bytes[0] << 16 | bytes[1] << 8 | bytes[2]);

    at[0] = alphabet[bits >> 18];
    at[1] = alphabet[bits >> 12 & 63];
    at[2] = alphabet[bits >> 6 & 63];
    at[3] = alphabet[bits & 63];
}

void td_write_base64(td_buffer *out, const void *data, size_t size)
{
    const uint8_t *bytes = data;

    if (!td_buffer_reserve(out, 4 * TD_DIVIDE_UP(size, 3) + 2)) {
        return;
    }

    char *at = td_buffer_end(out);
    *at++ = '"';
    for (; size >= 3; size -= 3, bytes += 3, at += 4) {
        put_group(at, bytes);
    }
    if (size > 0) {
        put_group(at, (uint8_t[3]){bytes[0], size > 1 ? bytes[1] : 0});
        memset(at + size + 1, '=', 3 - size);
        at += 4;
    }
    *at++ = '"';
    td_buffer_end_at(out, at);
}
