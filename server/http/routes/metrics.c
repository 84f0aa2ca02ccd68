// /metrics, in Prometheus's text format. It reads only what the workers have published.
#include "server/http/routes/metrics.h"

#include "proto/core/utf8.h"
#include "server/http/write.h"
#include "server/rpc/info.h"

typedef struct {
    const char *name;
    const char *type;
    const char *help;
    size_t offset; // of a uint64_t in td_device_info, or of a histogram's td_latencies
} device_metric;

#define OF(member) offsetof(td_device_info, member)

static const device_metric device_metrics[] = {
    {"queued_calls", "gauge", "Calls that wait for KV memory.", OF(queued)},
    {"running_calls", "gauge", "Calls that hold KV memory.", OF(running)},
    {"steps_total", "counter", "Steps of a model.", OF(work.steps)},
    {"prompt_tokens_total", "counter", "Tokens of prompts that were run.", OF(work.prompt_tokens)},
    {"cached_tokens_total", "counter", "Tokens of prompts that the prefix cache had.",
     OF(work.cached_tokens)},
    {"generated_tokens_total", "counter", "Tokens generated.", OF(work.generated_tokens)},
    {"preemptions_total", "counter", "Times that a call gave its KV memory back, to be run again.",
     OF(work.preemptions)},
    {"ops_total", "counter", "Tensor ops, with those in graphs.", OF(tensors.ops)},
    {"device_memory_bytes", "gauge", "All of the device's memory.", OF(memory)},
    {"weight_memory_bytes", "gauge", "The models' weights.", OF(weight_memory)},
    {"kv_memory_bytes", "gauge", "The KV cache.", OF(kv_memory)},
    {"kv_memory_used_bytes", "gauge", "What calls hold of the KV cache.", OF(kv_memory_used)},
    {"tensor_memory_used_bytes", "gauge", "Tensors, graphs and running ops.",
     OF(tensors.memory_used)},
};

static const device_metric histograms[] = {
    {"time_to_first_token_seconds", "histogram", "From the start of a call to its first token.",
     OF(first_token)},
    {"time_between_tokens_seconds", "histogram", "From one token of a call to its next.",
     OF(token_gap)},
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

// It leaves the labels open. Two workers may share a device.
static void begin_sample(td_buffer *out, const char *name, const char *suffix, size_t worker,
                         const td_device_info *device)
{
    td_write_format(out, "tensord_%s%s{device=\"%s\",worker=\"%zu\"", name, suffix, device->name,
                    worker);
}

static const void *member_of(const td_device_info *device, const device_metric *metric)
{
    return (const char *)device + metric->offset;
}

static void write_histogram(td_buffer *out, const device_metric *metric, size_t worker,
                            const td_device_info *device)
{
    const td_latencies *latencies = member_of(device, metric);
    unsigned long long count = 0;

    for (size_t i = 0; i < TD_COUNT(latencies->counts); i++) {
        count += latencies->counts[i];
        begin_sample(out, metric->name, "_bucket", worker, device);
        if (i < TD_LATENCY_BOUNDS) {
            td_write_format(out, ",le=\"%g\"} %llu\n", td_latency_bounds[i] / 1e6, count);
        } else {
            td_write_format(out, ",le=\"+Inf\"} %llu\n", count);
        }
    }
    begin_sample(out, metric->name, "_sum", worker, device);
    td_write_format(out, "} %.6f\n", (double)latencies->sum / 1e6);
    begin_sample(out, metric->name, "_count", worker, device);
    td_write_format(out, "} %llu\n", count);
}

static void write_devices(td_buffer *out, td_engine *engine)
{
    td_device_info device;

    for (const device_metric *metric = device_metrics;
         metric < device_metrics + TD_COUNT(device_metrics); metric++) {
        write_heading(out, metric->name, metric->type, metric->help);
        for (size_t i = 0; td_engine_device(engine, i, &device); i++) {
            const uint64_t *value = member_of(&device, metric);
            begin_sample(out, metric->name, "", i, &device);
            td_write_format(out, "} %llu\n", (unsigned long long)*value);
        }
    }
    write_heading(out, "kv_use_ratio", "gauge", "The share of the KV cache that calls hold.");
    for (size_t i = 0; td_engine_device(engine, i, &device); i++) {
        begin_sample(out, "kv_use_ratio", "", i, &device);
        td_write_format(out, "} %g\n",
                        (double)device.kv_memory_used / (double)TD_MAX(device.kv_memory, 1));
    }
    write_heading(out, "stalled_seconds", "gauge", "How long it has had work, and finished none.");
    for (size_t i = 0; td_engine_device(engine, i, &device); i++) {
        begin_sample(out, "stalled_seconds", "", i, &device);
        td_write_format(out, "} %.6f\n", (double)device.stalled_us / 1e6);
    }
    for (size_t kind = 0; kind < TD_COUNT(histograms); kind++) {
        write_heading(out, histograms[kind].name, histograms[kind].type, histograms[kind].help);
        for (size_t i = 0; td_engine_device(engine, i, &device); i++) {
            write_histogram(out, &histograms[kind], i, &device);
        }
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
        begin_sample(out, "device_info", "", i, &device);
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

static void write_single(td_buffer *out, const char *name, const char *type, const char *help,
                         uint64_t value)
{
    write_heading(out, name, type, help);
    td_write_format(out, "tensord_%s %llu\n", name, (unsigned long long)value);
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
    write_devices(out, request->server->calls.engine);
    write_daemon(out, request->server);
    return TD_WROTE_ALL;
}

const td_route td_metrics_route = {
    .method = "GET",
    .path = "/metrics",
    .content_type = "text/plain; version=0.0.4; charset=utf-8",
    .write = write_metrics,
};
