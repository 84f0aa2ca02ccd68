// Byte-order marks, and the one call of iconv.
#include "clients/cli/encoding.h"

#include <errno.h>
#include <strings.h>

#include "clients/cli/output.h"

#define UTF8_MARK "\uFEFF"

const char *td_marked_encoding(td_text start)
{
    static const struct {
        td_text mark;
        const char *encoding;
    } marks[] = {
        {{UTF8_MARK, 3}, "UTF-8"},         {{"\xFF\xFE\0\0", 4}, "UTF-32LE"},
        {{"\0\0\xFE\xFF", 4}, "UTF-32BE"}, {{"\xFF\xFE", 2}, "UTF-16LE"},
        {{"\xFE\xFF", 2}, "UTF-16BE"},
    };

    for (size_t i = 0; i < TD_COUNT(marks); i++) {
        if (td_starts_with(start, marks[i].mark)) {
            return marks[i].encoding;
        }
    }
    return NULL;
}

td_text td_without_marks(td_text text)
{
    const size_t size = strlen(UTF8_MARK);

    while (text.size >= size && memcmp(text.data, UTF8_MARK, size) == 0) {
        text = td_text_after(text, size);
    }
    return text;
}

static bool is_of_family(const char *encoding, const char *family)
{
    return strncasecmp(encoding, family, strlen(family)) == 0;
}

td_status td_decoder_open(td_decoder *decoder, const char *encoding, td_error *error)
{
    *decoder = (td_decoder){
        .converter = iconv_open("UTF-8", encoding),
        .unit = is_of_family(encoding, "UTF-32")   ? 4
                : is_of_family(encoding, "UTF-16") ? 2
                                                   : 1,
    };
    if ((intptr_t)decoder->converter == -1) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "this system has no encoding '%.60s'. 'iconv -l' lists the names, such as "
                       "windows-1252, latin1 and shift_jis",
                       encoding);
    }
    return TD_OK;
}

void td_decoder_close(td_decoder *decoder)
{
    iconv_close(decoder->converter);
}

size_t td_decode(td_buffer *out, const td_decoder *decoder, td_text bytes, bool is_last)
{
    char *in = (char *)bytes.data;
    size_t left = bytes.size;

    // A last call with no input makes the converter give up a letter that an accent might follow.
    for (bool is_flushed = !is_last; left > 0 || !is_flushed;) {
        char block[1 << 14];
        char *end = block;
        size_t room = sizeof block;

        is_flushed |= left == 0;
        const size_t result = iconv(decoder->converter, left > 0 ? &in : NULL, &left, &end, &room);
        const int cause = result == (size_t)-1 ? errno : 0;

        td_buffer_append(out, block, sizeof block - room);
        if (cause == EINVAL && !is_last) {
            break;
        }
        if (cause != 0 && cause != E2BIG) {
            const size_t skipped = TD_MIN(left, decoder->unit);

            td_buffer_append(out, "\xFF", 1);
            in += skipped;
            left -= skipped;
        }
    }
    return bytes.size - left;
}
