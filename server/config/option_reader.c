// Gathers the options from flags, variables, the config file and defaults.
#include "server/config/option_reader.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "server/config/config_file.h"
#include "server/config/option_table.h"
#include "server/config/origin.h"
#include "server/config/text_file.h"

// The models that max_models leaves room for by default, where clients may load some.
#define SPARE_MODELS 3

// Sources are read from the strongest down, and the first that names an option decides it.
typedef enum {
    UNSET,
    FROM_FLAG,
    FROM_VARIABLE,
    FROM_FILE,
    FROM_DEFAULT,
} option_source;

// A key for one model that the config file has had.
typedef struct model_key {
    const struct model_key *earlier;
    const td_option *option;
    const char *model;
} model_key;

typedef struct {
    td_options *options;
    option_source sources[TD_MAX_OPTIONS];
    const model_key *model_keys;
} option_reader;

typedef struct {
    char text[64];
} spelling;

static spelling flag_of(const td_option *option)
{
    spelling flag;

    snprintf(flag.text, sizeof flag.text, "--%s", option->name);
    for (char *at = flag.text; (at = strchr(at, '_'));) {
        *at = '-';
    }
    return flag;
}

static spelling variable_of(const td_option *option)
{
    spelling variable;

    snprintf(variable.text, sizeof variable.text, "TENSORD_%s", option->name);
    for (char *at = variable.text; *at; at++) {
        *at = (char)toupper((unsigned char)*at);
    }
    return variable;
}

// Hyphens and underscores are alike.
static const td_option *find_option(const char *name, size_t size)
{
    for (const td_option *option = td_option_table; option < td_option_table + td_option_count;
         option++) {
        size_t at = 0;
        while (at < size && option->name[at] == (name[at] == '-' ? '_' : name[at])) {
            at++;
        }
        if (at == size && option->name[at] == '\0') {
            return option;
        }
    }
    return NULL;
}

static td_status apply(option_reader *reader, const td_option *option, const char *value,
                       option_source source, td_error *error)
{
    option_source *decided = &reader->sources[option - td_option_table];

    if (*decided != UNSET && *decided != source) {
        return TD_OK;
    }
    if (!value || !*value) {
        return td_fail(error, TD_INVALID_ARGUMENT, "needs a value: %s", option->placeholder);
    }
    *decided = source;
    return option->set(reader->options, option, value, error);
}

static td_status read_flags(option_reader *reader, int argc, char *const *argv, td_error *error)
{
    for (int i = 1; i < argc; i++) {
        const char *flag = argv[i];
        const size_t size = strcspn(flag, "=");

        reader->options->help = strcmp(flag, "--help") == 0 || strcmp(flag, "-h") == 0;
        reader->options->version = strcmp(flag, "--version") == 0;
        if (reader->options->help || reader->options->version) {
            return TD_OK;
        }
        if (flag[0] != '-') {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "unexpected argument '%s'; to serve a model, write --model %s", flag,
                           flag);
        }
        const td_option *option = flag[1] == '-' ? find_option(flag + 2, size - 2) : NULL;
        if (!option) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "unknown flag %.*s; tensord --help lists them", (int)size, flag);
        }

        const char *value = flag[size] ? flag + size + 1 : NULL;
        if (!value && i + 1 < argc && strncmp(argv[i + 1], "--", 2) != 0) {
            value = argv[++i];
        }
        if (apply(reader, option, value ? value : option->implied, FROM_FLAG, error) != TD_OK) {
            return td_error_prefix(error, "%s", flag_of(option).text);
        }
    }
    return TD_OK;
}

// The variable of an option that repeats holds its values between commas.
static td_status read_variable(option_reader *reader, const td_option *option, td_error *error)
{
    const char *value = getenv(variable_of(option).text);

    if (!value || !*value) {
        return TD_OK;
    }
    char *rest = td_arena_string(&reader->options->arena, (td_text){value, strlen(value)});
    if (!rest) {
        return td_fail_memory(error);
    }
    while (rest) {
        const char *item = td_trim(strsep(&rest, option->repeats ? "," : ""));
        if (apply(reader, option, item, FROM_VARIABLE, error) != TD_OK) {
            return td_error_prefix(error, "%s", variable_of(option).text);
        }
    }
    return TD_OK;
}

// As in max_context.gpt2 = 512.
static td_status read_model_key(option_reader *reader, const td_option *option, const char *model,
                                const char *value, td_error *error)
{
    if (!option->copy_for_model) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s cannot be set for one model", option->name);
    }
    if (!*model || !*value) {
        return td_fail(error, TD_INVALID_ARGUMENT, "expected %s.MODEL = %s", option->name,
                       option->placeholder);
    }
    for (const model_key *key = reader->model_keys; key; key = key->earlier) {
        if (key->option == option && strcmp(key->model, model) == 0) {
            return td_fail(error, TD_INVALID_ARGUMENT, "%s.%s is set twice", option->name, model);
        }
    }

    model_key *key = td_arena_alloc(&reader->options->arena, 1, sizeof *key);
    if (!key) {
        return td_fail_memory(error);
    }
    *key = (model_key){reader->model_keys, option, model};
    reader->model_keys = key;
    if (td_option_set_for_model(reader->options, option, model, value, error) != TD_OK) {
        return td_error_prefix(error, "%s.%s", option->name, model);
    }
    return TD_OK;
}

