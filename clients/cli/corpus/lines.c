// Finds the endings of lines.
#include "clients/cli/corpus/lines.h"

#include "clients/cli/output.h"

#define SEARCH_SIZE 1024 // so that a file with no LF is not searched to its end for each line

size_t td_line_size(td_text text)
{
    for (size_t at = 0; at < text.size; at += SEARCH_SIZE) {
        const size_t size = TD_MIN(text.size - at, SEARCH_SIZE);
        const char *start = text.data + at;
        const char *lf = memchr(start, '\n', size);
        const char *cr = memchr(start, '\r', lf ? (size_t)(lf - start) : size);

        if (cr || lf) {
            return (size_t)((cr ? cr : lf) - text.data);
        }
    }
    return text.size;
}

bool td_is_blank(td_text text)
{
    for (size_t i = 0; i < text.size; i++) {
        if (!td_is_one_of(text.data[i], " \t\f\v")) {
            return false;
        }
    }
    return true;
}

td_status td_lines_next(td_line *line, td_lines *lines, td_error *error)
{
    td_stream *stream = lines->stream;
    size_t size = 0;
    td_text held;

    *line = (td_line){.text = {"", 0}};
    TD_TRY(td_stream_peek(&held, stream, error));
    td_stream_take(stream, lines->follows_cr && held.size > 0 && held.data[0] == '\n');
    for (;;) {
        held = td_stream_held(stream);
        size += td_line_size(td_text_after(held, size));
        line->is_too_long |= size > lines->longest;
        if (size < held.size || stream->has_ended) {
            break;
        }
        if (line->is_too_long) {
            td_stream_take(stream, size);
            size = 0;
        }
        TD_TRY(td_stream_more(stream, error));
    }

    const bool has_ending = size < held.size;
    if (has_ending || size > 0 || line->is_too_long) {
        line->text = td_without_marks((td_text){held.data, line->is_too_long ? 0 : size});
        line->number = ++lines->number;
    }
    lines->follows_cr = has_ending && held.data[size] == '\r';
    td_stream_take(stream, size + has_ending);
    return TD_OK;
}
