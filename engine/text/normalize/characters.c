// The normalizers that look at one character at a time: Lowercase, StripAccents, Nmt, and
// BertNormalizer, which also decomposes the text before it strips accents.
#include <utf8proc.h>

#include "engine/text/older_classes.h"
#include "engine/text/stages.h"

enum {
    MOST_CHARACTERS = 3, // that one becomes
    TABLED = 0x10000,    // characters below this are looked up first
};

// A stage does any of these, in this order.
typedef struct {
    bool cleans_as_nmt;
    bool cleans_as_bert;
    bool spaces_ideographs;
    bool (*is_dropped)(uint32_t code); // or NULL
    bool lowers;
} rule_set;

typedef struct {
    rule_set rules;
    td_ascii_map ascii;
    uint8_t changes[TABLED / 8]; // a bit for each character
} character_map;

static bool is_within(uint32_t code, uint32_t first, uint32_t last)
{
    return code >= first && code <= last;
}

static bool is_nmt_control(uint32_t code)
{
    return is_within(code, 0x01, 0x08) || code == 0x0B || is_within(code, 0x0E, 0x1F) ||
           code == 0x7F || code == 0x8F || code == 0x9F;
}

static bool is_nmt_space(uint32_t code)
{
    return is_within(code, '\t', '\r') || code == 0x1680 || is_within(code, 0x200B, 0x200F) ||
           code == 0x2028 || code == 0x2029 || code == 0x2581 || code == 0xFEFF || code == 0xFFFD;
}

static bool is_bert_control(uint32_t code)
{
    return code == 0xFFFD ||
           (td_is_invisible(code) && code != '\t' && code != '\n' && code != '\r');
}

static bool is_ideograph(uint32_t code)
{
    return is_within(code, 0x3400, 0x4DBF) || is_within(code, 0x4E00, 0x9FFF) ||
           is_within(code, 0xF900, 0xFAFF) || is_within(code, 0x20000, 0x2A6DF) ||
           is_within(code, 0x2A700, 0x2B81F) || is_within(code, 0x2B920, 0x2CEAF) ||
           is_within(code, 0x2F800, 0x2FA1F);
}

// `tokenizers` knows the capitals of Unicode 16 and 17, and the system's utf8proc may not.
static uint32_t lower_case(uint32_t code)
{
    static const struct {
        uint32_t first;
        uint32_t last;
        uint32_t lower; // of the first
    } recent[] = {
        {0x1C89, 0x1C89, 0x1C8A},    {0xA7CB, 0xA7CB, 0x0264}, {0xA7CC, 0xA7CC, 0xA7CD},
        {0xA7CE, 0xA7CE, 0xA7CF},    {0xA7D2, 0xA7D2, 0xA7D3}, {0xA7D4, 0xA7D4, 0xA7D5},
        {0xA7DA, 0xA7DA, 0xA7DB},    {0xA7DC, 0xA7DC, 0x019B}, {0x10D50, 0x10D65, 0x10D70},
        {0x16EA0, 0x16EB8, 0x16EBB},
    };

    for (size_t i = 0; i < TD_COUNT(recent) && code >= recent[i].first; i++) {
        if (code <= recent[i].last) {
            return recent[i].lower + (code - recent[i].first);
        }
    }
    return (uint32_t)utf8proc_tolower((utf8proc_int32_t)code);
}

// Writes what a character becomes, and returns how many characters that is.
static size_t follow_rules(uint32_t *out, const rule_set *rules, uint32_t code)
{
    if (rules->spaces_ideographs && is_ideograph(code)) { // no other rule changes one
        out[0] = out[2] = ' ';
        out[1] = code;
        return 3;
    }
    if ((rules->cleans_as_nmt && is_nmt_control(code)) ||
        (rules->cleans_as_bert && is_bert_control(code)) ||
        (rules->is_dropped && rules->is_dropped(code))) {
        return 0;
    }
    if ((rules->cleans_as_nmt && is_nmt_space(code)) ||
        (rules->cleans_as_bert && td_is_space(code))) {
        code = ' ';
    }
    if (rules->lowers && code == 0x130) { // İ keeps its dot
        out[0] = 'i';
        out[1] = 0x307;
        return 2;
    }
    out[0] = rules->lowers ? lower_case(code) : code;
    return 1;
}

// The end of the characters from `at` on that are not ASCII, and are known to stay as they are.
static size_t skip_unchanged(const character_map *map, td_text text, size_t at)
{
    while (at < text.size) {
        const td_character next = td_character_at(text.data + at);

        if (next.size == 1 || next.code >= TABLED ||
            map->changes[next.code / 8] >> next.code % 8 & 1) {
            break;
        }
        at += next.size;
    }
    return at;
}

static td_status normalize(td_stage_run *run, const td_segment *segment)
{
    const character_map *map = run->stage->settings;
    const td_text text = segment->text;

    TD_TRY(td_begin_rewrite(run, segment));
    for (size_t at = 0;
         (at = td_rewrite_ascii(&run->rewrite, segment, at, text.size, &map->ascii)) < text.size;) {
        const size_t end = skip_unchanged(map, text, at);

        TD_TRY(td_encoder_check_cancelled(run->encoder));
        if (end > at) {
            td_rewrite_copy(&run->rewrite, segment, at, end);
            at = end;
            continue;
        }
        const td_character next = td_character_at(text.data + at);
        uint32_t codes[MOST_CHARACTERS];
        const size_t count = follow_rules(codes, &map->rules, next.code);

        for (size_t i = 0; i < count; i++) {
            td_rewrite_put_character(&run->rewrite, codes[i], td_origin(segment, at));
        }
        at += next.size;
    }
    return td_pass_rewrite_on(run);
}

static td_status add_stage(td_pipeline *pipeline, rule_set rules, td_error *error)
{
    character_map map = {.rules = rules, .ascii = td_ascii_map_empty()};
    const td_stage stage = {
        .apply = normalize,
        .settings = &map,
        .growth = rules.spaces_ideographs || rules.lowers ? 2 : 1,
    };

    for (uint32_t code = 0; code < TABLED; code++) {
        uint32_t codes[MOST_CHARACTERS];
        const size_t count = follow_rules(codes, &rules, code);

        map.changes[code / 8] |= (uint8_t)((count != 1 || codes[0] != code) << code % 8);
        if (code < 0x80 && count == 1) {
            map.ascii.bytes[code] = (uint8_t)codes[0];
        }
    }
    return td_pipeline_add(pipeline, stage, sizeof map, error);
}

td_status td_read_lowercase(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    (void)json;
    return add_stage(pipeline, (rule_set){.lowers = true}, error);
}

td_status td_read_strip_accents(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    (void)json;
    return add_stage(pipeline, (rule_set){.is_dropped = td_is_mark}, error);
}

td_status td_read_nmt(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    (void)json;
    return add_stage(pipeline, (rule_set){.cleans_as_nmt = true}, error);
}

td_status td_read_bert_normalizer(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    const bool lowers = td_setting_flag(json, "lowercase", true);
    const bool strips_accents = td_setting_flag(json, "strip_accents", lowers);
    const rule_set first = {
        .cleans_as_bert = td_setting_flag(json, "clean_text", true),
        .spaces_ideographs = td_setting_flag(json, "handle_chinese_chars", true),
        .lowers = lowers && !strips_accents,
    };

    TD_TRY(add_stage(pipeline, first, error));
    if (!strips_accents) {
        return TD_OK;
    }
    TD_TRY(td_add_decomposition(pipeline, error));
    return add_stage(pipeline, (rule_set){.is_dropped = td_is_nonspacing_mark, .lowers = lowers},
                     error);
}
