// What the daemon says about itself.
#include "server/rpc/info.h"

#include <string.h>

#include "server/config/option_table.h"
#include "server/rpc/results.h"

static void pack_work(td_record *fields, const td_engine_stats *work)
{
    td_pack_uint(td_pack_key(fields, "steps"), work->steps);
    td_pack_uint(td_pack_key(fields, "prompt_tokens"), work->prompt_tokens);
    td_pack_uint(td_pack_key(fields, "cached_tokens"), work->cached_tokens);
    td_pack_uint(td_pack_key(fields, "generated_tokens"), work->generated_tokens);
    td_pack_uint(td_pack_key(fields, "drafted_tokens"), work->drafted_tokens);
    td_pack_uint(td_pack_key(fields, "accepted_drafts"), work->accepted_drafts);
    td_pack_uint(td_pack_key(fields, "preemptions"), work->preemptions);
}

static void pack_latencies(td_buffer *out, const td_latencies *latencies)
{
    td_record fields = td_pack_record(out);

    td_pack_array(td_pack_key(&fields, "bounds"), TD_LATENCY_BOUNDS);
    for (size_t i = 0; i < TD_LATENCY_BOUNDS; i++) {
        td_pack_int(out, td_latency_bounds[i]);
    }
    td_pack_array(td_pack_key(&fields, "counts"), TD_COUNT(latencies->counts));
    for (size_t i = 0; i < TD_COUNT(latencies->counts); i++) {
        td_pack_uint(out, latencies->counts[i]);
    }
    td_pack_uint(td_pack_key(&fields, "sum"), latencies->sum);
}

static void pack_devices(td_buffer *out, td_engine *engine)
{
    td_device_info device;
    size_t count = 0;

    while (td_engine_device(engine, count, &device)) {
        count++;
    }
    td_pack_array(out, count);
    for (size_t i = 0; td_engine_device(engine, i, &device); i++) {
        td_record fields = td_pack_long_record(out);
        td_pack_string(td_pack_key(&fields, "name"), device.name);
        td_pack_string(td_pack_key(&fields, "description"), device.description);
        td_pack_bool(td_pack_key(&fields, "deterministic"), device.deterministic);
        td_pack_uint(td_pack_key(&fields, "memory"), device.memory);
        td_pack_uint(td_pack_key(&fields, "weight_memory"), device.weight_memory);
        td_pack_uint(td_pack_key(&fields, "kv_memory"), device.kv_memory);
        td_pack_uint(td_pack_key(&fields, "kv_memory_used"), device.kv_memory_used);
        td_pack_uint(td_pack_key(&fields, "running"), device.running);
        td_pack_uint(td_pack_key(&fields, "queued"), device.queued);
        pack_work(&fields, &device.work);
        pack_latencies(td_pack_key(&fields, "first_token_us"), &device.first_token);
        pack_latencies(td_pack_key(&fields, "token_gap_us"), &device.token_gap);
        td_pack_uint(td_pack_key(&fields, "tensor_memory_used"), device.tensors.memory_used);
        td_pack_uint(td_pack_key(&fields, "tensor_memory_reserved"),
                     device.tensors.memory_reserved);
        td_pack_uint(td_pack_key(&fields, "pinned_memory"), device.tensors.pinned_memory);
        td_pack_uint(td_pack_key(&fields, "metadata_memory"), device.tensors.metadata_memory);
        td_pack_uint(td_pack_key(&fields, "tensors"), device.tensors.tensors);
        td_pack_uint(td_pack_key(&fields, "graphs"), device.tensors.graphs);
        td_pack_uint(td_pack_key(&fields, "ops"), device.tensors.ops);
        td_pack_uint(td_pack_key(&fields, "graph_captures"), device.tensors.graph_captures);
    }
}

static void pack_unless_negative(td_buffer *out, int32_t number)
{
    if (number < 0) {
        td_pack_nil(out);
    } else {
        td_pack_int(out, number);
    }
}

static void pack_plan(td_buffer *out, td_engine *engine, size_t model)
{
    td_device_info device;
    size_t count = 0;

    for (size_t i = 0; td_engine_device(engine, i, &device); i++) {
        for (td_plan_line line = {0}; td_engine_plan(engine, model, i, &line);) {
            count++;
        }
    }
    td_pack_array(out, count);
    for (size_t i = 0; td_engine_device(engine, i, &device); i++) {
        for (td_plan_line line = {0}; td_engine_plan(engine, model, i, &line);) {
            td_record fields = td_pack_record(out);
            td_pack_string(td_pack_key(&fields, "device"), device.name);
            td_pack_string(td_pack_key(&fields, "op"), line.op);
            td_pack_int(td_pack_key(&fields, "first_row"), line.first_row);
            td_pack_int(td_pack_key(&fields, "last_row"), line.last_row);
            td_pack_string(td_pack_key(&fields, "kernel"), line.kernel);
            td_pack_bool(td_pack_key(&fields, "separate_norm"), line.norms_first);
        }
    }
}

