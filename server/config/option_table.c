// The options, and how the value of each is read.
#include "server/config/option_table.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "proto/wire/frame.h"
#include "server/config/origin.h"
#include "server/config/text_file.h"

#define DIGITS "0123456789"

static void *field_of(td_options *options, const td_option *option)
{
    return (char *)options + option->offset;
}

static td_status set_string(td_options *options, const td_option *option, const char *value,
                            td_error *error)
{
    const char **field = field_of(options, option);

    *field = td_arena_string(&options->arena, (td_text){value, strlen(value)});
    return *field ? TD_OK : td_fail_memory(error);
}

static td_status set_switch(td_options *options, const td_option *option, const char *value,
                            td_error *error)
{
    const bool on = strcmp(value, "on") == 0;

    if (!on && strcmp(value, "off") != 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "'%s' is not on or off", value);
    }
    *(bool *)field_of(options, option) = on;
    return TD_OK;
}

static td_status set_count(td_options *options, const td_option *option, const char *value,
                           td_error *error)
{
    const uint64_t count = strtoull(value, NULL, 10);

    if (value[strspn(value, DIGITS)] != '\0' || count < option->min || count > option->max) {
        return td_fail(error, TD_INVALID_ARGUMENT, "'%s' is not a whole number from %llu to %llu",
                       value, (unsigned long long)option->min, (unsigned long long)option->max);
    }
    *(uint64_t *)field_of(options, option) = count;
    return TD_OK;
}

// The bytes in one `unit`, or 0 if it is not a unit. G, GB and GiB are all 2^30.
static double unit_size(const char *unit, bool allow_share)
{
    static const char prefixes[] = "KMGT";

    if (strcmp(unit, "%") == 0) {
        return allow_share ? (double)td_usable_memory() / 100 : 0;
    }
    if (*unit == '\0' || strcasecmp(unit, "B") == 0) {
        return 1;
    }
    for (int i = 0; prefixes[i]; i++) {
        if (strncasecmp(unit, &prefixes[i], 1) == 0 &&
            (!unit[1] || strcasecmp(unit + 1, "B") == 0 || strcasecmp(unit + 1, "iB") == 0)) {
            return (double)(1ull << 10 * (i + 1));
        }
    }
    return 0;
}

static td_status set_size(td_options *options, const td_option *option, const char *value,
                          td_error *error)
{
    char *end;
    const double amount = strtod(value, &end);
    const double unit = unit_size(end + strspn(end, " "), option->takes_share);

    if (end == value || end != value + strspn(value, DIGITS ".") || unit == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "'%s' is not a size; write one like 4096, 512M or 1.5GiB", value);
    }
    const double bytes = amount * unit;
    // A fraction of a byte is a mistake, as in 0.9 for a share, and must not turn into "auto".
    if (bytes < (double)option->min || bytes > (double)option->max || (bytes > 0 && bytes < 1)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "'%s' is not a size from %s to %s", value,
                       td_bytes_text(TD_MAX(option->min, 1)).text, td_bytes_text(option->max).text);
    }
    *(uint64_t *)field_of(options, option) = (uint64_t)bytes;
    return TD_OK;
}

static td_status set_count_or_auto(td_options *options, const td_option *option, const char *value,
                                   td_error *error)
{
    return set_count(options, option, strcmp(value, "auto") == 0 ? "0" : value, error);
}

static td_status set_size_or_auto(td_options *options, const td_option *option, const char *value,
                                  td_error *error)
{
    return set_size(options, option, strcmp(value, "auto") == 0 ? "0" : value, error);
}

static td_status set_dtype(td_options *options, const td_option *option, const char *value,
                           td_error *error)
{
    const td_dtype dtype = td_dtype_named(value);

    if (dtype != TD_F32 && dtype != TD_F16 && dtype != TD_BF16 && strcmp(value, "auto") != 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "'%s' is not one of %s", value,
                       option->placeholder);
    }
    options->dtype = dtype;
    return TD_OK;
}

static td_status set_quantize(td_options *options, const td_option *option, const char *value,
                              td_error *error)
{
    for (int i = TD_QUANTIZE_NONE; td_quantization_names[i]; i++) {
        if (strcmp(value, td_quantization_names[i]) == 0) {
            options->quantize = (td_quantization)i;
            return TD_OK;
        }
    }
    return td_fail(error, TD_INVALID_ARGUMENT, "'%s' is not one of %s", value, option->placeholder);
}

