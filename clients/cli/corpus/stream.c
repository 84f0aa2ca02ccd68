// The buffer that all streams have, and the two simplest kinds.
#include "clients/cli/corpus/stream.h"

#include <sys/stat.h>
#include <unistd.h>

#include "proto/core/alloc.h"

uint64_t td_stream_position(const td_stream *stream)
{
    if (stream->taken == stream->bytes.size || stream->to < stream->from) {
        return stream->to;
    }
    const double share = (double)stream->taken / (double)stream->bytes.size;
    return stream->from + (uint64_t)(share * (double)(stream->to - stream->from));
}

td_status td_stream_more(td_stream *stream, td_error *error)
{
    const td_text held = td_stream_held(stream);

    if (stream->has_ended) {
        return TD_OK;
    }
    if (stream->taken > 0) {
        stream->from = td_stream_position(stream);
        memmove(stream->bytes.data, held.data, held.size);
        stream->bytes.size = held.size;
        stream->taken = 0;
    }
    while (stream->bytes.size == held.size && !stream->has_ended) {
        TD_TRY(stream->fill(stream, error));
        if (stream->bytes.failed) {
            return td_fail_memory(error);
        }
    }
    if (stream->source) {
        stream->to = td_stream_position(stream->source);
    }
    return TD_OK;
}

td_status td_stream_peek(td_text *held, td_stream *stream, td_error *error)
{
    if (stream->taken == stream->bytes.size) {
        TD_TRY(td_stream_more(stream, error));
    }
    *held = td_stream_held(stream);
    return TD_OK;
}

char *td_stream_space(td_stream *stream)
{
    td_buffer *bytes = &stream->bytes;

    return td_reserve(&bytes->data, &bytes->capacity, bytes->size + TD_BLOCK_SIZE, 1)
               ? bytes->data + bytes->size
               : NULL;
}

void td_stream_free(td_stream *stream)
{
    td_buffer_free(&stream->bytes);
}

// ---- A file or a pipe ----

static td_status fill_from_file(td_stream *stream, td_error *error)
{
    const td_file_stream *file = TD_CONTAINER_OF(stream, td_file_stream, stream);
    char *room = td_stream_space(stream);

    if (!room) {
        return td_fail_memory(error);
    }
    TD_TRY(td_handoff_await_input(file->handoff, file->descriptor, error));

    const ssize_t size = read(file->descriptor, room, TD_BLOCK_SIZE);
    if (size < 0) {
        return errno == EAGAIN || errno == EINTR
                   ? TD_OK
                   : td_fail(error, TD_NOT_FOUND, "cannot be read: %s", strerror(errno));
    }
    stream->has_ended = size == 0;
    stream->bytes.size += (size_t)size;
    stream->to += (size_t)size;
    return TD_OK;
}

td_file_stream td_file_stream_of(int descriptor, td_handoff *handoff)
{
    struct stat file;
    const bool is_seekable = fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode) &&
                             lseek(descriptor, 0, SEEK_CUR) == 0;

    return (td_file_stream){
        .stream = {.fill = fill_from_file, .is_seekable = is_seekable},
        .descriptor = descriptor,
        .handoff = handoff,
    };
}

int64_t td_stream_seek(td_stream *stream, int64_t offset, int whence)
{
    const td_file_stream *file = TD_CONTAINER_OF(stream, td_file_stream, stream);
    const int64_t ahead = whence == SEEK_CUR ? (int64_t)td_stream_held(stream).size : 0;
    const int64_t position = lseek(file->descriptor, offset - ahead, whence);

    if (position >= 0) {
        stream->bytes.size = stream->taken = 0;
        stream->from = stream->to = (uint64_t)position;
        stream->has_ended = false;
    }
    return position;
}

// ---- Another stream, as UTF-8 ----

static td_status fill_by_decoding(td_stream *stream, td_error *error)
{
    const td_decoder *decoder = &TD_CONTAINER_OF(stream, td_decoded_stream, stream)->decoder;
    td_stream *source = stream->source;
    const size_t used =
        td_decode(&stream->bytes, decoder, td_stream_held(source), source->has_ended);

    td_stream_take(source, used);
    stream->has_ended = source->has_ended;
    return used == 0 ? td_stream_more(source, error) : TD_OK;
}

td_status td_decoded_stream_open(td_decoded_stream *decoded, td_stream *source,
                                 const char *encoding, td_error *error)
{
    decoded->stream =
        (td_stream){.fill = fill_by_decoding, .source = source, .from = td_stream_position(source)};
    return td_decoder_open(&decoded->decoder, encoding, error);
}

void td_decoded_stream_close(td_decoded_stream *decoded)
{
    td_decoder_close(&decoded->decoder);
    td_stream_free(&decoded->stream);
}
