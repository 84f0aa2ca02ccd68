// The daemon's config file. Every option of one that is accepted must be in its range, and the same
// text must mean the same with other line endings and a byte-order mark.
#include <string.h>

#include "proto/wire/pack.h"
#include "server/config/option_reader.h"
#include "server/config/option_table.h"
#include "tests/fuzz/fuzz.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static bool read_options(td_options *options, const void *data, size_t size)
{
    char *const flags[] = {"tensord", "--config", (char *)fuzz_write("tensord.conf", data, size)};
    td_error error;

    return fuzz_accepted(td_options_read(options, TD_COUNT(flags), flags, &error), &error);
}

static void append_name(td_buffer *out, const char *name)
{
    REQUIRE(!name || (*name && !strpbrk(name, "\r\n")));
    td_pack_string(out, name);
}

// Checks the options, and writes them in a form that can be compared.
static void summarize(td_buffer *out, const td_options *options)
{
    for (size_t i = 0; i < td_option_count; i++) {
        const td_option *option = &td_option_table[i];
        if (option->max > 0) {
            const uint64_t value = td_limit_value(options, option);
            REQUIRE(value >= option->min && value <= option->max);
            td_pack_uint(out, value);
        }
    }
    REQUIRE(options->limits.max_models >= options->model_count);
    for (size_t i = 0; i < options->model_count; i++) {
        append_name(out, options->models[i].name);
        append_name(out, options->models[i].source);
    }
    for (size_t i = 0; i < options->load_folder_count; i++) {
        append_name(out, options->load_folders[i]);
    }
    REQUIRE(options->address_count > 0);
    for (size_t i = 0; i < options->address_count; i++) {
        const td_address_string text = td_address_text(&options->addresses[i]);
        td_address again;
        td_error error;

        REQUIRE(td_address_parse(&again, text.text, &error) == TD_OK);
        REQUIRE(strcmp(td_address_text(&again).text, text.text) == 0);
        append_name(out, text.text);
    }
    append_name(out, options->token_file);
    append_name(out, options->device);
    td_pack_int(out, options->dtype);
}

// Empty if the file is refused.
static td_buffer meaning_of(const void *data, size_t size)
{
    td_buffer meaning = {0};
    td_options options;

    if (read_options(&options, data, size)) {
        summarize(&meaning, &options);
    }
    td_options_free(&options);
    return meaning;
}

static td_buffer as_windows_saves_it(const uint8_t *data, size_t size)
{
    const size_t mark = strlen(BYTE_ORDER_MARK);
    td_buffer file = {0};

    if (size < mark || memcmp(data, BYTE_ORDER_MARK, mark) != 0) {
        td_buffer_append(&file, BYTE_ORDER_MARK, mark);
    }
    for (size_t i = 0; i < size; i++) {
        td_buffer_append(&file, "\r", data[i] == '\n');
        td_buffer_append(&file, &data[i], 1);
    }
    return file;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    td_buffer other_file = as_windows_saves_it(data, size);
    td_buffer meaning = meaning_of(data, size);
    td_buffer other = meaning_of(other_file.data, other_file.size);

    REQUIRE(fuzz_hash(meaning.data, meaning.size) == fuzz_hash(other.data, other.size));
    td_buffer_free(&other_file);
    td_buffer_free(&meaning);
    td_buffer_free(&other);
    return 0;
}
