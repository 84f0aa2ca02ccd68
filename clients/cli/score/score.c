// tensorctl score: its command line.
#include <string.h>

#include "clients/cli/commands.h"
#include "clients/cli/connect.h"
#include "clients/cli/inspect/steering.h"
#include "clients/cli/output.h"
#include "clients/cli/score/task.h"
#include "proto/core/alloc.h"
#include "proto/wire/message.h"

typedef struct {
    td_run_settings run;
    tensord_score_options options;
    const char *context;
    td_strings stats;
    td_steering_flags steering;
    bool per_token;
} arguments;

static const char *const stat_names[] = {"rank", "entropy", "variance"}; // by bit

static td_status read_stats(uint64_t *stats, const char *list, td_error *error)
{
    for (;;) {
        const td_text word = {list, strcspn(list, ",")};
        size_t bit = 0;

        while (bit < TD_COUNT(stat_names) && !td_text_equals(word, stat_names[bit])) {
            bit++;
        }
        if (bit >= TD_COUNT(stat_names)) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "--stats takes rank, entropy and variance, not '%.*s'", (int)word.size,
                           word.data);
        }
        *stats |= (uint64_t)1 << bit;
        if (list[word.size] == '\0') {
            return TD_OK;
        }
        list += word.size + 1;
    }
}

static td_status settle(arguments *given, td_error *error)
{
    td_run_settings *run = &given->run;

    for (size_t i = 0; i < given->stats.count; i++) {
        TD_TRY(read_stats(&given->options.stats, given->stats.items[i], error));
    }
    TD_TRY(td_read_steering_flags(&given->options.steering, &given->steering, error));
    given->per_token |= given->options.stats || given->options.top_logprobs > 0;
    given->options.context = tensord_text(given->context);
    if (given->context && run->corpus.context_field) {
        return td_fail(error, TD_INVALID_ARGUMENT, "give --context or --context-field, not both");
    }
    const bool has_output = run->output && strcmp(run->output, "-") != 0;
    if (run->prints_text && (has_output || given->per_token || run->line_numbers)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "--color prints text in place of JSON, so it takes no --output, "
                       "--per-token, --top-logprobs, --stats or --line-numbers");
    }
    return TD_OK;
}

static bool parse(arguments *given, int *status, int argc, char **argv)
{
    tensord_score_options *options = &given->options;
    td_run_settings *run = &given->run;
    const td_flag flags[] = {
        TD_CORPUS_FLAGS(run->corpus),
        {"text", "TEXT", "Score this text, in place of a file", 't', .string = &run->corpus.text},
        {"context-field", "NAME", "The field that precedes the text, and is not scored",
         .string = &run->corpus.context_field},
        {"context", "TEXT", "Precedes every document, and is not scored",
         .string = &given->context},
        {"bos", NULL, "Begin with the start token, so that the first token is scored too",
         .on = &options->bos},
        {"stride", "N", "How far the window moves over a long text (default: half of it)",
         .count = &options->stride},
        {"no-special", NULL, "Read <|endoftext|> as plain characters", .off = &options->special},
        {"no-add-special-tokens", NULL,
         "Add no start token, whatever the tokenizer's template says",
         .off = &options->add_special_tokens},
        TD_STEERING_FLAGS(given->steering),
        TD_MODEL_FLAGS(*options),
        {"output", "PATH", "Write to a file; if it exists, resume it", 'o', .string = &run->output},
        {"into", "NAME", "The field that gets the scores (default: score)",
         .string = &run->corpus.into},
        {"line-numbers", NULL, "Add each document's line number", .on = &run->line_numbers},
        {"per-token", NULL, "Add tokens, offsets and logprobs", .on = &given->per_token},
        {"top-logprobs", "N", "Add those, and the N best candidates at each position",
         .count = &options->top_logprobs},
        {"stats", "LIST", "Add those, and any of rank,entropy,variance", .strings = &given->stats},
        {"color", NULL, "Print the text, with each token coloured by its surprisal",
         .on = &run->prints_text},
        TD_RUN_FLAGS(*run, "4096"),
        TD_CONNECT_FLAGS(run->connection),
    };
    const td_syntax syntax = {
        .usage = "[FILE]...",
        .about = "Scores each document of text files, JSON, CSV, folders, archives or standard\n"
                 "input, and writes a line of JSON for each, in order. Blank lines are skipped.\n"
                 "A bad line is reported, the rest go on, and the exit status is then 3.",
        .flags = flags,
        .flag_count = TD_COUNT(flags),
        .given = &run->corpus.flags,
        .operands = &run->corpus.paths,
    };

    return td_flags_parse(&(const char *){NULL}, status, &syntax, argc, argv);
}

int td_score_command(int argc, char **argv)
{
    arguments given = {
        .run = {.connection = TENSORD_CONNECT_DEFAULTS,
                .corpus = {.has_header = true, .into = "score"},
                .in_flight = 4096},
        .options = TENSORD_SCORE_DEFAULTS,
    };
    td_error error;
    int status;

    if (parse(&given, &status, argc, argv)) {
        if (settle(&given, &error) == TD_OK) {
            status = td_score_corpus(&given.run, &given.options, given.per_token);
        } else {
            td_report("%s", error.message);
            status = TD_EXIT_USAGE;
        }
    }
    td_free(given.stats.items);
    td_steering_flags_free(&given.steering);
    td_corpus_options_free(&given.run.corpus);
    return status;
}
