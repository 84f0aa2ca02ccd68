// Writes a shell pipeline.
#include "clients/cli/corpus/suggest.h"

#include <errno.h>

#include "clients/cli/output.h"
#include "clients/cli/shell.h"

static void add_word(td_buffer *command, const char *before, const char *word)
{
    td_write(command, before);
    td_shell_word(command, td_text_from(word));
}

static bool is_replaced(const char *flag, bool gives_jsonl)
{
    return strcmp(flag, "file") == 0 ||
           (gives_jsonl && (strcmp(flag, "format") == 0 || strcmp(flag, "encoding") == 0));
}

void td_suggest_command(td_buffer *command, const char *filter, bool gives_jsonl, const char *path,
                        const td_corpus_options *options)
{
    td_write(command, filter);
    if (path) {
        add_word(command, " < ", path);
    }
    add_word(command, " | ", program_invocation_name);
    add_word(command, " ", options->command);
    td_write(command, gives_jsonl ? " --format jsonl" : "");
    for (size_t i = 0; i < options->flags.count; i += 2) {
        const char *name = options->flags.items[i];
        const char *value = options->flags.items[i + 1];

        if (is_replaced(name, gives_jsonl)) {
            continue;
        }
        add_word(command, " --", name);
        if (value) {
            add_word(command, " ", value);
        }
    }
    if (options->operand) {
        add_word(command, " -- ", options->operand);
    }
}
