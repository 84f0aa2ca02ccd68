// Turns the daemon's counters into rates, and its histograms into percentiles.
#include "clients/cli/top/report.h"

#include <math.h>
#include <time.h>

#include "clients/cli/figures.h"
#include "clients/cli/output.h"

// Devices to be added up, at both ends of an interval.
typedef struct {
    const tensord_value *now;    // the list of all
    const tensord_value *before; // NULL if there is no interval
    size_t first;
    size_t end;
    double seconds;
} span;

// A number that is missing, as in the first interval, is NaN, and so is all that is worked out from
// it.
static double number_of(const tensord_value *value)
{
    return tensord_value_kind(value) == TENSORD_INTEGER ? tensord_value_real(value) : NAN;
}

static double number_at(const tensord_value *map, const char *key)
{
    return number_of(tensord_value_find(map, key));
}

static json_t *label_at(const tensord_value *map, const char *key)
{
    return td_label_json(td_text_of(tensord_value_find(map, key)));
}

static double growth(double now, double before)
{
    return now >= before ? now - before : NAN;
}

// Takes the reference to `item`. A list that cannot grow is freed, and becomes NULL.
static void append(json_t **list, json_t *item)
{
    if (json_array_append_new(*list, item) != 0) {
        json_decref(*list);
        *list = NULL;
    }
}

// ---- Devices ----

static double sum_of(const span *devices, const tensord_value *list, const char *key)
{
    double sum = 0;

    for (size_t i = devices->first; i < devices->end; i++) {
        sum += number_at(tensord_value_at(list, i), key);
    }
    return sum;
}

static json_t *gauge(const span *devices, const char *key)
{
    return td_count_json(sum_of(devices, devices->now, key));
}

static json_t *rate(const span *devices, const char *key)
{
    const double added =
        growth(sum_of(devices, devices->now, key), sum_of(devices, devices->before, key));
    return td_figure_json(added / devices->seconds);
}

static const tensord_value *histogram_part(const tensord_value *list, size_t device,
                                           const char *key, const char *part)
{
    return tensord_value_find(tensord_value_find(tensord_value_at(list, device), key), part);
}

static double added_to_bucket(const span *devices, const char *key, size_t bucket)
{
    double added = 0;

    for (size_t i = devices->first; i < devices->end; i++) {
        const tensord_value *now = histogram_part(devices->now, i, key, "counts");
        const tensord_value *before = histogram_part(devices->before, i, key, "counts");
        added += growth(number_of(tensord_value_at(now, bucket)),
                        number_of(tensord_value_at(before, bucket)));
    }
    return added;
}

static double added_to_sum(const span *devices, const char *key)
{
    double added = 0;

    for (size_t i = devices->first; i < devices->end; i++) {
        added += growth(number_of(histogram_part(devices->now, i, key, "sum")),
                        number_of(histogram_part(devices->before, i, key, "sum")));
    }
    return added;
}

// As Prometheus does: waits lie evenly within a bucket, and those past the last bound lie on it.
static json_t *wait_at_rank(const span *devices, const char *key, const tensord_value *bounds,
                            double rank)
{
    double low = 0;

    for (size_t bucket = 0; bucket < tensord_value_count(bounds); bucket++) {
        const double high = number_of(tensord_value_at(bounds, bucket));
        const double count = added_to_bucket(devices, key, bucket);
        if (rank <= count) {
            return td_figure_json(low + (high - low) * rank / count);
        }
        rank -= count;
        low = high;
    }
    return td_figure_json(low);
}

static json_t *waits(const span *devices, const char *key)
{
    const tensord_value *bounds = histogram_part(devices->now, devices->first, key, "bounds");
    double count = 0;

    for (size_t bucket = 0; bucket <= tensord_value_count(bounds); bucket++) {
        count += added_to_bucket(devices, key, bucket);
    }
    if (isnan(count) || count == 0) {
        return json_null();
    }
    // clang-format off
    return json_pack("{so so so so so}",
                     "count", td_count_json(count),
                     "mean", td_figure_json(added_to_sum(devices, key) / count),
                     "p50", wait_at_rank(devices, key, bounds, count * 0.5),
                     "p90", wait_at_rank(devices, key, bounds, count * 0.9),
                     "p99", wait_at_rank(devices, key, bounds, count * 0.99));
    // clang-format on
}

