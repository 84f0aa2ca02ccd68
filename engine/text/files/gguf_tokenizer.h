// Makes the tokenizer.json that stands for a GGUF file's tokenizer, with the ids of llama.cpp.
#ifndef TD_TEXT_FILES_GGUF_TOKENIZER_H
#define TD_TEXT_FILES_GGUF_TOKENIZER_H

#include "engine/text/files/description.h"
#include "proto/core/gguf.h"

// As td_description_read does for a folder.
td_status td_description_from_gguf(td_tokenizer_description *description, const td_gguf *file,
                                   td_error *error);

#endif
