// Feeds libarchive from a stream, and notices the cuts that it takes for an end.
#include "clients/cli/corpus/archive.h"

#include <archive.h>
#include <archive_entry.h>

static la_ssize_t read_source(struct archive *library, void *context, const void **bytes)
{
    td_archive *archive = context;
    td_text held;

    if (td_stream_peek(&held, archive->member.source, &archive->failure) != TD_OK) {
        archive_set_error(library, EIO, "the source failed");
        return ARCHIVE_FATAL;
    }
    td_stream_take(archive->member.source, held.size);
    archive->delivered += held.size;
    *bytes = held.data;
    return (la_ssize_t)held.size;
}

static la_int64_t seek_source(struct archive *library, void *context, la_int64_t offset, int whence)
{
    const td_archive *archive = context;
    const int64_t position = td_stream_seek(archive->member.source, offset, whence);

    (void)library;
    return position < 0 ? ARCHIVE_FATAL : position;
}

static td_status fail(const td_archive *archive, td_error *error)
{
    const char *cause = archive_error_string(archive->library);

    if (archive->failure.status != TD_OK) {
        *error = archive->failure;
        return error->status;
    }
    cause = cause ? cause : "it ends too soon";
    if (strstr(cause, "requires too much memory")) {
        return td_fail(error, TD_TOO_LARGE, "is compressed with zstd --long");
    }
    if (strcasestr(cause, "passphrase") || strcasestr(cause, "encrypt")) {
        return td_fail(error, TD_INVALID_ARGUMENT, "is encrypted; unpack it");
    }
    return td_fail(error, TD_INVALID_ARGUMENT, "is cut short or damaged (%.200s)", cause);
}

// A decompressor stops at bytes that it does not know, and tar at the end of any member.
static td_status check_end(const td_archive *archive, td_error *error)
{
    struct archive *library = archive->library;
    const bool is_tar = (archive_format(library) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR;

    if (archive->failure.status != TD_OK) {
        return fail(archive, error);
    }
    if (is_tar && archive_filter_bytes(library, 0) == archive_read_header_position(library)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "is cut short: the archive has no end mark");
    }
    if (archive->is_compressed_file) {
        td_text rest;

        TD_TRY(td_stream_peek(&rest, archive->member.source, error));
        if (rest.size > 0 || (uint64_t)archive_filter_bytes(library, -1) < archive->delivered) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "is cut short or damaged (other bytes follow its compressed data)");
        }
    }
    return TD_OK;
}

static td_status fill_from_member(td_stream *stream, td_error *error)
{
    const td_archive *archive = TD_CONTAINER_OF(stream, td_archive, member);
    char *room = td_stream_space(stream);

    if (!room) {
        return td_fail_memory(error);
    }
    const la_ssize_t size = archive_read_data(archive->library, room, TD_BLOCK_SIZE);
    if (size < 0) {
        return fail(archive, error);
    }
    stream->bytes.size += (size_t)size;
    stream->has_ended = size == 0;
    return size == 0 && archive->is_compressed_file ? check_end(archive, error) : TD_OK;
}

// The filters are named one by one, because some of the others would run a program.
static void support_compression(struct archive *library)
{
    archive_read_support_filter_bzip2(library);
    archive_read_support_filter_compress(library);
    archive_read_support_filter_lz4(library);
    archive_read_support_filter_lzma(library);
    archive_read_support_filter_xz(library);
    archive_read_support_filter_zstd(library);
    archive_read_support_format_raw(library);
    archive_read_support_format_empty(library);
}

static void support_archives(struct archive *library)
{
    archive_read_support_format_tar(library);
    archive_read_support_format_zip(library);
    archive_read_set_format_option(library, "tar", "read_concatenated_archives", "1");
    archive_read_set_format_option(library, "tar", "mac-ext", NULL);
}

td_status td_archive_open(td_archive *archive, td_stream *source, bool is_compressed_file,
                          td_error *error)
{
    struct archive *library = archive_read_new();

    *archive = (td_archive){
        .member = {.fill = fill_from_member, .source = source, .to = td_stream_position(source)},
        .library = library,
        .is_compressed_file = is_compressed_file,
    };
    if (!library) {
        return td_fail_memory(error);
    }
    (is_compressed_file ? support_compression : support_archives)(library);
    archive_read_set_callback_data(library, archive);
    archive_read_set_read_callback(library, read_source);
    if (source->is_seekable && !is_compressed_file) {
        archive_read_set_seek_callback(library, seek_source);
    }
    if (archive_read_open1(library) != ARCHIVE_OK) {
        return fail(archive, error);
    }
    return is_compressed_file && archive_filter_code(library, 0) == ARCHIVE_FILTER_NONE
               ? fail(archive, error)
               : TD_OK;
}

void td_archive_close(td_archive *archive)
{
    archive_read_free(archive->library);
    td_stream_free(&archive->member);
}

td_status td_archive_next(td_member *member, td_archive *archive, td_error *error)
{
    td_stream *stream = &archive->member;
    struct archive_entry *entry;

    *member = (td_member){0};
    do {
        const int result = archive_read_next_header(archive->library, &entry);

        if (result == ARCHIVE_EOF) {
            return check_end(archive, error);
        }
        if (result != ARCHIVE_OK && result != ARCHIVE_WARN) { // a warning is of a name or a time
            return fail(archive, error);
        }
        member->is_link = archive_entry_filetype(entry) == AE_IFLNK ||
                          (archive_entry_hardlink(entry) && archive_entry_size(entry) == 0);
    } while (archive_entry_filetype(entry) != AE_IFREG && !member->is_link);

    const char *path = archive_entry_pathname(entry);
    member->path = path ? path : "?";
    stream->bytes.size = stream->taken = 0;
    stream->from = stream->to;
    stream->has_ended = false;
    return TD_OK;
}
