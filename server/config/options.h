// The daemon's settings.
#ifndef TD_SERVER_OPTIONS_H
#define TD_SERVER_OPTIONS_H

#include "engine/engine.h"
#include "proto/wire/address.h"
#include "server/arena.h"

// The option table says what each one bounds. `info` and refusals call it by its member's name.
typedef struct {
    uint64_t max_message_size;
    uint64_t max_auth_message_size;
    uint64_t max_http_body_size;
    uint64_t max_nesting;
    uint64_t max_values;
    uint64_t max_rank;
    uint64_t max_connections;
    uint64_t max_open_calls;
    uint64_t max_receive_memory;
    uint64_t max_call_memory;
    uint64_t max_result_memory;
    uint64_t max_send_memory;
    uint64_t max_spare_memory;
    uint64_t max_backlog;
    uint64_t max_tensor_memory; // 0 leaves this and the next to the engine
    uint64_t max_connection_tensor_memory;
    uint64_t max_tensors;
    uint64_t max_graph_nodes;
    uint64_t max_metadata_memory;
    uint64_t max_op_ms;
    uint64_t max_regions;
    uint64_t max_shared_memory;
    uint64_t max_models;
    uint64_t kv_wait_ms;
    uint64_t stall_timeout_ms;
    uint64_t starve_timeout_ms;
    uint64_t hang_timeout_ms;
    uint64_t drain_timeout_ms;
} td_limits;

typedef struct {
    td_model_source *models;
    size_t model_count;
    td_model_settings *model_settings;
    size_t model_settings_count;
    const char **load_folders;
    size_t load_folder_count;
    const char **model_folders;
    size_t model_folder_count;
    td_address *addresses;
    size_t address_count;
    bool address_is_default;
    td_address *http_addresses;
    size_t http_address_count;
    const char **origins; // of the web pages that may call HTTP
    size_t origin_count;
    const char *token_file;
    const char *config;

    const char *device;
    td_dtype dtype;
    td_quantization quantize;
    bool deterministic;
    uint64_t kv_memory;
    uint64_t max_context;
    const char *chat_template; // the text of that file
    bool prefix_cache;
    bool speculate;
    uint64_t threads;
    uint64_t max_batch;
    uint64_t step_tokens;
    uint64_t poll_us;
    uint64_t conv_workspace;

    td_limits limits;

    bool help;
    bool version;
    td_arena arena; // holds the strings and the lists
} td_options;

#endif
