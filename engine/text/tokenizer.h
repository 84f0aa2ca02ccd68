// A tokenizer, with the same ids as Hugging Face's `tokenizers`. It is the pipeline that a
// tokenizer.json describes: stages.c lists the stages.
//
// A loaded tokenizer never changes, so any number of threads may use it at once.
#ifndef TD_TEXT_TOKENIZER_H
#define TD_TEXT_TOKENIZER_H

#include <jansson.h>

#include "engine/text/decoding.h"
#include "engine/text/encoding.h"
#include "engine/text/template/input.h"
#include "proto/core/gguf.h"

typedef struct td_tokenizer td_tokenizer;

// Reads tokenizer.json, vocab.json with merges.txt, or vocab.txt from a folder. It fails with
// TD_NOT_FOUND if there is none, and with TD_UNSUPPORTED, naming the part, for a tokenizer of
// another kind. The model then still serves token ids. Any other status means a broken file.
// `config` is the model's config.json, which can choose the tokenizer's defaults, or NULL.
td_status td_tokenizer_load(td_tokenizer **tokenizer, const char *folder, const json_t *config,
                            td_error *error);

// The same for the tokenizer in a GGUF file, with the ids of llama.cpp. `path` is for messages.
td_status td_tokenizer_load_gguf(td_tokenizer **tokenizer, const char *path, const td_gguf *file,
                                 td_error *error);
void td_tokenizer_free(td_tokenizer *tokenizer);

// Fails with TD_INVALID_ARGUMENT, naming the byte, if `text` is not UTF-8. Nothing is left to free
// after a failure.
td_status td_tokenizer_encode(td_encoding *encoding, const td_tokenizer *tokenizer, td_text text,
                              td_encode_options options, td_error *error);

// The most memory that encoding any text of `size` bytes can take at once, with the result.
uint64_t td_tokenizer_memory_bound(const td_tokenizer *tokenizer, size_t size, bool offsets);

// Puts the template around one text, or around a pair if `second` is not NULL. Both were encoded
// without it. Texts are cut, the longer one first, until there are at most `most` tokens in all.
td_status td_tokenizer_input(td_model_input *input, const td_tokenizer *tokenizer, td_tokens first,
                             const td_tokens *second, size_t most, td_error *error);

// The model_max_length of the tokenizer's settings, or SIZE_MAX.
size_t td_tokenizer_max_length(const td_tokenizer *tokenizer);

// Whether a text that is too long loses its start, and not its end.
bool td_tokenizer_truncates_start(const td_tokenizer *tokenizer);

// The tokens that the template puts before a text, such as a start token.
td_tokens td_tokenizer_prefix(const td_tokenizer *tokenizer);

// The bos_token and the eos_token of the tokenizer's settings, or -1.
int32_t td_tokenizer_start_token(const td_tokenizer *tokenizer);
int32_t td_tokenizer_end_token(const td_tokenizer *tokenizer);

// An object with the text of bos_token and of each other token that the settings name.
const json_t *td_tokenizer_named_tokens(const td_tokenizer *tokenizer);

// For a td_text_stream.
const td_decoding *td_tokenizer_decoding(const td_tokenizer *tokenizer);

// The bytes that an id stands for in the middle of a text, which may be part of a character. For
// any id that has no text, `data` is NULL.
td_text td_tokenizer_piece(const td_tokenizer *tokenizer, int32_t id);

// Whether it is an added token that the files mark as special.
bool td_tokenizer_is_special(const td_tokenizer *tokenizer, int32_t id);

// One more than the largest id that has text.
int32_t td_tokenizer_size(const td_tokenizer *tokenizer);

#endif