static td_status read_key(void *context, const char *key, const char *value, td_error *error)
{
    option_reader *reader = context;
    const size_t size = strcspn(key, ".");
    const td_option *option = find_option(key, size);

    if (!option) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "unknown key '%s'; keys are named as the flags in tensord --help", key);
    }
    if (key[size] == '.') {
        return read_model_key(reader, option, key + size + 1, value, error);
    }
    if (option->offset == offsetof(td_options, config)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "a config file cannot name another");
    }
    if (!option->repeats && reader->sources[option - td_option_table] == FROM_FILE) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is set twice", key);
    }
    if (apply(reader, option, value, FROM_FILE, error) != TD_OK) {
        return td_error_prefix(error, "%s", key);
    }
    return TD_OK;
}

static td_status read_file(option_reader *reader, const char *path, td_error *error)
{
    char *text;

    if (td_text_file_read(&text, path, &reader->options->arena, error) != TD_OK) {
        return td_error_prefix(error, "config file");
    }
    if (td_config_parse(text, read_key, reader, error) != TD_OK) {
        return td_error_prefix(error, "%s", path);
    }
    return TD_OK;
}

static td_status read_defaults(option_reader *reader, td_error *error)
{
    td_options *options = reader->options;

    for (size_t i = 0; i < td_option_count; i++) {
        const td_option *option = &td_option_table[i];
        if (option->fallback) {
            TD_TRY(apply(reader, option, option->fallback, FROM_DEFAULT, error));
        }
    }
    if (options->address_count > 0) {
        return TD_OK;
    }
    options->addresses = td_arena_alloc(&options->arena, 1, sizeof(td_address));
    options->address_count = 1;
    options->address_is_default = true;
    return options->addresses ? td_address_default(options->addresses, error)
                              : td_fail_memory(error);
}

static td_status choose_max_models(td_options *options, td_error *error)
{
    uint64_t *max_models = &options->limits.max_models;

    if (*max_models == 0 && options->model_folder_count > 0) {
        *max_models = TD_MOST_MODELS; // so memory decides
    } else if (*max_models == 0) {
        *max_models = options->model_count + (options->load_folder_count > 0 ? SPARE_MODELS : 0);
    }
    if (*max_models < options->model_count) {
        return td_fail(error, TD_INVALID_ARGUMENT, "--max-models is %llu, and --model names %zu",
                       (unsigned long long)*max_models, options->model_count);
    }
    return TD_OK;
}

static td_status check_origins(const td_options *options, td_error *error)
{
    for (size_t i = 0; i < options->origin_count && !options->token_file; i++) {
        if (strcmp(options->origins[i], TD_ANY_ORIGIN) == 0) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "--allow-origin '*' would let every web site use this daemon; add "
                           "--token-file, or name the origins");
        }
    }
    return TD_OK;
}

td_status td_options_read(td_options *options, int argc, char *const *argv, td_error *error)
{
    option_reader reader = {.options = options};

    *options = (td_options){0};
    TD_TRY(read_flags(&reader, argc, argv, error));
    if (options->help || options->version) {
        return TD_OK;
    }
    for (size_t i = 0; i < td_option_count; i++) {
        TD_TRY(read_variable(&reader, &td_option_table[i], error));
    }
    if (options->config) {
        TD_TRY(read_file(&reader, options->config, error));
    }
    TD_TRY(read_defaults(&reader, error));
    TD_TRY(check_origins(options, error));
    return choose_max_models(options, error);
}

void td_options_free(td_options *options)
{
    td_arena_free(&options->arena);
}

static void print_options(FILE *out, bool limits)
{
    for (size_t i = 0; i < td_option_count; i++) {
        const td_option *option = &td_option_table[i];
        if (option->is_limit != limits) {
            continue;
        }
        fprintf(out, "  %s %s%s", flag_of(option).text, option->placeholder,
                option->repeats ? "  (may repeat)" : "");
        if (option->fallback) {
            fprintf(out, "  (default %s)", option->fallback);
        }
        fprintf(out, "\n      %s\n", option->help);
    }
}

void td_options_print_help(FILE *out)
{
    fputs("Usage: tensord [FLAG]...\n"
          "Serves language models and tensor ops over MessagePack-RPC.\n\n"
          "  tensord --model openai-community/gpt2\n\n"
          "Flags:\n",
          out);
    print_options(out, false);
    fputs("  --help\n  --version\n\nLimits:\n", out);
    print_options(out, true);
    fputs("\nA SIZE is like 4096, 512M or 1.5GiB; a limit on the host's memory may be like 15%.\n"
          "A flag such as --max-batch overrides the variable TENSORD_MAX_BATCH, which overrides\n"
          "the key max_batch in the config file. There, max_context.NAME is for one model.\n",
          out);
}
