// Joins the digests of a checkpoint's parts into one.
#include "engine/model/checkpoint/fingerprint.h"

#include <inttypes.h>
#include <stdio.h>

XXH128_canonical_t td_digest(const void *data, size_t size)
{
    XXH128_canonical_t digest;

    XXH128_canonicalFromHash(&digest, XXH3_128bits(data, size));
    return digest;
}

bool td_same_digest(XXH128_canonical_t a, XXH128_canonical_t b)
{
    return memcmp(a.digest, b.digest, sizeof a.digest) == 0;
}

td_fingerprint_part td_named_part(const char *name, td_text content)
{
    return (td_fingerprint_part){td_digest(name, strlen(name)),
                                 td_digest(content.data, content.size)};
}

// Its label is such as "wpe.weight F32 1024 768".
static td_status describe_tensor(td_fingerprint_part *part, const td_stored_tensor *tensor,
                                 td_error *error)
{
    const td_safetensor *header = tensor->header;
    char shape[TD_SAFETENSORS_MAX_RANK * 21 + 1] = "";
    size_t used = 0;

    for (int axis = 0; axis < header->rank; axis++) {
        used +=
            (size_t)snprintf(shape + used, sizeof shape - used, " %" PRId64, header->shape[axis]);
    }

    char *label = td_format("%s %s%s", header->name, header->dtype_name, shape);
    if (!label) {
        return td_fail_memory(error);
    }
    *part = (td_fingerprint_part){td_digest(label, strlen(label)), tensor->digest};
    td_free(label);
    return TD_OK;
}

static td_fingerprint fingerprint_of_bytes(const void *data, size_t size)
{
    const XXH128_hash_t hash = XXH3_128bits(data, size);
    td_fingerprint fingerprint;

    snprintf(fingerprint.text, sizeof fingerprint.text, "%016" PRIx64 "%016" PRIx64, hash.high64,
             hash.low64);
    return fingerprint;
}

void td_fingerprint_add(td_fingerprint *fingerprint, const char *word)
{
    char text[2 * sizeof fingerprint->text];
    const int size = snprintf(text, sizeof text, "%s %.32s", fingerprint->text, word);

    *fingerprint = fingerprint_of_bytes(text, (size_t)size);
}

void td_fingerprint_add_context(td_fingerprint *fingerprint, int context)
{
    char digits[16];

    snprintf(digits, sizeof digits, "%d", context);
    td_fingerprint_add(fingerprint, digits);
}

void td_fingerprint_add_template(td_fingerprint *fingerprint, td_text source)
{
    td_fingerprint_add(fingerprint, fingerprint_of_bytes(source.data, source.size).text);
}

td_status td_fingerprint_of(td_fingerprint *fingerprint, const td_fingerprint_part *settings,
                            size_t setting_count, const td_shards *shards, td_error *error)
{
    const size_t count = setting_count + shards->tensor_count;
    td_fingerprint_part *parts = TD_NEW(td_fingerprint_part, count);
    td_status status = TD_OK;

    if (!parts) {
        return td_fail_memory(error);
    }
    memcpy(parts, settings, setting_count * sizeof *parts);
    for (size_t i = 0; i < shards->tensor_count && status == TD_OK; i++) {
        status = describe_tensor(&parts[setting_count + i], &shards->tensors[i], error);
    }

    *fingerprint = fingerprint_of_bytes(parts, count * sizeof *parts);
    td_free(parts);
    return status;
}
