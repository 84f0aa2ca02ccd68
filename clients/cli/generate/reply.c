// The answer goes to standard output, and reasoning and the speed to standard error.
#include "clients/cli/generate/reply.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "clients/cli/commands.h"
#include "clients/cli/output.h"

#define FAINT "\x1b[2m"
#define NORMAL "\x1b[0m"

typedef struct {
    td_text echo; // is printed with the first text, so that a refused call prints nothing
    bool has_text;
    bool is_reasoning;
} printer;

static tensord_client *volatile interruptible; // a signal handler has no other way to find it

static void interrupt(int signal_number)
{
    (void)signal_number;
    tensord_interrupt(interruptible);
}

static void print_speed(const tensord_result *result, double seconds)
{
    fprintf(stderr, "%s token%s in %.3f s: %.1f tokens/s (prompt %s, finish ",
            td_count_text((int64_t)result->token_count).text, result->token_count == 1 ? "" : "s",
            seconds, (double)result->token_count / seconds,
            td_count_text((int64_t)result->prompt_tokens).text);
    td_print_label(stderr, td_text_from(result->finish_reason ? result->finish_reason : "unknown"));
    fprintf(stderr, ", seed %llu)\n", (unsigned long long)result->seed);
}

static void print_reasoning(printer *out, td_text reasoning)
{
    const char *no_color = getenv("NO_COLOR");
    const bool is_faint = td_can_redraw(stderr) && !(no_color && *no_color);

    fputs(is_faint ? FAINT : "", stderr);
    td_print_text(stderr, reasoning);
    fputs(is_faint ? NORMAL : "", stderr);
    out->is_reasoning = true;
}

static void end_reasoning(printer *out)
{
    fputs(out->is_reasoning ? "\n\n" : "", stderr);
    out->is_reasoning = false;
}

static bool print_text(printer *out, td_text text)
{
    end_reasoning(out);
    if (!out->has_text) {
        td_print_text(stdout, out->echo);
        out->has_text = true;
    }
    td_print_text(stdout, text);
    return fflush(stdout) == 0;
}

// Of a chunk or a result.
static bool print_parts(printer *out, const tensord_result *parts)
{
    if (parts->reasoning_size > 0) {
        print_reasoning(out, (td_text){parts->reasoning, parts->reasoning_size});
    }
    return parts->text_size == 0 || print_text(out, (td_text){parts->text, parts->text_size});
}

// Each call is a line of JSON, in the form that a later message takes.
static int print_end(printer *out, const tensord_result *result)
{
    const tensord_value *calls = tensord_value_find(result->value, "tool_calls");
    int status = TD_EXIT_OK;

    end_reasoning(out);
    if (out->has_text || result->tool_call_count == 0) {
        print_text(out, td_text_from("\n"));
    }
    for (size_t i = 0; i < result->tool_call_count && status == TD_EXIT_OK; i++) {
        status = td_print_json(tensord_value_at(calls, i));
    }
    return status;
}

static int follow(const tensord_result **result, tensord_call *call, const td_reply_settings *given,
                  printer *out)
{
    tensord_error error;
    tensord_status status;

    while ((status = tensord_next(result, call, &error)) == TENSORD_OK && *result) {
        if (!print_parts(out, *result)) {
            td_report("cannot write the output: %s", strerror(errno));
            return TD_EXIT_FAILED;
        }
    }
    if (status != TENSORD_OK || tensord_wait(result, call, &error) != TENSORD_OK) {
        tensord_cancel(call);
        end_reasoning(out);
        if (out->has_text) {
            print_text(out, td_text_from("\n"));
        }
        return td_report_failure(&error);
    }
    if (given->json) {
        return td_print_json((*result)->value);
    }
    if (!given->options.stream) {
        print_parts(out, *result);
    }
    return print_end(out, *result);
}

int td_print_reply(const tensord_result **result, td_reply_call reply,
                   const td_reply_settings *given)
{
    // A second Ctrl-C ends the process at once.
    const struct sigaction action = {.sa_handler = interrupt,
                                     .sa_flags = SA_RESTART | SA_RESETHAND};
    struct sigaction previous;

    interruptible = reply.client;
    sigaction(SIGINT, &action, &previous);
    const int status = follow(result, reply.call, given, &(printer){.echo = reply.echo});
    const double seconds = td_seconds() - reply.sent_at;
    sigaction(SIGINT, &previous, NULL);

    if (status == TD_EXIT_OK && fflush(stdout) == 0 && !given->quiet) {
        print_speed(*result, seconds);
    }
    return status;
}
