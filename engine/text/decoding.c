// Puts the table of pieces through a decoder.
#include "engine/text/decoding.h"

#include <string.h>

#include "proto/core/alloc.h"

// Replaces `pieces` with what the decoder makes of `from`, which may be the same table.
static td_status replace_pieces(td_pieces *pieces, const td_pieces *from, td_token_decoder decoder,
                                bool is_first, td_error *error)
{
    td_pieces decoded = {0};
    td_status status = TD_OK;
    char *out = NULL;
    size_t capacity = 0;

    for (int32_t id = 0; (size_t)id < from->count && status == TD_OK; id++) {
        const td_decoded_token token = {td_pieces_at(from, id), td_pieces_is_added(from, id),
                                        is_first};
        if (!token.text.data) {
            continue;
        }
        if (td_reserve(&out, &capacity, decoder.growth * token.text.size + decoder.extra + 1, 1)) {
            const td_text piece = {out, decoder.apply(out, token, decoder.settings)};
            status = td_pieces_define(&decoded, id, piece, token.is_added, error);
        } else {
            status = td_fail_memory(error);
        }
    }
    td_free(out);
    td_pieces_free(pieces);
    *pieces = decoded;
    return status;
}

static size_t copy(char *out, td_decoded_token token, const void *settings)
{
    (void)settings;
    memcpy(out, token.text.data, token.text.size);
    return token.text.size;
}

td_status td_decoding_start(td_decoding *decoding, const td_pieces *spellings, td_error *error)
{
    const td_token_decoder decoder = {.apply = copy, .growth = 1};

    return replace_pieces(&decoding->pieces, spellings, decoder, false, error);
}

td_status td_decode_pieces(td_decoding *decoding, td_token_decoder decoder, td_error *error)
{
    td_pieces *first = &decoding->first_pieces;

    if (decoding->is_joined) {
        return td_fail(error, TD_UNSUPPORTED, "it is not supported after Fuse or ByteLevel");
    }
    if (first->count > 0 || decoder.sets_first_apart) {
        TD_TRY(replace_pieces(first, first->count > 0 ? first : &decoding->pieces, decoder, true,
                              error));
    }
    return replace_pieces(&decoding->pieces, &decoding->pieces, decoder, false, error);
}

size_t td_replace_all(char *out, td_text text, td_text string, td_text content)
{
    size_t size = 0;

    for (size_t at = 0; at < text.size;) {
        if (text.data[at] == string.data[0] && text.size - at >= string.size &&
            memcmp(text.data + at, string.data, string.size) == 0) {
            memcpy(out + size, content.data, content.size);
            size += content.size;
            at += string.size;
        } else {
            out[size++] = text.data[at++];
        }
    }
    return size;
}

void td_decoding_free(td_decoding *decoding)
{
    td_pieces_free(&decoding->pieces);
    td_pieces_free(&decoding->first_pieces);
}
