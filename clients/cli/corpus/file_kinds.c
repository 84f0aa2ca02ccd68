// The kinds of file, and how each is recognized.
#include "clients/cli/corpus/file_kinds.h"

#include <strings.h>

#include "clients/cli/encoding.h"
#include "clients/cli/output.h"
#include "proto/core/utf8.h"

#define PYARROW(module, batches)                                                                   \
    "python3 -c 'import io,json,sys,pyarrow." module " as p; "                                     \
    "f=sys.stdin.buffer; f=f if f.seekable() else io.BytesIO(f.read()); "                          \
    "sys.stdout.writelines(json.dumps(r,default=str)+\"\\n\" for b in " batches                    \
    " for r in b.to_pylist())'"
#define SAVE_AS "; save it as CSV, as JSON Lines or as plain text"
#define OFFICE_DOCUMENT "an office document" SAVE_AS

#define COMPRESSED_EXTENSIONS "gz z zst zstd xz lzma bz2 lz4"
#define ARCHIVE_EXTENSIONS "tar zip tgz tbz tbz2 txz tzst"
#define SHORTEST_COMPRESSED 10 // bytes; a file that is cut sooner may lack even its signature

#define BYTES(literal)                                                                             \
    {                                                                                              \
        literal, sizeof(literal) - 1                                                               \
    }
#define REFUSED(...)                                                                               \
    {                                                                                              \
        TD_FILE_UNREADABLE, .what = __VA_ARGS__                                                    \
    }

// The first row that matches decides.
static const struct {
    size_t offset;
    td_text signature;
    td_file_kind kind;
} kinds[] = {
    {0, BYTES("\x1F\x8B"), {.class = TD_FILE_GZIP}},
    {0, BYTES("\x1F\x9D"), {.class = TD_FILE_COMPRESSED}},         // compress
    {0, BYTES("\x28\xB5\x2F\xFD"), {.class = TD_FILE_COMPRESSED}}, // zstd
    {0, BYTES("\x50\x2A\x4D\x18"), {.class = TD_FILE_COMPRESSED}}, // pzstd
    {0, BYTES("\xFD\x37zXZ"), {.class = TD_FILE_COMPRESSED}},      // xz
    {0, BYTES("\x5D\0\0"), {.class = TD_FILE_COMPRESSED}},         // lzma
    {4, BYTES("1AY&SY"), {.class = TD_FILE_COMPRESSED}},           // bzip2
    {4, BYTES("\x17rE8P\x90"), {.class = TD_FILE_COMPRESSED}},     // bzip2, of nothing
    {0, BYTES("\x04\x22\x4D\x18"), {.class = TD_FILE_COMPRESSED}}, // lz4
    {257, BYTES("ustar\0"), {.class = TD_FILE_ARCHIVE}},
    {257, BYTES("ustar  \0"), {.class = TD_FILE_ARCHIVE}},
    {30, BYTES("[Content_Types].xml"), REFUSED(OFFICE_DOCUMENT)},
    {30, BYTES("mimetypeapplication/"), REFUSED(OFFICE_DOCUMENT)},
    {0, BYTES("\xD0\xCF\x11\xE0"), REFUSED(OFFICE_DOCUMENT)},
    {0, BYTES("PK\3\4"), {.class = TD_FILE_ARCHIVE}},
    {0, BYTES("7z\xBC\xAF"), REFUSED("a 7z archive; unpack it")},
    {0, BYTES("Rar!\x1A"), REFUSED("a RAR archive; unpack it")},
    {0, BYTES("PAR1\x15"),
     REFUSED("Parquet, which Python's pyarrow reads",
             PYARROW("parquet", "p.ParquetFile(f).iter_batches()"))},
    {0, BYTES("ARROW1\0"),
     REFUSED("an Arrow file, which Python's pyarrow reads",
             PYARROW("ipc", "p.open_file(f).read_all().to_batches()"))},
    {0, BYTES("\xFF\xFF\xFF\xFF"),
     REFUSED("an Arrow stream, which Python's pyarrow reads", PYARROW("ipc", "p.open_stream(f)"))},
    {0, BYTES("%PDF-"), REFUSED("a PDF" SAVE_AS)},
    {0, BYTES("SQLite format 3\0"), REFUSED("an SQLite database" SAVE_AS)},
    {0, BYTES("version https://git-lfs"),
     REFUSED("a Git LFS pointer, and not the file that it stands for")},
};

bool td_has_extension(td_text name, const char *extensions)
{
    while (*extensions) {
        const size_t size = strcspn(extensions, " ");

        if (name.size > size && name.data[name.size - size - 1] == '.' &&
            strncasecmp(name.data + name.size - size, extensions, size) == 0) {
            return true;
        }
        extensions += size + (extensions[size] == ' ');
    }
    return false;
}

td_text td_uncompressed_name(td_text name)
{
    if (td_has_extension(name, COMPRESSED_EXTENSIONS)) {
        name.size = (size_t)((const char *)memrchr(name.data, '.', name.size) - name.data);
    }
    return name;
}

// The start may end within a character.
static bool is_utf8(td_text start)
{
    const size_t valid = td_utf8_valid_prefix(start.data, start.size);

    return valid == start.size ||
           td_utf8_next(start.data + valid, start.size - valid, &(size_t){0}) == TD_UTF8_INCOMPLETE;
}

// For a file with no signature and no known encoding. Returns NULL if it may be UTF-8 text.
static const char *why_not_text(td_text start, const td_corpus_options *options)
{
    const char *bytes = start.data;

    if (start.size >= 4 && !bytes[0] == !bytes[2] && !bytes[1] == !bytes[3] &&
        !bytes[0] != !bytes[1]) {
        return bytes[0] ? "UTF-16 with no byte-order mark; add --encoding utf-16le"
                        : "UTF-16 with no byte-order mark; add --encoding utf-16be";
    }
    start.size = TD_MIN(start.size, TD_SIGNATURE_SIZE);
    return options->format == TD_FORMAT_AUTO && memchr(bytes, '\0', start.size) && !is_utf8(start)
               ? "not text" SAVE_AS
               : NULL;
}

td_file_kind td_file_kind_of(td_text start, td_text name, const td_corpus_options *options)
{
    if (td_starts_with(start, td_text_from("PK")) &&
        td_has_extension(name, "xlsx docx pptx ods odt epub")) {
        return (td_file_kind)REFUSED(OFFICE_DOCUMENT);
    }
    for (size_t i = 0; i < TD_COUNT(kinds); i++) {
        if (td_starts_with(td_text_after(start, kinds[i].offset), kinds[i].signature)) {
            return kinds[i].kind;
        }
    }
    if (td_has_extension(name, ARCHIVE_EXTENSIONS)) {
        return (td_file_kind){.class = TD_FILE_ARCHIVE};
    }
    if (td_has_extension(name, COMPRESSED_EXTENSIONS) && start.size < SHORTEST_COMPRESSED) {
        return (td_file_kind){.class = TD_FILE_COMPRESSED};
    }
    const char *what =
        options->encoding || td_marked_encoding(start) ? NULL : why_not_text(start, options);
    return (td_file_kind){what ? TD_FILE_UNREADABLE : TD_FILE_TEXT, .what = what};
}