static void pack_models(td_buffer *out, td_engine *engine, bool with_plans)
{
    td_model_info model;
    size_t count = 0;

    while (td_engine_model(engine, count, &model)) {
        count++;
    }
    td_pack_array(out, count);
    for (size_t i = 0; td_engine_model(engine, i, &model); i++) {
        td_record fields = td_pack_long_record(out);
        td_pack_lossy(td_pack_key(&fields, "name"), (td_text){model.name, strlen(model.name)});
        td_pack_lossy(td_pack_key(&fields, "source"),
                      (td_text){model.source, strlen(model.source)});
        td_pack_string(td_pack_key(&fields, "architecture"), model.architecture);
        td_pack_string(td_pack_key(&fields, "fingerprint"), model.fingerprint.text);
        td_pack_tasks(td_pack_key(&fields, "tasks"), model.tasks);
        td_pack_string(td_pack_key(&fields, "dtype"), td_dtype_name(model.dtype));
        td_pack_string(td_pack_key(&fields, "quantization"), model.quantization);
        td_pack_int(td_pack_key(&fields, "parameters"), model.parameters);
        td_pack_int(td_pack_key(&fields, "layers"), model.layers);
        td_pack_int(td_pack_key(&fields, "width"), model.width);
        td_pack_int(td_pack_key(&fields, "heads"), model.heads);
        td_pack_int(td_pack_key(&fields, "context"), model.context);
        td_pack_int(td_pack_key(&fields, "vocabulary"), model.vocabulary);
        pack_unless_negative(td_pack_key(&fields, "embedding_width"),
                             model.embedding_width > 0 ? model.embedding_width : -1);
        pack_unless_negative(td_pack_key(&fields, "bos_token"), model.bos_token);
        pack_unless_negative(td_pack_key(&fields, "eos_token"), model.eos_token);
        td_pack_string(td_pack_key(&fields, "text_refusal"), model.text_refusal);
        td_pack_bool(td_pack_key(&fields, "on_demand"), model.is_on_demand);
        if (with_plans) {
            pack_plan(td_pack_key(&fields, "plan"), engine, i);
        }
    }
}

static void pack_limits(td_buffer *out, const td_server *server)
{
    td_options options = *server->options;
    td_device_info device;
    size_t count = 0;

    if (td_engine_device(server->calls.engine, 0, &device)) { // these may have been "auto"
        options.limits.max_tensor_memory = device.tensors.limits.memory;
        options.limits.max_connection_tensor_memory = device.tensors.limits.client_memory;
    }
    for (size_t i = 0; i < td_option_count; i++) {
        count += td_option_table[i].is_limit;
    }
    td_pack_map(out, count);
    for (size_t i = 0; i < td_option_count; i++) {
        if (td_option_table[i].is_limit) {
            td_pack_string(out, td_option_table[i].name);
            td_pack_uint(out, td_limit_value(&options, &td_option_table[i]));
        }
    }
}

static void pack_errors(td_buffer *out, const td_calls *calls)
{
    td_pack_map(out, TD_STATUS_COUNT - 1);
    for (td_status status = TD_OK + 1; status < TD_STATUS_COUNT; status++) {
        td_pack_string(out, td_status_name(status));
        td_pack_uint(out, calls->errors[status]);
    }
}

uint64_t td_resident_memory(void)
{
    size_t bytes;

    return uv_resident_set_memory(&bytes) == 0 ? bytes : 0;
}

static void pack_stats(td_buffer *out, const td_server *server)
{
    const td_engine_stats engine = td_engine_get_stats(server->calls.engine);
    td_record fields = td_pack_long_record(out);

    td_pack_uint(td_pack_key(&fields, "uptime_ms"), uv_now(&server->loop) - server->started_at);
    td_pack_uint(td_pack_key(&fields, "connections"),
                 server->connections.count + server->http.peer_count);
    td_pack_uint(td_pack_key(&fields, "open_calls"), server->calls.count);
    td_pack_uint(td_pack_key(&fields, "receive_memory"),
                 server->connections.receive_memory + server->http.receive_memory);
    td_pack_uint(td_pack_key(&fields, "call_memory"), server->calls.memory);
    td_pack_uint(td_pack_key(&fields, "send_memory"),
                 server->connections.send_memory + server->http.send_memory);
    td_pack_uint(td_pack_key(&fields, "spare_memory"), server->connections.spares.memory);
    td_pack_uint(td_pack_key(&fields, "shared_memory"), server->connections.shared_memory);
    td_pack_uint(td_pack_key(&fields, "resident_memory"), td_resident_memory());
    pack_work(&fields, &engine);
    td_pack_uint(td_pack_key(&fields, "calls"), server->calls.ended);
    pack_errors(td_pack_key(&fields, "errors"), &server->calls);
}

void td_pack_info(td_buffer *out, const td_server *server, bool with_plans)
{
    td_record fields = td_pack_record(out);

    td_pack_string(td_pack_key(&fields, "version"), TD_VERSION);
    td_pack_int(td_pack_key(&fields, "protocol"), TD_PROTOCOL_VERSION);
    pack_devices(td_pack_key(&fields, "devices"), server->calls.engine);
    pack_models(td_pack_key(&fields, "models"), server->calls.engine, with_plans);
    pack_limits(td_pack_key(&fields, "limits"), server);
    pack_stats(td_pack_key(&fields, "stats"), server);
}