static json_t *device_figures(const span *devices, json_t *name)
{
    const double kv_share = sum_of(devices, devices->now, "kv_memory_used") /
                            sum_of(devices, devices->now, "kv_memory");

    // clang-format off
    return json_pack("{so so so so so so so so so so so so so so so so}",
                     "name", name,
                     "running", gauge(devices, "running"),
                     "queued", gauge(devices, "queued"),
                     "generated_tokens_per_second", rate(devices, "generated_tokens"),
                     "prompt_tokens_per_second", rate(devices, "prompt_tokens"),
                     "cached_tokens_per_second", rate(devices, "cached_tokens"),
                     "steps_per_second", rate(devices, "steps"),
                     "ops_per_second", rate(devices, "ops"),
                     "first_token_us", waits(devices, "first_token_us"),
                     "token_gap_us", waits(devices, "token_gap_us"),
                     "memory", gauge(devices, "memory"),
                     "weight_memory", gauge(devices, "weight_memory"),
                     "tensor_memory_used", gauge(devices, "tensor_memory_used"),
                     "kv_memory", gauge(devices, "kv_memory"),
                     "kv_memory_used", gauge(devices, "kv_memory_used"),
                     "kv_share", td_figure_json(kv_share));
    // clang-format on
}

static json_t *each_device(const span *all)
{
    json_t *list = json_array();

    for (size_t i = all->first; i < all->end; i++) {
        const span one = {all->now, all->before, i, i + 1, all->seconds};
        append(&list, device_figures(&one, label_at(tensord_value_at(all->now, i), "name")));
    }
    return list;
}

// ---- The daemon ----

static json_t *model_names(const tensord_value *models)
{
    json_t *list = json_array();

    for (size_t i = 0; i < tensord_value_count(models); i++) {
        append(&list, label_at(tensord_value_at(models, i), "name"));
    }
    return list;
}

static double errors_in(const tensord_value *stats)
{
    const tensord_value *errors = tensord_value_find(stats, "errors");
    double count = errors ? 0 : NAN;

    for (size_t i = 0; i < tensord_value_count(errors); i++) {
        count += number_of(tensord_value_at(errors, i));
    }
    return count;
}

json_t *td_top_report(const char *address, const tensord_value *now, const tensord_value *before)
{
    const tensord_value *stats = tensord_value_find(now, "stats");
    const double uptime_ms = number_at(stats, "uptime_ms");
    const double passed_ms =
        uptime_ms - number_at(tensord_value_find(before, "stats"), "uptime_ms");
    const tensord_value *start = passed_ms > 0 ? before : NULL;
    const tensord_value *earlier = tensord_value_find(start, "stats");
    const tensord_value *devices = tensord_value_find(now, "devices");
    const span all = {
        .now = devices,
        .before = tensord_value_find(start, "devices"),
        .end = tensord_value_count(devices),
        .seconds = start ? passed_ms / 1e3 : NAN,
    };
    const double calls = growth(number_at(stats, "calls"), number_at(earlier, "calls"));
    const double errors = growth(errors_in(stats), errors_in(earlier));

    // clang-format off
    return json_pack("{sI so so so so so so so so so so so so}",
                     "time", (json_int_t)time(NULL),
                     "address", td_label_json(td_text_from(address)),
                     "version", label_at(now, "version"),
                     "uptime_ms", td_count_json(uptime_ms),
                     "seconds", td_figure_json(all.seconds),
                     "models", model_names(tensord_value_find(now, "models")),
                     "connections", td_count_json(number_at(stats, "connections")),
                     "open_calls", td_count_json(number_at(stats, "open_calls")),
                     "calls_per_second", td_figure_json(calls / all.seconds),
                     "errors_per_second", td_figure_json(errors / all.seconds),
                     "resident_memory", td_count_json(number_at(stats, "resident_memory")),
                     "devices", each_device(&all),
                     "total", device_figures(&all, json_string("all")));
    // clang-format on
}

json_t *td_top_outage(const char *address, const tensord_error *error)
{
    // clang-format off
    return json_pack("{sI so s{so so}}",
                     "time", (json_int_t)time(NULL),
                     "address", td_label_json(td_text_from(address)),
                     "error", "code", td_label_json(td_text_from(error->code)),
                              "message", td_label_json(td_text_from(error->message)));
    // clang-format on
}
