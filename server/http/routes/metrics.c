// /metrics, in Prometheus's text format. It reads only what the workers have published.
#include "server/http/routes/metrics.h"

#include <stdio.h>

#include "proto/core/utf8.h"
#include "server/http/write.h"
#include "server/rpc/info.h"

typedef struct {
    const char *name;
    const char *type;
    const char *help;
    size_t offset; // of a uint64_t, or of a histogram's td_latencies
} metric;

#define OF(member) offsetof(td_device_info, member)

static const metric device_metrics[] = {
    {"queued_calls", "gauge", "Calls that wait for KV memory.", OF(queued)},
    {"running_calls", "gauge", "Calls that hold KV memory.", OF(running)},
    {"steps_total", "counter", "Steps of a model.", OF(work.steps)},
    {"prompt_tokens_total", "counter", "Tokens of prompts that were run.", OF(work.prompt_tokens)},
    {"cached_tokens_total", "counter", "Tokens of prompts that the prefix cache had.",
     OF(work.cached_tokens)},
    {"generated_tokens_total", "counter", "Tokens generated.", OF(work.generated_tokens)},
    {"drafted_tokens_total", "counter", "Guessed tokens that were run.", OF(work.drafted_tokens)},
    {"accepted_drafts_total", "counter", "Guessed tokens that were right.",
     OF(work.accepted_drafts)},
    {"preemptions_total", "counter", "Times that a call gave its KV memory back, to be run again.",
     OF(work.preemptions)},
    {"ops_total", "counter", "Tensor ops, with those in graphs.", OF(tensors.ops)},
    {"device_memory_bytes", "gauge", "All of the device's memory.", OF(memory)},
    {"weight_memory_bytes", "gauge", "The models' weights.", OF(weight_memory)},
    {"kv_memory_bytes", "gauge", "The KV cache.", OF(kv_memory)},
    {"kv_memory_used_bytes", "gauge", "What calls hold of the KV cache.", OF(kv_memory_used)},
    {"tensor_memory_used_bytes", "gauge", "Tensors, graphs and running ops.",
     OF(tensors.memory_used)},
    {"time_to_first_token_seconds", "histogram", "From the start of a call to its first token.",
     OF(first_token)},
    {"time_between_tokens_seconds", "histogram", "From one token of a call to its next.",
     OF(token_gap)},
};

static const metric method_metrics[] = {
    {"method_inputs_total", "counter", "Prompts, chats, texts or documents.",
     offsetof(td_method_count, inputs)},
    {"method_input_tokens_total", "counter", "Tokens of those inputs.",
     offsetof(td_method_count, input_tokens)},
    {"method_output_tokens_total", "counter", "Tokens of replies.",
     offsetof(td_method_count, output_tokens)},
    {"method_duration_seconds", "histogram", "From the start of a call to its success.",
     offsetof(td_method_count, duration)},
};

static void write_heading(td_buffer *out, const char *name, const char *type, const char *help)
{
    td_write_format(out, "# HELP tensord_%s %s\n# TYPE tensord_%s %s\n", name, help, name, type);
}

// The format can escape only a backslash, a quote and a line feed. Other controls become U+FFFD.
static void write_label(td_buffer *out, const char *name, const char *value)
{
    size_t length;

    td_write_comma(out);
    td_write_format(out, "%s=\"", name);
    for (size_t left = strlen(value); left > 0; value += length, left -= length) {
        const bool is_valid = td_utf8_next(value, left, &length) == TD_UTF8_VALID;

        if (*value == '\\' || *value == '"' || *value == '\n') {
            td_write_format(out, "\\%c", *value == '\n' ? 'n' : *value);
        } else if (!is_valid || td_utf8_is_control(value, length)) {
            td_write(out, "\xEF\xBF\xBD");
        } else {
            td_buffer_append(out, value, length);
        }
    }
    td_write(out, "\"");
}

typedef struct {
    char text[64];
} labels;

// Two workers may share a device.
static labels device_labels(size_t worker, const td_device_info *device)
{
    labels result;

    snprintf(result.text, sizeof result.text, "device=\"%s\",worker=\"%zu\"", device->name, worker);
    return result;
}

static labels method_labels(size_t index)
{
    labels result;

    snprintf(result.text, sizeof result.text, "method=\"%s\"", td_counted_method_name(index));
    return result;
}

// It leaves the labels open.
static void begin_sample(td_buffer *out, const char *name, const char *suffix, labels of)
{
    td_write_format(out, "tensord_%s%s{%s", name, suffix, of.text);
}

static void write_histogram(td_buffer *out, const char *name, labels of,
                            const td_latencies *latencies)
{
    unsigned long long count = 0;

    for (size_t i = 0; i < TD_COUNT(latencies->counts); i++) {
        count += latencies->counts[i];
        begin_sample(out, name, "_bucket", of);
        if (i < TD_LATENCY_BOUNDS) {
            td_write_format(out, ",le=\"%g\"} %llu\n", td_latency_bounds[i] / 1e6, count);
        } else {
            td_write_format(out, ",le=\"+Inf\"} %llu\n", count);
        }
    }
    begin_sample(out, name, "_sum", of);
    td_write_format(out, "} %.6f\n", (double)latencies->sum / 1e6);
    begin_sample(out, name, "_count", of);
    td_write_format(out, "} %llu\n", count);
}

static void write_member(td_buffer *out, const metric *row, labels of, const void *owner)
{
    const void *member = (const char *)owner + row->offset;

    if (strcmp(row->type, "histogram") == 0) {
        write_histogram(out, row->name, of, member);
    } else {
        begin_sample(out, row->name, "", of);
        td_write_format(out, "} %llu\n", (unsigned long long)*(const uint64_t *)member);
    }
}

