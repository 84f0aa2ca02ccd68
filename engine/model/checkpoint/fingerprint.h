// A model's fingerprint: a digest of what its files store. docs/models.md defines it, and users
// keep fingerprints, so it must not change.
#ifndef TD_MODEL_FINGERPRINT_H
#define TD_MODEL_FINGERPRINT_H

#include "engine/job.h"
#include "engine/model/checkpoint/shards.h"

// A tensor's digest is that of the digests of its chunks.
#define TD_DIGEST_CHUNK ((size_t)1 << 20)

// A file or a setting, or a tensor.
typedef struct {
    XXH128_canonical_t label;
    XXH128_canonical_t content;
} td_fingerprint_part;

XXH128_canonical_t td_digest(const void *data, size_t size);
bool td_same_digest(XXH128_canonical_t a, XXH128_canonical_t b);
td_fingerprint_part td_named_part(const char *name, td_text content);

// Of the `settings`, and then of every tensor of the shards, which have been scanned.
td_status td_fingerprint_of(td_fingerprint *fingerprint, const td_fingerprint_part *settings,
                            size_t setting_count, const td_shards *shards, td_error *error);

// For a setting that changes what the model gives. The word has at most 32 bytes.
void td_fingerprint_add(td_fingerprint *fingerprint, const char *word);

// For a model whose context has been cut.
void td_fingerprint_add_context(td_fingerprint *fingerprint, int context);

// For one whose chat template has been replaced.
void td_fingerprint_add_template(td_fingerprint *fingerprint, td_text source);

#endif
