// The functions that every template has: Jinja's own, and those that transformers adds.
#include "engine/text/jinja/access.h"
#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/write.h"
#include "proto/core/utf8.h"

#define MAX_RANGE 100000 // as in jinja2's sandbox
#define MAX_DATE 1024

static jinja_value range(jinja_run *run, const jinja_call *call)
{
    const bool has_start = call->given[1].kind != JINJA_ABSENT;
    const int64_t start = has_start ? jinja_need_integer(run, call->given[0]) : 0;
    const int64_t stop = jinja_need_integer(run, call->given[has_start]);
    const int64_t step = jinja_integer_or(run, call->given[2], 1);

    if (step == 0) {
        jinja_fail(run, "a range cannot have a step of 0");
    }
    const __int128 distance = (__int128)stop - start + step - (step > 0 ? 1 : -1);
    const __int128 count = TD_MAX(distance / step, 0);
    if (count > MAX_RANGE) {
        jinja_stop(run, TD_TOO_LARGE, "a range has more than %s numbers",
                   td_count_text(MAX_RANGE).text);
    }
    jinja_value numbers = jinja_new_list(run, (size_t)count);
    for (__int128 i = 0; i < count; i++) {
        jinja_append(run, &numbers, jinja_integer((int64_t)(start + i * step)));
    }
    numbers.kind = JINJA_RANGE;
    return numbers;
}

static void add_pairs(jinja_run *run, jinja_value *flat, jinja_value source)
{
    const jinja_value pairs =
        source.kind == JINJA_DICT ? jinja_pairs(run, source) : jinja_items(run, source);

    for (size_t i = 0; i < pairs.count; i++) {
        const jinja_value pair = jinja_items(run, pairs.items[i]);
        if (pair.count != 2) {
            jinja_fail(run, "a dict is made of pairs, but got %u values", pair.count);
        }
        jinja_append(run, flat, pair.items[0]);
        jinja_append(run, flat, pair.items[1]);
    }
}

static jinja_value dict(jinja_run *run, const jinja_call *call)
{
    jinja_value flat = jinja_new_list(run, 2 * (size_t)call->rest.named.count);

    if (call->rest.values.count > 0) {
        jinja_fail(run, "only the first argument may be without a name");
    }
    if (call->given[0].kind != JINJA_ABSENT) {
        add_pairs(run, &flat, call->given[0]);
    }
    add_pairs(run, &flat, call->rest.named);
    return jinja_dict_of(run, flat);
}

static jinja_value new_namespace(jinja_run *run, const jinja_call *call)
{
    const jinja_value members = dict(run, call);
    const jinja_value space = jinja_new_namespace(run);

    for (size_t i = 0; i < members.count; i++) {
        jinja_store(run, space, members.items[2 * i], members.items[2 * i + 1]);
    }
    return space;
}

static jinja_value raise_exception(jinja_run *run, const jinja_call *call)
{
    const jinja_value message = jinja_printed(run, call->given[0]);

    if (message.count == 0 || !message.bytes[0]) {
        jinja_fail(run, "it raised an exception with no message");
    }
    td_error_set(run->error, TD_INVALID_ARGUMENT, "%.*s",
                 (int)TD_MIN(message.count, sizeof run->error->message), message.bytes);
    jinja_leave(run);
}

// In local time. Python's `now` knows no zone, so it leaves %z and %Z empty.
static jinja_value strftime_now(jinja_run *run, const jinja_call *call)
{
    const jinja_value pattern = jinja_need_string(run, call->given[0]);
    const time_t now = run->now ? run->now : time(NULL);
    char *format = jinja_alloc(run, pattern.count + 1, 1);
    char *date = jinja_alloc(run, MAX_DATE, 1);
    uint8_t origin = JINJA_FROM_TEMPLATE;
    struct tm local;

    jinja_spend(run, MAX_DATE + pattern.count);
    for (size_t i = 0; i < pattern.count; i++) {
        format[i] = pattern.bytes[i];
        origin |= jinja_origin_at(pattern, i);
    }
    format[pattern.count] = '\0';
    if (!localtime_r(&now, &local)) {
        jinja_fail(run, "the time is out of range");
    }
    local.tm_isdst = -1;
    local.tm_zone = "";
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    const size_t size = strftime(date, MAX_DATE, format, &local);
#pragma GCC diagnostic pop
    return JINJA_VALUE(STRING, .bytes = date, .count = td_utf8_valid_prefix(date, size),
                       .origin = origin);
}

const jinja_builtin jinja_functions[] = {
    {"range", range, {"start", "stop", "step"}, .required = 1},
    {"dict", dict, {"items"}, .takes_rest = true},
    {"namespace", new_namespace, {"items"}, .takes_rest = true},
    {"raise_exception", raise_exception, {"message"}, .required = 1},
    {"strftime_now", strftime_now, {"format"}, .required = 1},
    {.name = "cycler"},
    {.name = "joiner"},
    {.name = "lipsum"},
    {0},
};
