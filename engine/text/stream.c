// Streaming UTF-8 and stop strings.
#include "engine/text/stream.h"

#include <string.h>

#include "proto/core/utf8.h"

// A byte that turns out to be no part of a character becomes the three of U+FFFD.
static size_t room_for(td_text piece)
{
    return piece.size * (td_utf8_valid_prefix(piece.data, piece.size) == piece.size ? 1 : 3);
}

size_t td_stream_room(const td_decoding *decoding, int32_t id)
{
    return TD_MAX(room_for(td_pieces_at(&decoding->pieces, id)),
                  room_for(td_pieces_at(&decoding->first_pieces, id)));
}

static void append(td_text_stream *stream, const char *bytes, size_t size)
{
    memcpy(stream->text + stream->size, bytes, size);
    stream->size += size;
}

// For `size` bytes that begin a character, and are not followed by the rest of it.
static void append_replacement(td_text_stream *stream, size_t size)
{
    for (size_t i = 0; i < (stream->decoding->replaces_each_byte ? size : 1); i++) {
        append(stream, "\xEF\xBF\xBD", 3);
    }
}

static void add_byte(td_text_stream *stream, char byte)
{
    stream->partial[stream->partial_size++] = byte;
    while (stream->partial_size > 0) {
        size_t length;
        const td_utf8_kind kind = td_utf8_next(stream->partial, stream->partial_size, &length);

        if (kind == TD_UTF8_INCOMPLETE) {
            return;
        }
        if (kind == TD_UTF8_VALID) {
            append(stream, stream->partial, length);
        } else {
            append_replacement(stream, length);
        }
        stream->partial_size -= length;
        memmove(stream->partial, stream->partial + length, stream->partial_size);
    }
}

// Ends the text at the first stop string. None can begin in what was released.
static bool cut_at_stop(td_text_stream *stream)
{
    size_t start = stream->size;
    size_t size = 0;

    if (stream->ignores_stops) {
        stream->ignored = stream->size;
    }
    for (size_t i = 0; i < stream->stops.count; i++) {
        const td_text stop = stream->stops.items[i];
        const size_t from =
            TD_MAX(stream->released, stream->ignored - TD_MIN(stream->ignored, stop.size - 1));
        const char *found = memmem(stream->text + from, stream->size - from, stop.data, stop.size);
        const size_t at = found ? (size_t)(found - stream->text) : SIZE_MAX;

        if (at < start || (at == start && stop.size < size)) {
            start = at;
            size = stop.size;
        }
    }
    if (size == 0) {
        return false;
    }
    stream->size = stream->released = start + (stream->keeps_stop ? size : 0);
    stream->partial_size = 0;
    return true;
}

static bool held_text_begins_a_stop(const td_text_stream *stream)
{
    const size_t held_size = stream->size - stream->released;

    for (size_t i = 0; i < stream->stops.count; i++) {
        const td_text stop = stream->stops.items[i];

        if (stop.size > held_size &&
            memcmp(stop.data, stream->text + stream->released, held_size) == 0) {
            return true;
        }
    }
    return false;
}

// The bytes that a token adds at this point of the text.
static td_text take_piece(td_text_stream *stream, int32_t id)
{
    const td_decoding *decoding = stream->decoding;
    const td_text first = td_pieces_at(&decoding->first_pieces, id);
    td_text piece = td_pieces_at(&decoding->pieces, id);

    if (!stream->is_whole_text || !piece.data) {
        return piece;
    }
    if (!stream->has_token && first.data) {
        piece = first;
    }
    stream->has_token = true;
    while (stream->size + stream->partial_size == 0 && stream->stripped < decoding->strip_count &&
           piece.size > 0 && piece.data[0] == decoding->strip_byte) {
        piece = (td_text){piece.data + 1, piece.size - 1};
        stream->stripped++;
    }
    return piece;
}

bool td_stream_add(td_text_stream *stream, int32_t id)
{
    const td_text piece = take_piece(stream, id);

    for (size_t i = 0; i < piece.size; i++) {
        add_byte(stream, piece.data[i]);
    }
    if (cut_at_stop(stream)) {
        return true;
    }
    while (stream->released < stream->size && !held_text_begins_a_stop(stream)) {
        stream->released++;
    }
    return false;
}

bool td_stream_end(td_text_stream *stream)
{
    if (stream->partial_size > 0) {
        append_replacement(stream, stream->partial_size);
        stream->partial_size = 0;
    }
    const bool stopped = cut_at_stop(stream);

    stream->released = stream->size;
    return stopped;
}
