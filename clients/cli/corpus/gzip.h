// What a gzip stream decompresses to. This uses zlib, because libarchive does not check gzip's CRC,
// and so would pass a damaged file on as other text.
#ifndef TD_CLI_CORPUS_GZIP_H
#define TD_CLI_CORPUS_GZIP_H

#define ZLIB_CONST
#include <zlib.h>

#include "clients/cli/corpus/stream.h"

typedef struct {
    td_stream stream;
    z_stream inflater;
    bool is_in_member; // a file may be several, joined
} td_gzip_stream;

td_status td_gzip_open(td_gzip_stream *gzip, td_stream *source, td_error *error);
void td_gzip_close(td_gzip_stream *gzip);

#endif
