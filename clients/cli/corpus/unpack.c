// Stacks a stream on the file for each layer of compression, and visits the members of archives.
#include "clients/cli/corpus/unpack.h"

#include <fcntl.h>
#include <unistd.h>

#include "clients/cli/corpus/archive.h"
#include "clients/cli/corpus/file_kinds.h"
#include "clients/cli/corpus/gzip.h"
#include "clients/cli/corpus/suggest.h"
#include "clients/cli/corpus/text/text_file.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"

#define MOST_LAYERS 8 // an archive can hold itself

typedef struct {
    td_reading *reading;
    td_buffer *command;
    const td_corpus_file *file;
    bool is_named; // the error has its file's name
} unpacking;

typedef struct {
    td_stream *stream;
    const char *path; // of the file or the member; NULL for standard input
    td_text name;     // the same, without the extensions of the layers so far
    int depth;
    bool is_one_of_several;
} layer;

static td_status read_layer(unpacking *self, layer at, td_error *error);

// Only a file as it is stored can be given to another program.
static td_status suggest(unpacking *self, layer at, const char *filter, bool gives_jsonl,
                         td_error *error)
{
    const td_error reason = *error;

    if (at.depth > 0) {
        return td_fail(error, reason.status, "%.600s; unpack it first", reason.message);
    }
    if (self->command->size == 0) {
        td_suggest_command(self->command, filter, gives_jsonl, at.path, self->reading->options);
    }
    if (self->file->is_in_folder && reason.status == TD_UNSUPPORTED) {
        return reason.status;
    }
    return td_fail(error, reason.status, "%.600s. %s command reads it:", reason.message,
                   at.path ? "This" : "In the same pipe, this");
}

static layer uncompressed(layer at, td_stream *stream)
{
    at.stream = stream;
    at.name = td_uncompressed_name(at.name);
    at.depth++;
    return at;
}

static td_status read_gzip(unpacking *self, layer at, td_error *error)
{
    td_gzip_stream gzip;

    TD_TRY(td_gzip_open(&gzip, at.stream, error));
    const td_status status = read_layer(self, uncompressed(at, &gzip.stream), error);
    td_gzip_close(&gzip);
    return status;
}

static td_status read_compressed(unpacking *self, layer at, td_archive *archive, td_error *error)
{
    td_member member;

    TD_TRY(td_archive_next(&member, archive, error));
    return member.path ? read_layer(self, uncompressed(at, &archive->member), error) : TD_OK;
}

static td_status name_failure(td_status status, unpacking *self, const char *path, td_error *error)
{
    if (status == TD_OK || status == TD_OUT_OF_MEMORY || self->is_named) {
        return status;
    }
    const td_error failure = *error;
    self->is_named = true;
    return td_fail(error, status, "%.300s %s", path ? path : "standard input", failure.message);
}

// For a file that is no corpus, and that the user did not name.
static td_status note_refusal(td_status status, unpacking *self, layer at, td_error *error)
{
    if (status != TD_UNSUPPORTED) {
        return status;
    }
    td_error problem;

    td_error_set(&problem, status, "the file %s", error->message);
    self->reading->file = at.path;
    self->reading->stream = at.stream;
    return td_reading_emit(self->reading, &(td_document){.origin = TD_FROM_FILE, .line = 1},
                           (td_text){0}, &problem, error);
}

static td_status read_member(unpacking *self, layer at, td_archive *archive, td_member member,
                             td_error *error)
{
    const char *inner = member.path + (strncmp(member.path, "./", 2) == 0 ? 2 : 0);
    char *path = td_format("%s%s%s", at.path ? at.path : "", at.path ? "/" : "", inner);

    if (!path) {
        return td_fail_memory(error);
    }
    at = (layer){&archive->member, path, td_text_from(path), at.depth + 1, true};

    td_status status = member.is_link
                           ? td_fail(error, TD_UNSUPPORTED, "is a link, with no text of its own")
                           : read_layer(self, at, error);
    status = name_failure(note_refusal(status, self, at, error), self, path, error);
    td_free(path);
    return status;
}