// A copy of a list with `item` at its end.
static void *extended(td_arena *arena, const void *items, size_t count, const void *item,
                      size_t size)
{
    char *copy = td_arena_alloc(arena, count + 1, size);

    if (copy && count > 0) {
        memcpy(copy, items, count * size);
    }
    if (copy) {
        memcpy(copy + count * size, item, size);
    }
    return copy;
}

static td_status add_model(td_options *options, const td_option *option, const char *value,
                           td_error *error)
{
    char *text = td_arena_string(&options->arena, (td_text){value, strlen(value)});
    if (!text) {
        return td_fail_memory(error);
    }

    // An equals sign after a slash belongs to a path, as in runs/lr=0.1.
    td_model_source model = {.source = text};
    char *split = text + strcspn(text, "=/");
    if (*split == '=') {
        *split = '\0';
        model = (td_model_source){.name = text, .source = split + 1};
    }
    if (!*text || !*model.source) {
        return td_fail(error, TD_INVALID_ARGUMENT, "'%s' is not %s", value, option->placeholder);
    }
    options->models =
        extended(&options->arena, options->models, options->model_count++, &model, sizeof model);
    return options->models ? TD_OK : td_fail_memory(error);
}

static td_status append_string(const char ***list, size_t *count, td_arena *arena, td_text text,
                               td_error *error)
{
    const char *string = td_arena_string(arena, text);

    *list = extended(arena, *list, (*count)++, &string, sizeof string);
    return string && *list ? TD_OK : td_fail_memory(error);
}

static td_status add_load_folder(td_options *options, const td_option *option, const char *value,
                                 td_error *error)
{
    (void)option;
    return append_string(&options->load_folders, &options->load_folder_count, &options->arena,
                         (td_text){value, strlen(value)}, error);
}

static td_status add_model_folder(td_options *options, const td_option *option, const char *value,
                                  td_error *error)
{
    (void)option;
    return append_string(&options->model_folders, &options->model_folder_count, &options->arena,
                         (td_text){value, strlen(value)}, error);
}

static td_status add_origin(td_options *options, const td_option *option, const char *value,
                            td_error *error)
{
    td_text text;

    (void)option;
    TD_TRY(td_origin_parse(&text, value, error));
    return append_string(&options->origins, &options->origin_count, &options->arena, text, error);
}

static td_status append_address(td_address **list, size_t *count, td_arena *arena,
                                const char *value, td_error *error)
{
    td_address address;

    TD_TRY(td_address_parse(&address, value, error));
    *list = extended(arena, *list, (*count)++, &address, sizeof address);
    return *list ? TD_OK : td_fail_memory(error);
}

static td_status add_address(td_options *options, const td_option *option, const char *value,
                             td_error *error)
{
    (void)option;
    return append_address(&options->addresses, &options->address_count, &options->arena, value,
                          error);
}

static td_status add_http_address(td_options *options, const td_option *option, const char *value,
                                  td_error *error)
{
    (void)option;
    return append_address(&options->http_addresses, &options->http_address_count, &options->arena,
                          value, error);
}

// It is read now, since a later load may read only within --allow-load.
static td_status set_chat_template(td_options *options, const td_option *option, const char *value,
                                   td_error *error)
{
    char *text;

    (void)option;
    TD_TRY(td_text_file_read(&text, value, &options->arena, error));
    options->chat_template = text;
    return *text ? TD_OK : td_fail(error, TD_INVALID_ARGUMENT, "%s: the file is empty", value);
}

static void copy_chat_template(td_model_settings *settings, const td_options *read)
{
    settings->chat_template = read->chat_template;
}

static void copy_max_context(td_model_settings *settings, const td_options *read)
{
    settings->max_context = (int)read->max_context;
}

static void copy_quantize(td_model_settings *settings, const td_options *read)
{
    settings->quantize = read->quantize;
}

td_status td_option_set_for_model(td_options *options, const td_option *option, const char *model,
                                  const char *value, td_error *error)
{
    td_model_settings settings = {
        .name = td_arena_string(&options->arena, (td_text){model, strlen(model)})};
    td_options read = {.arena = options->arena};
    const td_status status = option->set(&read, option, value, error);

    options->arena = read.arena;
    TD_TRY(status);
    option->copy_for_model(&settings, &read);
    options->model_settings = extended(&options->arena, options->model_settings,
                                       options->model_settings_count++, &settings, sizeof settings);
    return settings.name && options->model_settings ? TD_OK : td_fail_memory(error);
}

