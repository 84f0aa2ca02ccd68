// Compiles patterns, and searches with memmem or PCRE2.
#include "engine/text/pattern.h"

#include <string.h>

#include "engine/text/recent_characters.h"
#include "engine/text/regex_syntax.h"
#include "proto/core/alloc.h"

enum {
    HEAP_KIB = 64,            // for backtracking, where there is no JIT
    LEAST_STEPS = 10000000,   // that one match may take,
    STEPS_FOR_EACH_BYTE = 16, // and more in a long text
};

struct td_search_work {
    pcre2_match_data *match;
    pcre2_match_context *limits;
};

static td_status fail_pcre2(int code, td_status status, const char *what, td_error *error)
{
    PCRE2_UCHAR message[256] = "";

    if (code == PCRE2_ERROR_HEAP_FAILED || code == PCRE2_ERROR_NOMEMORY) {
        return td_fail_memory(error);
    }
    pcre2_get_error_message(code, message, sizeof message);
    return td_fail(error, status, "%s: %s", what, message);
}

// ---- Reading ----

static td_status compile(td_regex *regex, const char *source, bool adds_recent, td_error *error)
{
    char *translated;
    PCRE2_SIZE where;
    int cause;

    TD_TRY(td_translate_regex(&translated, source, adds_recent, error));
    regex->code = pcre2_compile((PCRE2_SPTR)translated, PCRE2_ZERO_TERMINATED,
                                PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &cause, &where, NULL);
    td_free(translated);
    if (!regex->code) {
        return fail_pcre2(cause, TD_UNSUPPORTED, "its pattern is not supported", error);
    }
    // A hardened process may not make executable memory. PCRE2 then interprets the pattern.
    regex->has_jit = pcre2_jit_compile(regex->code, PCRE2_JIT_COMPLETE) == 0;
    return TD_OK;
}

static void free_pattern(void *settings)
{
    td_pattern *pattern = settings;

    pcre2_code_free(pattern->usual.code);
    pcre2_code_free(pattern->recent.code);
}

static void free_work(void *memory)
{
    struct td_search_work *work = memory;

    pcre2_match_data_free(work->match);
    pcre2_match_context_free(work->limits);
}

// PCRE2 copies its heap as it grows.
static uint64_t work_bound(uint64_t size)
{
    (void)size;
    return (uint64_t)2 * HEAP_KIB << 10;
}

td_status td_pattern_read(td_pattern *pattern, td_stage *stage, const json_t *json, td_error *error)
{
    const json_t *string = json_object_get(json_object_get(json, "pattern"), "String");
    const json_t *regex = json_object_get(json_object_get(json, "pattern"), "Regex");
    const char *source = json_string_value(regex);

    pattern->string = (td_text){json_string_value(string), json_string_length(string)};
    if (pattern->string.size > 0) {
        return TD_OK;
    }
    if (!source) {
        return td_fail(error, TD_UNSUPPORTED, "its pattern is empty");
    }
    if (compile(&pattern->usual, source, false, error) != TD_OK ||
        compile(&pattern->recent, source, true, error) != TD_OK) {
        free_pattern(pattern);
        return error->status;
    }
    stage->free_settings = free_pattern;
    stage->work_size = sizeof(struct td_search_work);
    stage->free_work = free_work;
    stage->work_bound = work_bound;
    return TD_OK;
}

// ---- Searching ----

static bool has_recent_character(td_text text)
{
    for (size_t at = td_ascii_prefix(text); at < text.size; at++) {
        if ((uint8_t)text.data[at] >= 0xE0 &&
            td_find_recent(td_character_at(text.data + at).code)) {
            return true;
        }
    }
    return false;
}

td_search td_search_start(const td_pattern *pattern, void *work, td_text text)
{
    const bool is_recent = pattern->recent.code && has_recent_character(text);

    return (td_search){
        .pattern = pattern,
        .regex = is_recent ? &pattern->recent : &pattern->usual,
        .work = work,
        .text = text,
    };
}

static td_status prepare_work(const td_search *search, td_error *error)
{
    struct td_search_work *work = search->work;
    const uint64_t steps = LEAST_STEPS + (uint64_t)STEPS_FOR_EACH_BYTE * search->text.size;

    if (!work->match) {
        work->match = pcre2_match_data_create(1, NULL);
        work->limits = pcre2_match_context_create(NULL);
    }
    if (!work->match || !work->limits) {
        return td_fail_memory(error);
    }
    pcre2_set_heap_limit(work->limits, HEAP_KIB);
    pcre2_set_match_limit(work->limits, (uint32_t)TD_MIN(steps, UINT32_MAX));
    return TD_OK;
}

static void end_search(td_search *search)
{
    search->start = search->end = search->text.size;
    search->is_over = true;
}

static td_status match_from(td_search *search, size_t from, td_error *error)
{
    const struct td_search_work *work = search->work;
    const int result = (search->regex->has_jit ? pcre2_jit_match : pcre2_match)(
        search->regex->code, (PCRE2_SPTR)search->text.data, search->text.size, from,
        PCRE2_NO_UTF_CHECK, work->match, work->limits);

    if (result == PCRE2_ERROR_NOMATCH) {
        end_search(search);
        return TD_OK;
    }
    if (result < 0) {
        return fail_pcre2(result, TD_TOO_LARGE, "the tokenizer's pattern cannot split this text",
                          error);
    }
    const PCRE2_SIZE *span = pcre2_get_ovector_pointer(work->match);
    search->start = span[0];
    search->end = span[1];
    return TD_OK;
}

td_status td_search_next(td_search *search, const td_encoder *encoder)
{
    const td_text text = search->text;
    const td_text string = search->pattern->string;
    const size_t from = search->end;

    if (string.size > 0) {
        const char *found = memmem(text.data + from, text.size - from, string.data, string.size);

        if (found) {
            search->start = (size_t)(found - text.data);
            search->end = search->start + string.size;
        } else {
            end_search(search);
        }
        return TD_OK;
    }
    TD_TRY(td_encoder_check_cancelled(encoder));
    if (!search->has_begun) {
        search->has_begun = true;
        TD_TRY(prepare_work(search, encoder->error));
        return match_from(search, 0, encoder->error);
    }
    if (from < text.size) {
        TD_TRY(match_from(search, from, encoder->error));
    } else {
        end_search(search);
    }
    // As in Oniguruma, an empty match does not count where the last one ended.
    return search->is_over || search->end > from
               ? TD_OK
               : match_from(search, from + td_character_at(text.data + from).size, encoder->error);
}
