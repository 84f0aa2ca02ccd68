// tensorctl score: its command line.
#include <string.h>
#include <unistd.h>

#include "clients/cli/commands.h"
#include "clients/cli/connect.h"
#include "clients/cli/corpus/file_kinds.h"
#include "clients/cli/flags.h"
#include "clients/cli/output.h"
#include "clients/cli/score/run.h"
#include "proto/core/alloc.h"
#include "proto/core/utf8.h"

#define DEFAULT_IN_FLIGHT 4096
#define MOST_IN_FLIGHT 1000000

// The flags that td_score_settings holds in another form.
typedef struct {
    const char *operand;
    const char *format;
    const char *context;
    td_strings stats;
} raw_flags;

static const char *const format_names[] = {"lines", "jsonl", "whole"};   // by td_corpus_format
static const char *const stat_names[] = {"rank", "entropy", "variance"}; // by bit

// Returns `count` if it is not there.
static size_t index_of(td_text word, const char *const *names, size_t count)
{
    size_t i = 0;

    while (i < count &&
           (strlen(names[i]) != word.size || strncmp(names[i], word.data, word.size) != 0)) {
        i++;
    }
    return i;
}

static td_status read_stats(uint64_t *stats, const char *list, td_error *error)
{
    for (;;) {
        const td_text word = {list, strcspn(list, ",")};
        const size_t bit = index_of(word, stat_names, TD_COUNT(stat_names));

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

static td_status choose_format(td_corpus_options *corpus, const char *name, td_error *error)
{
    const bool has_fields = corpus->field || corpus->context_field;

    if (corpus->text) {
        corpus->format = TD_CORPUS_WHOLE;
    } else if (name) {
        const size_t index =
            index_of((td_text){name, strlen(name)}, format_names, TD_COUNT(format_names));
        if (index >= TD_COUNT(format_names)) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "--format takes lines, jsonl or whole, not '%s'", name);
        }
        corpus->format = (td_corpus_format)index;
    } else if (has_fields || (corpus->path && td_is_named_as_json(td_text_from(corpus->path)))) {
        corpus->format = TD_CORPUS_JSONL;
    } else {
        corpus->is_format_guessed = true;
    }

    if (corpus->format == TD_CORPUS_JSONL) {
        corpus->field = corpus->field ? corpus->field : TD_DEFAULT_FIELD;
    } else if (has_fields) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "--field and --context-field are for JSON Lines, not for plain text");
    } else if (strcmp(corpus->into, "text") == 0 || strcmp(corpus->into, "sha256") == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "--into cannot be '%s', which names the document", corpus->into);
    }
    return TD_OK;
}

static const char *unless_dash(const char *path)
{
    return path && strcmp(path, "-") == 0 ? NULL : path;
}

// Returns NULL, or what is wrong.
static const char *conflict(const td_score_settings *given, const raw_flags *flags)
{
    const td_corpus_options *corpus = &given->corpus;
    const int inputs = !!flags->operand + !!corpus->path + !!corpus->text;

    if (inputs > 1 || (corpus->text && flags->format)) {
        return "give one input: a file, or --text, which takes no --format";
    }
    if (inputs == 0 && isatty(STDIN_FILENO)) {
        return "give a file, --text TEXT, or a pipe";
    }
    if (flags->context && corpus->context_field) {
        return "give --context or --context-field, not both";
    }
    if (given->color && (given->output || given->per_token || given->line_numbers)) {
        return "--color prints text in place of JSON, so it takes no --output, --per-token, "
               "--top-logprobs, --stats or --line-numbers";
    }
    if (given->in_flight < 1 || given->in_flight > MOST_IN_FLIGHT) {
        return "--in-flight takes 1 to 1,000,000";
    }
    if (td_utf8_valid_prefix(corpus->into, strlen(corpus->into)) < strlen(corpus->into)) {
        return "--into is not UTF-8";
    }
    return NULL;
}

