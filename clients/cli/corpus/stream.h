// Bytes that come a block at a time, and can be looked at before they are taken. Streams are
// stacked: a file, what it decompresses to, a member of that archive, and the member as UTF-8.
#ifndef TD_CLI_CORPUS_STREAM_H
#define TD_CLI_CORPUS_STREAM_H

#include "clients/cli/corpus/handoff.h"
#include "clients/cli/encoding.h"

#define TD_BLOCK_SIZE ((size_t)64 << 10)

// The kind of stream sets the first three, and zeroes the rest.
typedef struct td_stream {
    // Appends to `bytes`, or sets `has_ended`. It may block.
    td_status (*fill)(struct td_stream *stream, td_error *error);
    struct td_stream *source; // NULL for a file
    bool is_seekable;         // only a file may be

    td_buffer bytes;
    size_t taken;
    bool has_ended;
    uint64_t from; // the part of the file that `bytes` came from
    uint64_t to;
} td_stream;

// What has come and is not taken. It lives until the stream reads more.
static inline td_text td_stream_held(const td_stream *stream)
{
    return (td_text){stream->bytes.data ? stream->bytes.data + stream->taken : "",
                     stream->bytes.size - stream->taken};
}

static inline void td_stream_take(td_stream *stream, size_t size)
{
    stream->taken += size;
}

// Reads until it holds more than it did, or has ended.
td_status td_stream_more(td_stream *stream, td_error *error);

// The same if it holds nothing. So an empty `held` is the end.
td_status td_stream_peek(td_text *held, td_stream *stream, td_error *error);

// For `fill`: TD_BLOCK_SIZE free bytes after those that it has, or NULL if memory is short.
char *td_stream_space(td_stream *stream);

// About how many of the file's bytes have been taken.
uint64_t td_stream_position(const td_stream *stream);

void td_stream_free(td_stream *stream);

// ---- A file or a pipe ----

typedef struct {
    td_stream stream;
    int descriptor;
    td_handoff *handoff; // it learns when a pipe makes the reader wait
} td_file_stream;

td_file_stream td_file_stream_of(int descriptor, td_handoff *handoff);

// As lseek, for a stream that `is_seekable`.
int64_t td_stream_seek(td_stream *stream, int64_t offset, int whence);

// ---- Another stream, as UTF-8 ----

typedef struct {
    td_stream stream;
    td_decoder decoder;
} td_decoded_stream;

td_status td_decoded_stream_open(td_decoded_stream *decoded, td_stream *source,
                                 const char *encoding, td_error *error);
void td_decoded_stream_close(td_decoded_stream *decoded);

#endif