static td_status read_members(unpacking *self, layer at, td_archive *archive, td_error *error)
{
    bool has_any = false;
    td_member member;

    for (;;) {
        TD_TRY(td_archive_next(&member, archive, error));
        if (!member.path) {
            break;
        }
        if (!td_is_hidden(member.path)) {
            has_any = true;
            TD_TRY(read_member(self, at, archive, member, error));
        }
    }
    // A checksum of what holds the archive comes only at its end.
    while (at.depth > 0 && !at.stream->has_ended) {
        td_stream_take(at.stream, td_stream_held(at.stream).size);
        TD_TRY(td_stream_more(at.stream, error));
    }
    return has_any
               ? TD_OK
               : td_fail(error, TD_UNSUPPORTED, "is an archive with no file, or only hidden ones");
}

static td_status read_with_libarchive(unpacking *self, layer at, bool is_compressed_file,
                                      td_error *error)
{
    td_archive archive;
    td_status status = td_archive_open(&archive, at.stream, is_compressed_file, error);

    if (status == TD_OK) {
        status = (is_compressed_file ? read_compressed : read_members)(self, at, &archive, error);
    }
    td_archive_close(&archive);
    if (status == TD_TOO_LARGE) {
        error->status = TD_INVALID_ARGUMENT;
        return self->is_named ? error->status
                              : suggest(self, at, "zstd -dc --long=31", false, error);
    }
    return status;
}

static td_status await_signature(td_stream *stream, td_error *error)
{
    for (td_text start = td_stream_held(stream);
         start.size < TD_SIGNATURE_SIZE && !stream->has_ended &&
         !memchr(start.data, '\n', start.size);
         start = td_stream_held(stream)) {
        TD_TRY(td_stream_more(stream, error));
    }
    return TD_OK;
}

static td_status read_layer(unpacking *self, layer at, td_error *error)
{
    if (at.depth > MOST_LAYERS) {
        return td_fail(error, TD_INVALID_ARGUMENT, "is packed more than %d times over",
                       MOST_LAYERS);
    }
    TD_TRY(await_signature(at.stream, error));

    const td_file_kind kind =
        td_file_kind_of(td_stream_held(at.stream), at.name, self->reading->options);
    switch (kind.class) {
    case TD_FILE_GZIP:
        return read_gzip(self, at, error);
    case TD_FILE_COMPRESSED:
    case TD_FILE_ARCHIVE:
        return read_with_libarchive(self, at, kind.class == TD_FILE_COMPRESSED, error);
    case TD_FILE_UNREADABLE:
        td_error_set(error, TD_UNSUPPORTED, "is %s", kind.what);
        return kind.converter ? suggest(self, at, kind.converter, true, error) : TD_UNSUPPORTED;
    default:
        self->reading->file = !at.is_one_of_several ? NULL : at.path ? at.path : "-";
        return td_read_text_file(self->reading, at.stream, at.name, error);
    }
}

td_status td_unpack_file(td_reading *reading, td_buffer *command, const td_corpus_file *file,
                         bool is_one_of_several, td_error *error)
{
    const char *path = file->path;
    // Opening a named pipe must not wait for its writer, or nothing could stop the reader.
    const int descriptor = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : STDIN_FILENO;

    if (descriptor < 0) {
        return td_fail(error, TD_NOT_FOUND, "cannot read %.600s: %s", path, strerror(errno));
    }
    unpacking self = {reading, command, file, .is_named = false};
    td_file_stream source = td_file_stream_of(descriptor, reading->handoff);
    const layer at = {&source.stream, path, td_text_from(path ? path : ""), 0, is_one_of_several};

    td_status status = read_layer(&self, at, error);
    if (file->is_in_folder) {
        status = note_refusal(status, &self, at, error);
    }
    td_stream_free(&source.stream);
    if (path) {
        close(descriptor);
    }
    reading->file = NULL;
    reading->stream = NULL;
    return name_failure(status, &self, path, error);
}
