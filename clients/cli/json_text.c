// Digests, as JSON strings.
#include "clients/cli/json_text.h"

#include <openssl/sha.h>
#include <stdio.h>

void td_json_digest(td_buffer *out, td_text bytes, size_t digits)
{
    unsigned char digest[SHA256_DIGEST_LENGTH] = {0};
    char text[TD_DIGEST_DIGITS + 1];

    out->failed |= !SHA256((const unsigned char *)bytes.data, bytes.size, digest);
    for (size_t i = 0; i < sizeof digest; i++) {
        snprintf(text + 2 * i, 3, "%02x", digest[i]);
    }
    td_write_minimal_string(out, (td_text){text, digits});
}
