// tensorctl embed: its command line.
#include <sys/stat.h>

#include "clients/cli/commands.h"
#include "clients/cli/connect.h"
#include "clients/cli/corpus/file_kinds.h"
#include "clients/cli/embed/task.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"

typedef struct {
    td_run_settings run;
    tensord_embed_options options;
    const char *into;
    char *info_field;
    char *index;
} arguments;

// The records of a .npy file go into an index beside it, which is what a later run resumes.
static td_status add_index(arguments *given, td_error *error)
{
    td_run_settings *run = &given->run;
    struct stat file;

    given->index = td_format("%s.jsonl", run->output);
    if (!given->index) {
        return td_fail_memory(error);
    }
    if (stat(given->index, &file) == 0 && !S_ISREG(file.st_mode)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "the index %.600s is not a file", given->index);
    }
    if (stat(run->output, &file) == 0 && file.st_size > 0 && stat(given->index, &file) != 0) {
        td_error_set(error, TD_INVALID_ARGUMENT, "there is no %.300s to say what it holds",
                     given->index);
        return td_refuse_to_resume(run->output, error);
    }
    run->other_output = run->output;
    run->output = given->index;
    run->line_numbers = true;
    run->corpus.also_into = NULL;
    return TD_OK;
}

static td_status settle(arguments *given, td_error *error)
{
    td_run_settings *run = &given->run;
    const td_text output = td_text_from(run->output ? run->output : "");

    run->corpus.also_into = given->into;
    run->corpus.into = given->info_field = td_format("%s_info", given->into);
    if (!given->info_field) {
        return td_fail_memory(error);
    }
    if (td_has_extension(output, "npz safetensors pt parquet arrow csv tsv gz zst")) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "embed writes .npy or JSON Lines, so name the output *.npy or *.jsonl");
    }
    return run->output && td_has_extension(output, "npy") ? add_index(given, error) : TD_OK;
}

static bool parse(arguments *given, int *status, int argc, char **argv)
{
    tensord_embed_options *options = &given->options;
    td_run_settings *run = &given->run;
    const td_flag flags[] = {
        TD_CORPUS_FLAGS(run->corpus),
        {"text", "TEXT", "Embed this text, in place of a file", 't', .string = &run->corpus.text},
        {"prompt-name", "NAME", "Put this prompt of the checkpoint first, such as query",
         .string = &options->prompt_name},
        {"truncate", NULL, "Cut a text that is too long, which is else a bad line",
         .on = &run->truncates},
        {"dimensions", "N", "Keep the first N values of each vector",
         .count = &options->dimensions},
        {"normalize", NULL, "Scale vectors to length 1 (default: as the checkpoint says)",
         .on = &options->normalize},
        {"no-normalize", NULL, "Leave their lengths as they are", .on = &options->has_normalize,
         .off = &options->normalize},
        TD_MODEL_FLAGS(*options),
        {"output", "PATH", "Write to a .npy file or JSON Lines; if it exists, resume it", 'o',
         .string = &run->output},
        {"into", "NAME", "The field that gets the vector (default: embedding)",
         .string = &given->into},
        {"line-numbers", NULL, "Add each document's line number", .on = &run->line_numbers},
        TD_RUN_FLAGS(*run, "8192"),
        TD_CONNECT_FLAGS(run->connection),
    };
    const td_syntax syntax = {
        .usage = "[FILE]...",
        .about = "Embeds each document of text files, JSON, CSV, folders, archives or standard\n"
                 "input. It writes a line of JSON for each, or a row of a .npy file with an index\n"
                 "beside it. A bad line is reported and gets a row of NaN; the status is 3.",
        .flags = flags,
        .flag_count = TD_COUNT(flags),
        .given = &run->corpus.flags,
        .operands = &run->corpus.paths,
    };
    const bool is_parsed = td_flags_parse(&(const char *){NULL}, status, &syntax, argc, argv);

    options->has_normalize |= options->normalize;
    return is_parsed;
}

int td_embed_command(int argc, char **argv)
{
    arguments given = {
        .run = {.connection = TENSORD_CONNECT_DEFAULTS,
                .corpus.has_header = true,
                .in_flight = 8192},
        .options = TENSORD_EMBED_DEFAULTS,
        .into = "embedding",
    };
    td_error error;
    int status;

    if (parse(&given, &status, argc, argv)) {
        if (settle(&given, &error) == TD_OK) {
            status = td_embed_corpus(&given.run, &given.options);
        } else {
            td_report("%s", error.message);
            status = TD_EXIT_USAGE;
        }
    }
    td_free(given.info_field);
    td_free(given.index);
    td_corpus_options_free(&given.run.corpus);
    return status;
}
