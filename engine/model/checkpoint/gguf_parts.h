// Opens a GGUF model, which may be in several files, as shards.
#ifndef TD_MODEL_GGUF_PARTS_H
#define TD_MODEL_GGUF_PARTS_H

#include "engine/model/checkpoint/fingerprint.h"

// `name` may be that of any part. Close the shards even if this fails.
td_status td_shards_open_gguf(td_shards *shards, const char *folder, const char *name,
                              td_error *error);

// The metadata, which the first part has. NULL if the shards are not GGUF files.
const td_gguf *td_shards_gguf(const td_shards *shards);

// Of the metadata and the scanned tensors. It does not depend on how they are split into parts.
td_status td_gguf_fingerprint(td_fingerprint *fingerprint, const td_shards *shards,
                              td_error *error);

#endif
