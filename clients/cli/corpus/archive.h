// The members of a tar or zip archive, or the one member of a compressed file, with libarchive.
#ifndef TD_CLI_CORPUS_ARCHIVE_H
#define TD_CLI_CORPUS_ARCHIVE_H

#include "clients/cli/corpus/stream.h"

typedef struct {
    td_stream member; // the bytes of the current one
    struct archive *library;
    bool is_compressed_file;
    uint64_t delivered; // bytes of the source
    td_error failure;   // of the source
} td_archive;

typedef struct {
    const char *path; // NULL after the last. It lives until the next
    bool is_link;     // it has no bytes of its own
} td_member;

// The caller closes it even after a failure. A zstd file whose window is past the library's limit
// fails with TD_TOO_LARGE, here or at its first bytes.
td_status td_archive_open(td_archive *archive, td_stream *source, bool is_compressed_file,
                          td_error *error);
void td_archive_close(td_archive *archive);

// Passes over folders and devices. At the end it fails if the source was cut short.
td_status td_archive_next(td_member *member, td_archive *archive, td_error *error);

#endif