static td_status settle(td_score_settings *given, const raw_flags *flags, td_error *error)
{
    for (size_t i = 0; i < flags->stats.count; i++) {
        TD_TRY(read_stats(&given->options.stats, flags->stats.items[i], error));
    }
    given->per_token |= given->options.stats || given->options.top_logprobs > 0;
    given->options.context = tensord_text(flags->context);
    given->output = unless_dash(given->output);

    const char *mistake = conflict(given, flags);
    if (mistake) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s", mistake);
    }
    given->corpus.path = unless_dash(flags->operand ? flags->operand : given->corpus.path);
    return choose_format(&given->corpus, flags->format, error);
}

static bool parse(td_score_settings *given, raw_flags *words, int *status, int argc, char **argv)
{
    tensord_score_options *options = &given->options;
    const td_flag flags[] = {
        {"file", "PATH", "The same as FILE", 'f', .string = &given->corpus.path},
        {"text", "TEXT", "Score this text, in place of a file", 't', .string = &given->corpus.text},
        {"format", "NAME", "lines, jsonl, or whole for one text (default: by name and first line)",
         .string = &words->format},
        {"field", "NAME", "The JSON field to score (default: text)",
         .string = &given->corpus.field},
        {"context-field", "NAME", "The JSON field that precedes it, and is not scored",
         .string = &given->corpus.context_field},
        {"context", "TEXT", "Precedes every document, and is not scored",
         .string = &words->context},
        {"bos", NULL, "Begin with the start token, so that the first token is scored too",
         .on = &options->bos},
        {"stride", "N", "How far the window moves over a long text (default: half of it)",
         .count = &options->stride},
        {"no-special", NULL, "Read <|endoftext|> as plain characters", .off = &options->special},
        {"no-add-special-tokens", NULL,
         "Add no start token, whatever the tokenizer's template says",
         .off = &options->add_special_tokens},
        TD_MODEL_FLAGS(*options),
        {"output", "PATH", "Write to a file; if it exists, resume it", 'o',
         .string = &given->output},
        {"into", "NAME", "The field that gets the scores (default: score)",
         .string = &given->corpus.into},
        {"line-numbers", NULL, "Add each document's line number", .on = &given->line_numbers},
        {"per-token", NULL, "Add tokens, offsets and logprobs", .on = &given->per_token},
        {"top-logprobs", "N", "Add those, and the N best candidates at each position",
         .count = &options->top_logprobs},
        {"stats", "LIST", "Add those, and any of rank,entropy,variance", .strings = &words->stats},
        {"color", NULL, "Print the text, with each token coloured by its surprisal",
         .on = &given->color},
        {"in-flight", "N", "Keep at most N calls open (default: 4096)", .count = &given->in_flight},
        {"quiet", NULL, "Leave out the progress bar and the summary", 'q', .on = &given->quiet},
        TD_CONNECT_FLAGS(given->connection),
    };
    const td_syntax syntax = {
        .usage = "[FILE]",
        .about = "Scores each line of a text file, of JSON Lines or of standard input, and writes\n"
                 "a line of JSON for each, in order. Blank lines are skipped. A bad line is\n"
                 "reported, the rest go on, and the exit status is then 3.",
        .flags = flags,
        .flag_count = TD_COUNT(flags),
        .given = &given->corpus.flags,
    };

    return td_flags_parse(&words->operand, status, &syntax, argc, argv);
}

int td_score_command(int argc, char **argv)
{
    td_score_settings given = {
        .connection = TENSORD_CONNECT_DEFAULTS,
        .options = TENSORD_SCORE_DEFAULTS,
        .corpus.into = "score",
        .in_flight = DEFAULT_IN_FLIGHT,
    };
    raw_flags words = {0};
    td_error error;
    int status;

    given.connection.spin_us = 0; // with a deep pipeline, polling only takes the daemon's CPU time
    if (parse(&given, &words, &status, argc, argv)) {
        if (settle(&given, &words, &error) == TD_OK) {
            status = td_score_run(&given);
        } else {
            td_report("%s", error.message);
            status = TD_EXIT_USAGE;
        }
    }
    td_free(words.stats.items);
    td_free(given.corpus.flags.items);
    return status;
}
