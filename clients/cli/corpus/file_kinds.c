// The kinds of file, how each is recognized, and the program that converts it.
#include "clients/cli/corpus/file_kinds.h"

#include <string.h>
#include <strings.h>

#include "clients/cli/corpus/suggest.h"
#include "clients/cli/output.h"
#include "clients/cli/shell.h"
#include "proto/core/utf8.h"

// awk gives a last line its ending, so that it does not join the first line of the next file.
#define ONE_FILE "gzip -dcf | awk 1"
#define TAR "tar -xf - --exclude '._*' --to-command '" ONE_FILE "'"
#define SEEKABLE_INPUT "f=sys.stdin.buffer; f=f if f.seekable() else io.BytesIO(f.read()); "
#define ZIP                                                                                        \
    "python3 -c 'import io,sys,zipfile; " SEEKABLE_INPUT "z=zipfile.ZipFile(f); "                  \
    "sys.stdout.buffer.writelines(l.rstrip(b\"\\n\")+b\"\\n\" for n in z.namelist() "              \
    "if not n.startswith(\"__MACOSX/\") for l in z.open(n))'"
#define PYARROW(module, batches)                                                                   \
    "python3 -c 'import io,json,sys,pyarrow." module " as p; " SEEKABLE_INPUT                      \
    "sys.stdout.writelines(json.dumps(r,default=str)+\"\\n\" for b in " batches                    \
    " for r in b.to_pylist())'"
#define JSON_ARRAY                                                                                 \
    "python3 -c 'import json,sys; sys.stdout.writelines(json.dumps({\"text\": r} "                 \
    "if isinstance(r,str) else r)+\"\\n\" for r in json.load(sys.stdin.buffer))'"
#define SAVE_AS "; save it as JSON Lines or as plain text"

typedef enum {
    SAME_FILE,   // the filter gives the file that was compressed or encoded
    MANY_FILES,  // the lines of all that it holds
    JSON_RECORDS // JSON Lines
} outcome;

typedef struct {
    const char *signature;
    size_t size;
    const char *what;
    const char *filter; // NULL if there is none
    outcome gives;
    size_t offset;
} kind;

#define BYTES(literal) literal, sizeof(literal) - 1

// The first row that matches decides.
static const kind kinds[] = {
    {BYTES("\x1F\x8B"), "compressed with gzip", .filter = "gzip -dc"},
    {BYTES("\x1F\x9D"), "compressed", .filter = "gzip -dc"},
    {BYTES("\x28\xB5\x2F\xFD"), "compressed with zstd", .filter = "zstd -dc --long=31"},
    {BYTES("\x50\x2A\x4D\x18"), "compressed with zstd", .filter = "zstd -dc --long=31"},
    {BYTES("\xFD\x37zXZ"), "compressed with xz", .filter = "xz -dc"},
    {BYTES("\x5D\0\0"), "compressed with lzma", .filter = "xz -dc"},
    {BYTES("1AY&SY"), "compressed with bzip2", .filter = "bzip2 -dc", .offset = 4},
    {BYTES("\x04\x22\x4D\x18"), "compressed with lz4", .filter = "lz4 -dc"},
    {BYTES("ustar\0"), "a tar archive", TAR, MANY_FILES, .offset = 257},
    {BYTES("ustar  \0"), "a tar archive", TAR, MANY_FILES, .offset = 257},
    {BYTES("[Content_Types].xml"), "an office document" SAVE_AS, .offset = 30},
    {BYTES("mimetypeapplication/"), "an office document" SAVE_AS, .offset = 30},
    {BYTES("\xD0\xCF\x11\xE0"), "an office document" SAVE_AS, .filter = NULL},
    {BYTES("PK\3\4"), "a zip archive", ZIP, .gives = MANY_FILES},
    {BYTES("7z\xBC\xAF"), "a 7z archive; unpack it", .filter = NULL},
    {BYTES("Rar!\x1A"), "a RAR archive; unpack it", .filter = NULL},
    {BYTES("PAR1\x15"), "Parquet, which Python's pyarrow reads",
     PYARROW("parquet", "p.ParquetFile(f).iter_batches()"), .gives = JSON_RECORDS},
    {BYTES("ARROW1\0"), "an Arrow file, which Python's pyarrow reads",
     PYARROW("ipc", "p.open_file(f).read_all().to_batches()"), .gives = JSON_RECORDS},
    {BYTES("\xFF\xFF\xFF\xFF"), "an Arrow stream, which Python's pyarrow reads",
     PYARROW("ipc", "p.open_stream(f)"), .gives = JSON_RECORDS},
    {BYTES("%PDF-"), "a PDF" SAVE_AS, .filter = NULL},
    {BYTES("SQLite format 3\0"), "an SQLite database" SAVE_AS, .filter = NULL},
    {BYTES("version https://git-lfs"), "a Git LFS pointer, and not the file that it stands for",
     .filter = NULL},
    {BYTES("\xFF\xFE\0\0"), "UTF-32", .filter = "iconv -f UTF-32 -t UTF-8"},
    {BYTES("\0\0\xFE\xFF"), "UTF-32", .filter = "iconv -f UTF-32 -t UTF-8"},
};

