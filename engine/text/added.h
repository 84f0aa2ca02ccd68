// Added tokens, such as <|endoftext|>: they are cut out of the text before the model sees the rest.
#ifndef TD_TEXT_ADDED_H
#define TD_TEXT_ADDED_H

#include <jansson.h>

#include "engine/text/pipeline.h"

// Reads the "added_tokens" of a tokenizer.json into a pipeline that has its model, and begins with
// `normalizer_count` normalizers. Tokens that are marked "normalized" are cut out after those, and
// the others before. The empty object `ids` gets the id of each content.
td_status td_added_tokens_read(td_pipeline *pipeline, json_t *ids, const json_t *entries,
                               size_t normalizer_count, td_error *error);

#endif
