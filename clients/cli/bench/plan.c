// Reads bench's flags, and checks them against the model.
#include "clients/cli/bench/plan.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "clients/cli/commands.h"
#include "clients/cli/connect.h"
#include "clients/cli/figures.h"
#include "clients/cli/flags.h"
#include "clients/cli/output.h"
#include "proto/wire/message.h"

#define DEFAULT_TOKENS 128
#define DEFAULT_SECONDS 5
#define MAX_STREAMS 16384
#define MAX_TOKENS 1000000
#define MAX_WARMUP 1000000
#define GRACE_MS 1000 // for the daemon to report a timeout itself

// ---- The command line ----

static td_status parse_streams(td_bench_plan *plan, const char *list, td_error *error)
{
    char *end;

    for (const char *at = list;; at = end + 1) {
        const long long count = strtoll(at, &end, 10);
        if (count < 1 || count > MAX_STREAMS || (*end && *end != ',') ||
            plan->run_count == TD_BENCH_MAX_RUNS) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "--streams takes up to %d numbers from 1 to %s, as in 1,8,64, not '%s'",
                           TD_BENCH_MAX_RUNS, td_count_text(MAX_STREAMS).text, list);
        }
        if (count > plan->calls) {
            return td_fail(
                error, TD_INVALID_ARGUMENT,
                "--calls %lld is too few for %lld stream%s. Raise it, or lower --streams",
                (long long)plan->calls, count, count == 1 ? "" : "s");
        }
        plan->streams[plan->run_count++] = count;
        if (!*end) {
            return TD_OK;
        }
    }
}

static td_status check_range(const char *flag, int64_t value, int64_t least, int64_t most,
                             td_error *error)
{
    if (value < least || value > most) {
        return td_fail(error, TD_INVALID_ARGUMENT, "--%s takes a number from %s to %s, not %lld",
                       flag, td_count_text(least).text, td_count_text(most).text, (long long)value);
    }
    return TD_OK;
}

static td_status check(td_bench_plan *plan, const char *name, bool has_sampling, td_error *error)
{
    td_workload *workload = &plan->workload;

    workload->is_score = name && strcmp(name, "score") == 0;
    if (name && !workload->is_score && strcmp(name, "generate") != 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "the workload is generate or score, not '%s'",
                       name);
    }
    if (workload->is_score && (plan->has_reply_tokens || has_sampling)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "--reply-tokens, --temperature and --top-p go only with generate");
    }
    if (isnan(plan->seconds) || plan->seconds <= 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "--duration takes seconds above 0, not %g",
                       plan->seconds);
    }
    TD_TRY(check_range("prompt-tokens", workload->prompt_tokens, 1, MAX_TOKENS, error));
    TD_TRY(check_range("reply-tokens", workload->options.max_tokens, 1, MAX_TOKENS, error));
    TD_TRY(check_range("timeout-ms", workload->options.timeout_ms, 0, INT32_MAX, error));
    return check_range("warmup", plan->warmup, 0, MAX_WARMUP, error);
}

bool td_bench_plan_parse(td_bench_plan *plan, int *status, int argc, char **argv)
{
    tensord_connect_options *connection = &plan->workload.connection;
    tensord_generate_options *options = &plan->workload.options;
    const char *streams = "1,8,64";
    bool has_calls = false;
    bool has_duration = false;
    bool has_sampling = false;
    const td_flag flags[] = {
        {"streams", "N,N,...", "Calls at once; a run for each number (default: 1,8,64)", 'c',
         .string = &streams},
        {"duration", "SECONDS", "Start calls for this long in each run (default: 5)", 'd',
         .on = &has_duration, .real = &plan->seconds},
        {"calls", "N", "Make N calls in each run instead", 'n', .on = &has_calls,
         .count = &plan->calls},
        {"warmup", "N", "Untimed calls for each stream before a run (default: 1)",
         .count = &plan->warmup},
        TD_MODEL_FLAGS(*options),
        {"prompt-tokens", "N", "The length of each prompt (default: 128)", 'p',
         .on = &plan->has_prompt_tokens, .count = &plan->workload.prompt_tokens},
        {"reply-tokens", "N", "The length of each reply (default: 128)", 'r',
         .on = &plan->has_reply_tokens, .count = &options->max_tokens},
        {"temperature", "X", "Sample the replies (default: 0, the likeliest token)", 't',
         .on = &has_sampling, .real = &options->temperature},
        {"top-p", "X", "Sample from the likeliest tokens that add up to X", .on = &has_sampling,
         .real = &options->top_p},
        {"timeout-ms", "N", "Fail a call after N milliseconds", .count = &options->timeout_ms},
        {"json", NULL, "Print JSON, for programs", .on = &plan->json},
        TD_CONNECT_FLAGS(*connection),
    };
    const td_syntax syntax = {
        .usage = "[generate|score]",
        .about = "Puts the daemon under load, and prints its throughput, latency and errors.\n"
                 "Prompts are random token ids, so the prefix cache has none of them. The default\n"
                 "workload is generate. Ctrl-C prints what has been measured so far.",
        .flags = flags,
        .flag_count = TD_COUNT(flags),
    };
    const char *name;
    td_error error;

    *plan = (td_bench_plan){
        .workload = {TENSORD_CONNECT_DEFAULTS, TENSORD_GENERATE_DEFAULTS,
                     .prompt_tokens = DEFAULT_TOKENS},
        .warmup = 1,
        .calls = INT64_MAX,
        .seconds = DEFAULT_SECONDS,
    };
    options->max_tokens = DEFAULT_TOKENS;
    options->temperature = 0;
    options->stream = true;
    options->ignore_eos = true;

    if (!td_flags_parse(&name, status, &syntax, argc, argv)) {
        return false;
    }
    if (check(plan, name, has_sampling, &error) || parse_streams(plan, streams, &error)) {
        td_report("%s", error.message);
        *status = TD_EXIT_USAGE;
        return false;
    }
    if (has_calls && !has_duration) {
        plan->seconds = INFINITY;
    }
    connection->timeout_ms = options->timeout_ms > 0 ? options->timeout_ms + GRACE_MS : 0;
    connection->spin_us = 0;              // the daemon may need the core
    connection->reconnect_timeout_ms = 0; // a call that is lost counts as an error
    return true;
}