// These have no signature.
static const kind utf16_little = {.what = "UTF-16 with no byte-order mark",
                                  .filter = "iconv -f UTF-16LE -t UTF-8"};
static const kind utf16_big = {.what = "UTF-16 with no byte-order mark",
                               .filter = "iconv -f UTF-16BE -t UTF-8"};
static const kind office_document = {.what = "an office document" SAVE_AS};
static const kind other_binary = {.what = "not text" SAVE_AS};

// ---- Names ----

// `extensions` is a list such as "csv tsv".
static bool has_extension(td_text path, const char *extensions)
{
    while (*extensions) {
        const size_t size = strcspn(extensions, " ");

        if (path.size > size && path.data[path.size - size - 1] == '.' &&
            strncasecmp(path.data + path.size - size, extensions, size) == 0) {
            return true;
        }
        extensions += size + (extensions[size] == ' ');
    }
    return false;
}

bool td_is_named_as_json(td_text path)
{
    return has_extension(path, "jsonl ndjson json");
}

static td_text path_of(const td_corpus_options *options)
{
    return td_text_from(options->path ? options->path : "");
}

static td_text uncompressed_name(td_text path)
{
    if (has_extension(path, "gz z zst zstd xz lzma bz2 lz4")) {
        path.size = (size_t)((const char *)memrchr(path.data, '.', path.size) - path.data);
    }
    return path;
}

// Whether --format says that the input is plain text, whatever it looks like.
static bool is_taken_as_text(const td_corpus_options *options)
{
    return options->format != TD_CORPUS_JSONL && !options->is_format_guessed;
}

static td_status refuse(const td_buffer *command, const char *what, const char *done,
                        const td_corpus_options *options, td_error *error)
{
    if (command->failed) {
        return td_fail_memory(error);
    }
    return td_fail(error, TD_INVALID_ARGUMENT, "is %s. %s command scores %s:", what,
                   options->path ? "This" : "In the same pipe, this", done);
}

// ---- Binary files ----

static bool has_utf16_mark(td_text start)
{
    return start.size >= 2 &&
           (memcmp(start.data, "\xFF\xFE", 2) == 0 || memcmp(start.data, "\xFE\xFF", 2) == 0);
}

// The start may end within a character.
static bool is_utf8(td_text start)
{
    const size_t valid = td_utf8_valid_prefix(start.data, start.size);

    return valid == start.size ||
           td_utf8_next(start.data + valid, start.size - valid, &(size_t){0}) == TD_UTF8_INCOMPLETE;
}

static const kind *kind_of(td_text start, const td_corpus_options *options)
{
    const char *bytes = start.data;

    if (start.size >= 2 && memcmp(bytes, "PK", 2) == 0 &&
        has_extension(path_of(options), "xlsx docx pptx ods odt epub")) {
        return &office_document;
    }
    for (size_t i = 0; i < TD_COUNT(kinds); i++) {
        const kind *next = &kinds[i];
        if (start.size >= next->offset + next->size &&
            memcmp(bytes + next->offset, next->signature, next->size) == 0) {
            return next;
        }
    }
    if (start.size < 4 || has_utf16_mark(start)) {
        return NULL;
    }
    if (!bytes[0] == !bytes[2] && !bytes[1] == !bytes[3] && !bytes[0] != !bytes[1]) {
        return bytes[0] ? &utf16_little : &utf16_big;
    }
    start.size = TD_MIN(start.size, TD_SIGNATURE_SIZE);
    return options->is_format_guessed && memchr(bytes, '\0', start.size) && !is_utf8(start)
               ? &other_binary
               : NULL;
}

