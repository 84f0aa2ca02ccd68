// Writes the parts of a shell pipeline.
#include "clients/cli/corpus/suggest.h"

#include <errno.h>

#include "clients/cli/output.h"
#include "clients/cli/shell.h"

void td_suggest_filter(td_buffer *command, const char *filter, const td_corpus_options *options)
{
    const bool is_first = command->size == 0;

    td_write(command, filter);
    if (is_first && options->path) {
        td_write(command, " < ");
        td_shell_word(command, td_text_from(options->path));
    }
    td_write(command, " | ");
}

static bool is_replaced(const char *flag, td_flag_changes changed)
{
    return strcmp(flag, "file") == 0 || (changed.is_jsonl && strcmp(flag, "format") == 0) ||
           (changed.field.data && strcmp(flag, "field") == 0) ||
           (changed.needs_other_into && strcmp(flag, "into") == 0) ||
           (changed.drops_output && strcmp(flag, "output") == 0);
}

static void add_flag(td_buffer *command, const char *name, td_text value)
{
    td_write_format(command, " --%s", name);
    if (value.data) {
        td_write(command, " ");
        td_shell_word(command, value);
    }
}

void td_suggest_score(td_buffer *command, td_flag_changes changed, const td_corpus_options *options)
{
    td_shell_word(command, td_text_from(program_invocation_name));
    td_write(command, changed.is_jsonl ? " score --format jsonl" : " score");
    if (changed.field.data) {
        add_flag(command, "field", changed.field);
    }
    if (changed.needs_other_into) {
        add_flag(command, "into", td_text_from("tensord_score"));
    }
    for (size_t i = 0; i < options->flags.count; i += 2) {
        const char *name = options->flags.items[i];
        const char *value = options->flags.items[i + 1];

        if (!is_replaced(name, changed)) {
            add_flag(command, name, value ? td_text_from(value) : (td_text){0});
        }
    }
}

void td_suggest_table_filter(td_buffer *command, const td_table_shape *shape, const char *encoding,
                             const td_corpus_options *options)
{
    td_buffer filter = {0};

    td_write_format(&filter,
                    "python3 -c 'import csv,itertools,json,sys; csv.field_size_limit(2**30); "
                    "f=open(0,encoding=\"%s\"); ",
                    encoding);
    if (shape->delimiter) {
        td_write_format(&filter, "rows=csv.reader(f,delimiter=\"%s\"",
                        shape->delimiter == '\t' ? "\\t" : (char[]){shape->delimiter, '\0'});
    } else {
        td_write(&filter, "top=next(f); rows=csv.reader(itertools.chain([top],f),"
                          "delimiter=max(\",;\\t\",key=top.count)");
    }
    td_write_format(&filter, ",%s%s); rows=(r for r in rows if \"\".join(r).strip()); ",
                    shape->has_quoting ? "strict=True" : "quoting=csv.QUOTE_NONE",
                    shape->has_padding ? ",skipinitialspace=True" : "");
    if (shape->has_header) {
        td_write_format(&filter, "h=[n.strip() for n in next(itertools.islice(rows,%zu,None))]; ",
                        shape->title_rows);
    } else {
        td_write_format(&filter, "h=[str(n+1) for n in range(%zu)]; ", shape->width);
    }
    td_write(&filter, "sys.stdout.writelines(json.dumps(r if any(r[len(h):]) else "
                      "dict(zip(h,r)))+\"\\n\" for r in rows if r!=h)'");
    td_buffer_append(&filter, "", 1);
    td_suggest_filter(command, filter.failed ? "" : filter.data, options);
    command->failed |= filter.failed;
    td_buffer_free(&filter);
}

void td_suggest_windows_1252(td_buffer *command, const td_corpus_options *options)
{
    td_suggest_filter(command, "iconv -f WINDOWS-1252 -t UTF-8", options);
    td_suggest_score(
        command,
        (td_flag_changes){.is_jsonl = options->format == TD_CORPUS_JSONL, .drops_output = true},
        options);
}