// ---- The model ----

static td_text text_at(const tensord_value *map, const char *key)
{
    return td_text_of(tensord_value_find(map, key));
}

// Shortens the lengths that were left at their defaults, until prompt and reply fit together.
static bool fit_lengths(td_bench_plan *plan, int64_t context)
{
    int64_t *prompt = &plan->workload.prompt_tokens;
    int64_t *reply = &plan->workload.options.max_tokens;

    if (!plan->has_prompt_tokens) {
        const int64_t room = plan->has_reply_tokens ? context - *reply : context / 2;
        *prompt = TD_MAX(TD_MIN(*prompt, room), 1);
    }
    if (!plan->has_reply_tokens) {
        *reply = TD_MAX(TD_MIN(*reply, context - *prompt), 1);
    }
    return *prompt + *reply <= context;
}

static json_t *device_names(const tensord_value *info)
{
    const tensord_value *devices = tensord_value_find(info, "devices");
    json_t *names = json_array();

    for (size_t i = 0; names && i < tensord_value_count(devices); i++) {
        const td_text name = text_at(tensord_value_at(devices, i), "name");
        if (json_array_append_new(names, td_label_json(name)) != 0) {
            json_decref(names);
            names = NULL;
        }
    }
    return names;
}

static int fit(json_t **report, td_bench_plan *plan, const tensord_value *info, const char *address)
{
    td_workload *workload = &plan->workload;
    const tensord_value *model =
        td_find_model_for(info, workload->options.model, workload->is_score ? "score" : "generate");
    const int64_t context = tensord_value_integer(tensord_value_find(model, "context"));

    workload->vocabulary = tensord_value_integer(tensord_value_find(model, "vocabulary"));
    if (!model && workload->options.model) {
        td_report("the daemon has no model '%s'. 'tensorctl list' lists them",
                  workload->options.model);
        return TD_EXIT_FAILED;
    }
    if (context < 1 || workload->vocabulary < 1 || workload->vocabulary > INT32_MAX) {
        td_report("the daemon serves no language model. Start it with --model");
        return TD_EXIT_FAILED;
    }
    if (!workload->is_score && !fit_lengths(plan, context)) {
        td_report("a prompt of %s tokens and a reply of %s pass the model's context of %s",
                  td_count_text(workload->prompt_tokens).text,
                  td_count_text(workload->options.max_tokens).text, td_count_text(context).text);
        return TD_EXIT_USAGE;
    }

    const json_int_t reply_tokens = workload->is_score ? 0 : workload->options.max_tokens;
    // clang-format off
    *report = json_pack("{so so so so so ss sI sI sb s[]}",
                        "address", td_label_json(td_text_from(address)),
                        "version", td_label_json(text_at(info, "version")),
                        "devices", device_names(info),
                        "model", td_label_json(text_at(model, "name")),
                        "dtype", td_label_json(text_at(model, "dtype")),
                        "workload", workload->is_score ? "score" : "generate",
                        "prompt_tokens", (json_int_t)workload->prompt_tokens,
                        "reply_tokens", reply_tokens,
                        "interrupted", false,
                        "runs");
    // clang-format on
    if (!*report) {
        td_report("out of memory");
        return TD_EXIT_FAILED;
    }
    // The defaults could come to mean another model, or another daemon, halfway through.
    workload->options.model = td_label_at(*report, "model").data;
    workload->connection.address = td_label_at(*report, "address").data;
    return TD_EXIT_OK;
}

int td_bench_plan_fit(json_t **report, td_bench_plan *plan)
{
    const tensord_result *info;
    tensord_client *client;
    tensord_call *call;
    tensord_error error;

    const bool failed =
        td_connect(&client, &plan->workload.connection, &error) ||
        td_info_with_model(&info, &call, client, plan->workload.options.model, &error);
    const int status = failed ? td_report_failure(&error)
                              : fit(report, plan, info->value, tensord_address(client));
    tensord_close(client);
    return status;
}