static void write_devices(td_buffer *out, td_engine *engine)
{
    td_device_info device;

    for (const metric *row = device_metrics; row < device_metrics + TD_COUNT(device_metrics);
         row++) {
        write_heading(out, row->name, row->type, row->help);
        for (size_t i = 0; td_engine_device(engine, i, &device); i++) {
            write_member(out, row, device_labels(i, &device), &device);
        }
    }
    write_heading(out, "kv_use_ratio", "gauge", "The share of the KV cache that calls hold.");
    for (size_t i = 0; td_engine_device(engine, i, &device); i++) {
        begin_sample(out, "kv_use_ratio", "", device_labels(i, &device));
        td_write_format(out, "} %g\n",
                        (double)device.kv_memory_used / (double)TD_MAX(device.kv_memory, 1));
    }
    write_heading(out, "stalled_seconds", "gauge", "How long it has had work, and finished none.");
    for (size_t i = 0; td_engine_device(engine, i, &device); i++) {
        begin_sample(out, "stalled_seconds", "", device_labels(i, &device));
        td_write_format(out, "} %.6f\n", (double)device.stalled_us / 1e6);
    }
}

static void write_names(td_buffer *out, td_engine *engine)
{
    td_device_info device;
    td_model_info model;

    write_heading(out, "build_info", "gauge", "The daemon's version.");
    td_write(out, "tensord_build_info{version=\"" TD_VERSION "\"} 1\n");
    write_heading(out, "device_info", "gauge", "What each worker runs on.");
    for (size_t i = 0; td_engine_device(engine, i, &device); i++) {
        begin_sample(out, "device_info", "", device_labels(i, &device));
        write_label(out, "description", device.description);
        td_write(out, "} 1\n");
    }
    write_heading(out, "model_info", "gauge", "The models that are loaded.");
    for (size_t i = 0; td_engine_model(engine, i, &model); i++) {
        td_write(out, "tensord_model_info{");
        write_label(out, "model", model.name);
        write_label(out, "dtype", td_dtype_name(model.dtype));
        td_write(out, "} 1\n");
    }
}

static void write_model_changes(td_buffer *out, td_engine *engine)
{
    static const char *const names[TD_MODEL_CHANGES] = {
        [TD_MODEL_LOADED] = "loaded",     [TD_MODEL_REPLACED] = "replaced",
        [TD_MODEL_UNLOADED] = "unloaded", [TD_MODEL_EVICTED] = "evicted",
        [TD_MODEL_FAILED] = "failed",
    };

    write_heading(out, "model_changes_total", "counter", "Changes to the models since the start.");
    for (td_model_change change = 0; change < TD_MODEL_CHANGES; change++) {
        td_write_format(out, "tensord_model_changes_total{change=\"%s\"} %llu\n", names[change],
                        (unsigned long long)td_engine_model_changes(engine, change));
    }
}

static void write_single(td_buffer *out, const char *name, const char *type, const char *help,
                         uint64_t value)
{
    write_heading(out, name, type, help);
    td_write_format(out, "tensord_%s %llu\n", name, (unsigned long long)value);
}

static void write_methods(td_buffer *out, const td_method_counts *counts)
{
    for (const metric *row = method_metrics; row < method_metrics + TD_COUNT(method_metrics);
         row++) {
        write_heading(out, row->name, row->type, row->help);
        for (size_t i = 0; i < TD_COUNT(counts->methods); i++) {
            write_member(out, row, method_labels(i), &counts->methods[i]);
        }
    }
    write_single(out, "reasoning_tokens_total", "counter", "Tokens of reasoning in chats.",
                 counts->reasoning_tokens);
    write_single(out, "tool_calls_total", "counter", "Calls of tools that models made.",
                 counts->tool_calls);
    write_single(out, "constrained_calls_total", "counter",
                 "Replies under a schema, a regular expression or a choice.",
                 counts->constrained_calls);
}

static void write_daemon(td_buffer *out, const td_server *server)
{
    write_single(out, "open_calls", "gauge", "Calls that have not ended.", server->calls.count);
    write_single(out, "calls_total", "counter", "Calls that have ended.", server->calls.ended);
    write_single(out, "resident_memory_bytes", "gauge", "The process's memory on the host.",
                 td_resident_memory());
    write_single(out, "start_time_seconds", "gauge", "When the daemon started, in Unix time.",
                 (uint64_t)server->start_time);
    write_heading(out, "connections", "gauge", "Open connections.");
    td_write_format(out,
                    "tensord_connections{protocol=\"rpc\"} %zu\n"
                    "tensord_connections{protocol=\"http\"} %zu\n",
                    server->connections.count, server->http.peer_count);
    write_heading(out, "errors_total", "counter", "Errors that clients were sent.");
    for (td_status status = TD_OK + 1; status < TD_STATUS_COUNT; status++) {
        td_write_format(out, "tensord_errors_total{code=\"%s\"} %llu\n", td_status_name(status),
                        (unsigned long long)server->calls.errors[status]);
    }
}

static td_written write_metrics(td_buffer *out, td_http_request *request)
{
    write_names(out, request->server->calls.engine);
    write_model_changes(out, request->server->calls.engine);
    write_devices(out, request->server->calls.engine);
    write_methods(out, &request->server->calls.counts);
    write_daemon(out, request->server);
    return TD_WROTE_ALL;
}

const td_route td_metrics_route = {
    .method = "GET",
    .path = "/metrics",
    .content_type = "text/plain; version=0.0.4; charset=utf-8",
    .write = write_metrics,
};
