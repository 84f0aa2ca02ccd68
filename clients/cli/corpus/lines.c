// Decodes a stream, and splits it into lines.
#include "clients/cli/corpus/lines.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#define MARK "\uFEFF"

// A broken code unit becomes a byte that is not UTF-8, so that only its line is bad.
static void convert(td_lines *lines)
{
    char *in = lines->raw;

    while (lines->raw_size > 0) {
        char block[1 << 12];
        char *out = block;
        size_t room = sizeof block;
        const bool stopped =
            iconv(lines->converter, &in, &lines->raw_size, &out, &room) == (size_t)-1;
        const int cause = stopped ? errno : 0;

        td_buffer_append(&lines->decoded, block, sizeof block - room);
        if (cause == EINVAL && !lines->has_ended) {
            break;
        }
        if (stopped && cause != E2BIG) {
            const size_t unit = TD_MIN(lines->raw_size, 2);
            td_buffer_append(&lines->decoded, "\xFF", 1);
            in += unit;
            lines->raw_size -= unit;
        }
    }
    memmove(lines->raw, in, lines->raw_size);
}

static bool has_input(const td_lines *lines)
{
    return poll(&(struct pollfd){.fd = lines->descriptor, .events = POLLIN}, 1, 0) > 0;
}

static td_status read_more(td_lines *lines, td_error *error)
{
    const ssize_t size =
        read(lines->descriptor, lines->raw + lines->raw_size, sizeof lines->raw - lines->raw_size);

    if (size < 0) {
        return errno == EAGAIN || errno == EINTR
                   ? TD_OK
                   : td_fail(error, TD_NOT_FOUND, "cannot read %s: %s", lines->name,
                             strerror(errno));
    }
    lines->has_ended = size == 0;
    lines->raw_size += (size_t)size;
    lines->bytes_read += (size_t)size;
    return TD_OK;
}

static td_status decode(td_lines *lines, td_error *error)
{
    td_buffer *decoded = &lines->decoded;

    if (lines->taken > 0) {
        decoded->size -= lines->taken;
        memmove(decoded->data, decoded->data + lines->taken, decoded->size);
        lines->taken = 0;
    }
    if (lines->is_utf16) {
        convert(lines);
    } else {
        td_buffer_append(decoded, lines->raw, lines->raw_size);
        lines->raw_size = 0;
    }
    return decoded->failed ? td_fail_memory(error) : TD_OK;
}

td_status td_lines_peek(td_read *read, td_text *start, td_lines *lines, size_t size,
                        td_error *error)
{
    while (lines->raw_size < size && !lines->has_ended &&
           !memchr(lines->raw, '\n', lines->raw_size)) {
        if (!has_input(lines)) {
            *read = TD_READ_LATER;
            return TD_OK;
        }
        TD_TRY(read_more(lines, error));
    }
    *start = (td_text){lines->raw, lines->raw_size};
    *read = TD_READ_ITEM;
    return TD_OK;
}

td_status td_lines_start(td_lines *lines, td_error *error)
{
    const char *raw = lines->raw;

    if (lines->raw_size >= 2 &&
        (memcmp(raw, "\xFF\xFE", 2) == 0 || memcmp(raw, "\xFE\xFF", 2) == 0)) {
        lines->converter = iconv_open("UTF-8", raw[0] == '\xFF' ? "UTF-16LE" : "UTF-16BE");
        if ((intptr_t)lines->converter == -1) {
            return td_fail(error, TD_UNSUPPORTED,
                           "%s is UTF-16, which this system cannot convert; save it as UTF-8",
                           lines->name);
        }
        lines->is_utf16 = true;
    }
    return decode(lines, error);
}

// Returns whether the line's ending is at hand. It then follows the `scanned` bytes.
static bool find_ending(td_lines *lines)
{
    const char *data = lines->decoded.data;
    const size_t size = lines->decoded.size;

    if (lines->follows_cr && lines->taken < size) {
        lines->taken += data[lines->taken] == '\n';
        lines->follows_cr = false;
    }
    size_t at = lines->taken + lines->scanned;
    while (at < size && data[at] != '\n' && data[at] != '\r') {
        at++;
    }
    lines->scanned = at - lines->taken;
    if (lines->scanned > lines->longest || lines->is_skipping) {
        lines->is_skipping = true;
        lines->taken = at;
        lines->scanned = 0;
    }
    return at < size;
}

static td_line take(td_lines *lines, bool has_ending)
{
    td_line line = {
        .text = {lines->decoded.data + lines->taken, lines->scanned},
        .number = ++lines->number,
        .is_too_long = lines->is_skipping,
    };

    lines->follows_cr = has_ending && line.text.data[line.text.size] == '\r';
    lines->taken += lines->scanned + has_ending;
    lines->scanned = 0;
    lines->is_skipping = false;
    // Files that were joined have marks on later lines too.
    while (line.text.size >= strlen(MARK) && memcmp(line.text.data, MARK, strlen(MARK)) == 0) {
        line.text = (td_text){line.text.data + strlen(MARK), line.text.size - strlen(MARK)};
    }
    return line;
}

td_status td_lines_next(td_read *read, td_line *line, td_lines *lines, td_error *error)
{
    for (;;) {
        const bool has_ending = find_ending(lines);

        if (has_ending || (lines->has_ended && (lines->scanned > 0 || lines->is_skipping))) {
            *line = take(lines, has_ending);
            *read = TD_READ_ITEM;
            return TD_OK;
        }
        if (lines->has_ended) {
            *read = TD_READ_END;
            return TD_OK;
        }
        if (!has_input(lines)) {
            *read = TD_READ_LATER;
            return TD_OK;
        }
        TD_TRY(read_more(lines, error));
        TD_TRY(decode(lines, error));
    }
}

td_text td_lines_from(const td_lines *lines, td_line line)
{
    const char *end = lines->decoded.data + lines->decoded.size;

    return (td_text){line.text.data, (size_t)(end - line.text.data)};
}

uint64_t td_lines_position(const td_lines *lines)
{
    return lines->bytes_read - TD_MIN(lines->decoded.size - lines->taken, lines->bytes_read);
}

void td_lines_free(td_lines *lines)
{
    if (lines->is_utf16) {
        iconv_close(lines->converter);
    }
    td_buffer_free(&lines->decoded);
}