td_status td_refuse_binary(td_buffer *command, td_text start, const td_corpus_options *options,
                           td_error *error)
{
    const kind *found = kind_of(start, options);

    if (!found) {
        return TD_OK;
    }
    if (!found->filter) {
        return td_fail(error, TD_INVALID_ARGUMENT, "is %s", found->what);
    }
    td_suggest_filter(command, found->filter, options);

    // Only its name tells what a compressed file holds. The next run looks at the content.
    const td_text name = uncompressed_name(path_of(options));
    const bool reads_name = found->gives == SAME_FILE && !is_taken_as_text(options);
    outcome gives = found->gives;
    if (gives == SAME_FILE && has_extension(name, "tar tgz tbz tbz2 txz tzst")) {
        td_suggest_filter(command, TAR, options);
        gives = MANY_FILES;
    } else if (reads_name && has_extension(name, "csv tsv")) {
        td_suggest_table_filter(command, &(td_table_shape){.has_quoting = true, .has_header = true},
                                "utf-8-sig", options);
        gives = JSON_RECORDS;
    }
    const bool is_jsonl = gives == JSON_RECORDS || (reads_name && td_is_named_as_json(name));
    td_suggest_score(command, (td_flag_changes){.is_jsonl = is_jsonl}, options);
    return refuse(command, found->what, gives == MANY_FILES ? "its files, one after another" : "it",
                  options, error);
}

// ---- Text in other layouts ----

static td_text without_space(td_text text)
{
    while (text.size > 0 && td_is_one_of(text.data[0], " \t\r\n")) {
        text = (td_text){text.data + 1, text.size - 1};
    }
    return text;
}

// Whether the text is `opening`, any white space, and one of `next`.
static bool opens_with(td_text text, char opening, const char *next)
{
    text = without_space(text);
    if (text.size == 0 || text.data[0] != opening) {
        return false;
    }
    text = without_space((td_text){text.data + 1, text.size - 1});
    return text.size > 0 && td_is_one_of(text.data[0], next);
}

bool td_starts_as_record(td_text line)
{
    return opens_with(line, '{', "\"");
}

static td_status refuse_table(td_buffer *command, const td_table_shape *shape, const char *encoding,
                              const td_corpus_options *options, td_error *error)
{
    const td_number_text number = td_count_text((int64_t)shape->column + 1);
    const td_text field = shape->has_header ? shape->column_name : td_text_from(number.text);
    char what[256];
    char done[128];

    td_suggest_table_filter(command, shape, encoding, options);
    td_suggest_score(
        command, (td_flag_changes){true, field, .needs_other_into = shape->has_reserved}, options);
    snprintf(what, sizeof what, "a table (%s)%s%s. To score its lines as text, give --format lines",
             shape->delimiter == '\t' ? "TSV" : "CSV", shape->has_header ? "" : " with no header",
             strcmp(encoding, "cp1252") == 0 ? " that is not UTF-8, and may be Windows-1252" : "");
    snprintf(done, sizeof done, "its column \"%.*s\"", (int)TD_MIN(field.size, 80), field.data);
    return refuse(command, what, done, options, error);
}

td_status td_refuse_layout(td_buffer *command, td_text start, bool is_utf16,
                           const td_corpus_options *options, td_error *error)
{
    if (is_taken_as_text(options)) {
        return TD_OK;
    }
    start = without_space(start);
    if (opens_with(start, '[', "{\"")) {
        td_suggest_filter(command, JSON_ARRAY, options);
        td_suggest_score(command, (td_flag_changes){.is_jsonl = true}, options);
        return refuse(command, "a JSON array, and not JSON Lines", "its items", options, error);
    }
    if (td_starts_as_record(start) && (start.data[1] == '\n' || start.data[1] == '\r')) {
        if (is_utf16) {
            td_suggest_filter(command, "iconv -f UTF-16 -t UTF-8", options);
        }
        td_suggest_filter(command, "jq -c .", options);
        td_suggest_score(command, (td_flag_changes){.is_jsonl = true}, options);
        return refuse(command, "JSON with several lines to a record", "it", options, error);
    }
    if (td_starts_as_record(start)) {
        return TD_OK;
    }

    const td_table_shape shape =
        td_table_shape_of(start, options->field ? options->field : TD_DEFAULT_FIELD, options->into);
    if (!shape.is_evident && !has_extension(path_of(options), "csv tsv")) {
        return TD_OK;
    }
    const char *encoding = is_utf16 ? "utf-16" : is_utf8(start) ? "utf-8-sig" : "cp1252";
    return refuse_table(command, &shape, encoding, options, error);
}

td_status td_refuse_folder(td_buffer *command, const td_corpus_options *options, td_error *error)
{
    td_write(command, options->path[0] == '/' ? "find -L " : "find -L ./");
    td_shell_word(command, path_of(options));
    td_write(command, " -mindepth 1 -name '.*' -prune -o -type f -print0 | LC_ALL=C sort -z | "
                      "xargs -0rn1 sh -c '< \"$0\" " ONE_FILE "' | ");
    td_suggest_score(command, (td_flag_changes){0}, options);
    return refuse(command, "a folder", "its files, one after another", options, error);
}
