// Inflates the members of a gzip file, one after another.
#include "clients/cli/corpus/gzip.h"

#define GZIP_WRAPPER 16 // added to the window's bits

static td_status fill_by_inflating(td_stream *stream, td_error *error)
{
    td_gzip_stream *gzip = TD_CONTAINER_OF(stream, td_gzip_stream, stream);
    z_stream *inflater = &gzip->inflater;
    td_text packed;

    TD_TRY(td_stream_peek(&packed, stream->source, error));
    if (packed.size == 0) {
        stream->has_ended = true;
        return gzip->is_in_member
                   ? td_fail(error, TD_INVALID_ARGUMENT, "is cut short: its gzip data has no end")
                   : TD_OK;
    }
    if (!gzip->is_in_member && packed.data[0] == '\0') { // tar pads what it writes to a pipe
        td_stream_take(stream->source, 1);
        return TD_OK;
    }
    inflater->next_in = (const Bytef *)packed.data;
    inflater->avail_in = (uInt)packed.size;
    inflater->next_out = (Bytef *)td_stream_space(stream);
    inflater->avail_out = TD_BLOCK_SIZE;

    const int result = inflater->next_out ? inflate(inflater, Z_NO_FLUSH) : Z_MEM_ERROR;
    if (result == Z_MEM_ERROR) {
        return td_fail_memory(error);
    }
    if (result != Z_OK && result != Z_STREAM_END) {
        return td_fail(error, TD_INVALID_ARGUMENT, "is damaged: its gzip data has an error (%s)",
                       inflater->msg ? inflater->msg : zError(result));
    }
    td_stream_take(stream->source, packed.size - inflater->avail_in);
    stream->bytes.size += TD_BLOCK_SIZE - inflater->avail_out;
    gzip->is_in_member = result == Z_OK;
    if (!gzip->is_in_member) {
        inflateReset(inflater);
    }
    return TD_OK;
}

td_status td_gzip_open(td_gzip_stream *gzip, td_stream *source, td_error *error)
{
    *gzip = (td_gzip_stream){
        .stream = {.fill = fill_by_inflating, .source = source, .from = td_stream_position(source)},
    };
    return inflateInit2(&gzip->inflater, MAX_WBITS + GZIP_WRAPPER) == Z_OK ? TD_OK
                                                                           : td_fail_memory(error);
}

void td_gzip_close(td_gzip_stream *gzip)
{
    inflateEnd(&gzip->inflater);
    td_stream_free(&gzip->stream);
}
