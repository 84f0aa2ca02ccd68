// Quoting for a POSIX shell.
#include "clients/cli/shell.h"

#include <ctype.h>

#include "clients/cli/output.h"

static bool is_bare(td_text word)
{
    for (size_t i = 0; i < word.size; i++) {
        if (!isalnum((unsigned char)word.data[i]) && !td_is_one_of(word.data[i], "_-./:,")) {
            return false;
        }
    }
    return word.size > 0;
}

static bool is_printable(td_text word)
{
    while (word.size > 0) {
        if (!td_take_character(&word).is_plain) {
            return false;
        }
    }
    return true;
}

void td_shell_word(td_buffer *command, td_text word)
{
    if (is_bare(word)) {
        td_buffer_append(command, word.data, word.size);
        return;
    }
    const bool needs_escapes = !is_printable(word);

    td_write(command, needs_escapes ? "$'" : "'");
    for (size_t i = 0; i < word.size; i++) {
        const unsigned char byte = (unsigned char)word.data[i];

        if (needs_escapes && (!isprint(byte) || byte == '\\' || byte == '\'')) {
            td_write_format(command, "\\%03o", byte);
        } else if (byte == '\'') {
            td_write(command, "'\\''");
        } else {
            td_buffer_append(command, &byte, 1);
        }
    }
    td_write(command, "'");
}