#define FIELD(member) #member, .offset = offsetof(td_options, member)
#define LIMIT(member) #member, .offset = offsetof(td_options, limits.member), .is_limit = true

#define STRING(shown) .placeholder = (shown), .set = set_string
#define SWITCH .placeholder = "on|off", .set = set_switch
#define COUNT(low, high) .placeholder = "N", .set = set_count, .min = (low), .max = (high)
#define SIZE(low)                                                                                  \
    .placeholder = "SIZE", .set = set_size, .takes_share = true, .min = (low), .max = 1ull << 46
#define AUTO_COUNT(high) .placeholder = "N", .set = set_count_or_auto, .max = (high)
#define AUTO_SIZE .placeholder = "SIZE", .set = set_size_or_auto, .max = 1ull << 46

const td_option td_option_table[] = {
    {"model", "[NAME=]SOURCE", .set = add_model, .repeats = true,
     .help = "a checkpoint folder, a GGUF file, or a hub id that tensorctl has pulled"},
    {"model_folder", "FOLDER", .set = add_model_folder, .repeats = true,
     .help =
         "serves each model in this folder or hub cache on its first use, and evicts idle ones"},
    {"allow_load", "FOLDER", .set = add_load_folder, .repeats = true,
     .help = "lets clients load the models in this folder, and unload any model"},
    {"listen", "ADDRESS", .set = add_address, .repeats = true,
     .help = "unix:PATH or tcp:HOST:PORT; else $XDG_RUNTIME_DIR/tensord.sock"},
    {"http", "ADDRESS", .set = add_http_address, .repeats = true,
     .help = "serves the OpenAI API, a page, /health and /metrics, as on tcp:127.0.0.1:8000"},
    {"allow_origin", "ORIGIN", .set = add_origin, .repeats = true,
     .help = "lets the web pages of an origin, such as http://localhost:3000, call HTTP"},
    {FIELD(token_file), STRING("PATH"),
     .help = "holds the tokens that clients must show, one a line; needed for TCP beyond loopback"},
    {FIELD(config), STRING("PATH"), .help = "a file of key = value lines"},

    {FIELD(device), STRING("auto|cpu|cuda|LIST"), .fallback = "auto",
     .help = "where models run; LIST is like cuda:0,cuda:1"},
    {"dtype", "auto|f32|f16|bf16", .set = set_dtype, .fallback = "auto",
     .help = "the type of the weights and the KV cache"},
    {"quantize", "none|int8|int4", .set = set_quantize, .fallback = "none",
     .copy_for_model = copy_quantize,
     .help = "holds a decoder's matrices in 8 or 4 bits: faster and smaller, but less exact"},
    {FIELD(deterministic), SWITCH, .fallback = "off", .implied = "on",
     .help = "gives a call the same bits whatever else runs, and slows prompts; alone it means on"},
    {FIELD(kv_memory), AUTO_SIZE, .fallback = "auto",
     .help = "the KV cache on each device, which all models share"},
    {FIELD(max_context), AUTO_COUNT(INT32_MAX), .fallback = "auto",
     .copy_for_model = copy_max_context,
     .help = "caps every model's context; auto is its own, or what the KV cache holds"},
    {"chat_template", "FILE", .set = set_chat_template, .copy_for_model = copy_chat_template,
     .help = "a Jinja template that replaces every checkpoint's"},
    {FIELD(prefix_cache), SWITCH, .fallback = "on",
     .help = "whether one user's calls that begin with the same tokens share the work"},
    {FIELD(speculate), SWITCH, .fallback = "on",
     .help = "whether a step checks tokens that are guessed from the text so far"},
    {FIELD(threads), AUTO_COUNT(1024), .fallback = "auto", .help = "threads of the CPU device"},
    {FIELD(max_batch), AUTO_COUNT(1 << 16), .fallback = "auto",
     .help = "calls that run at once on one model and device"},
    {FIELD(step_tokens), AUTO_COUNT(1 << 20), .fallback = "auto",
     .help = "the most tokens that one step computes"},
    {FIELD(poll_us), COUNT(0, 1000000), .fallback = "100",
     .help = "how long the loop stays awake after a tensor call starts or ends"},
    {FIELD(conv_workspace), SIZE(0), .fallback = "256MiB",
     .help = "the scratch memory of convolutions on each GPU, which the first of them takes"},

    {LIMIT(max_message_size), SIZE(1024), .fallback = "1GiB", .help = "one message"},
    {LIMIT(max_auth_message_size), SIZE(2048), .fallback = "4KiB",
     .help = "one message before auth, where a token is set"},
    {LIMIT(max_http_body_size), .placeholder = "SIZE", .set = set_size, .min = 1024, .max = 1 << 30,
     .fallback = "16MiB", .help = "the body of one HTTP request"},
    {LIMIT(max_nesting), COUNT(5, TD_FRAME_MAX_NESTING), .fallback = "32",
     .help = "lists and maps inside each other"},
    {LIMIT(max_values), COUNT(16, UINT32_MAX), .fallback = "4000000",
     .help = "values in one message"},
    {LIMIT(max_rank), COUNT(1, TD_MAX_RANK), .fallback = "8",
     .help = "axes of a tensor in a message"},
    {LIMIT(max_connections), COUNT(1, 1 << 20), .fallback = "4096", .help = "connections"},
    {LIMIT(max_open_calls), COUNT(1, 1 << 20), .fallback = "4096",
     .help = "open calls on one connection"},
    {LIMIT(max_receive_memory), SIZE(1024), .fallback = "15%",
     .help = "all partly received messages"},
    {LIMIT(max_call_memory), SIZE(1024), .fallback = "15%",
     .help = "the arguments of all open calls"},
    {LIMIT(max_result_memory), SIZE(1024), .fallback = "15%",
     .help = "tokenizing, and the tokens and results of all open calls"},
    {LIMIT(max_send_memory), SIZE(1024), .fallback = "15%", .help = "all unsent replies"},
    {LIMIT(max_spare_memory), SIZE(0), .fallback = "5%",
     .help = "the buffers of large messages that are kept for a second, to be used again"},
    {LIMIT(max_backlog), SIZE(1024), .fallback = "256KiB",
     .help = "unsent replies at which a connection's calls pause"},
    {LIMIT(max_tensor_memory), AUTO_SIZE, .fallback = "auto",
     .help = "tensors, graphs and running ops on each device"},
    {LIMIT(max_connection_tensor_memory), AUTO_SIZE, .fallback = "auto",
     .help = "those of one connection"},
    {LIMIT(max_tensors), COUNT(1, 1 << 30), .fallback = "65536",
     .help = "tensor names on one connection"},
    {LIMIT(max_graph_nodes), COUNT(1, 1 << 30), .fallback = "65536",
     .help = "nodes in all the graphs of one connection"},
    {LIMIT(max_metadata_memory), SIZE(1024), .fallback = "10%",
     .help = "the host memory for all clients' tensor names, graphs and plans"},
    {LIMIT(max_op_ms), COUNT(1, INT32_MAX), .fallback = "5000",
     .help = "the estimated time of one tensor op on a GPU, which cannot be interrupted"},
    {LIMIT(max_regions), COUNT(0, 1024), .fallback = "8",
     .help = "regions of shared memory on one connection"},
    {LIMIT(max_shared_memory), SIZE(0), .fallback = "25%", .help = "all regions of shared memory"},
    {LIMIT(max_models), AUTO_COUNT(TD_MOST_MODELS), .fallback = "auto", .help = "models at once"},
    {LIMIT(kv_wait_ms), COUNT(0, INT32_MAX), .fallback = "30000",
     .help = "the wait for KV memory while the device starts no call; 0 is for ever"},
    {LIMIT(stall_timeout_ms), COUNT(1, INT32_MAX), .fallback = "60000",
     .help = "the wait for auth, for the rest of a message, or for a paused client to read"},
    {LIMIT(starve_timeout_ms), COUNT(1, INT32_MAX), .fallback = "2000",
     .help = "the wait for a paused client to read while others need its KV memory"},
    {LIMIT(hang_timeout_ms), COUNT(1, INT32_MAX), .fallback = "60000",
     .help = "the wait for a device to finish any of its work, before /health fails"},
    {LIMIT(drain_timeout_ms), COUNT(0, INT32_MAX), .fallback = "30000",
     .help = "the wait for open calls after SIGTERM or SIGINT"},
};

const size_t td_option_count = TD_COUNT(td_option_table);
_Static_assert(TD_COUNT(td_option_table) <= TD_MAX_OPTIONS, "raise TD_MAX_OPTIONS");

uint64_t td_limit_value(const td_options *options, const td_option *limit)
{
    return *(const uint64_t *)(const void *)((const char *)options + limit->offset);
}
