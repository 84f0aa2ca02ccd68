// ByteLevel: cuts text into GPT-2's words, and tells the model that its tokens are bytes.
//
// A word is a contraction such as 's; or letters, or digits, or other characters, each with one
// space before them; or white space, less a last character that the next word may take.
#include "engine/text/stages.h"

typedef struct {
    bool adds_space; // to each segment that does not begin with one
    bool cuts_words;
} byte_level;

typedef enum {
    OTHER,
    LETTER,
    DIGIT,
    SPACE,
} character_class;

static inline character_class class_of(uint32_t code)
{
    if ((code | 0x20) - 'a' < 26) {
        return LETTER;
    }
    if (code < 0x80) {
        return code - '0' < 10 ? DIGIT : code == ' ' || code - '\t' < 5 ? SPACE : OTHER;
    }
    const char kind = td_category(code)[0];
    return kind == 'L' ? LETTER : kind == 'N' ? DIGIT : td_is_space(code) ? SPACE : OTHER;
}

// The bytes of the contraction that follows an apostrophe, or 0.
static size_t contraction_size(td_text rest)
{
    static const char *const endings[] = {"s", "t", "m", "d", "re", "ve", "ll"};

    for (size_t i = 0; i < TD_COUNT(endings); i++) {
        const size_t size = endings[i][1] ? 2 : 1;

        if (size <= rest.size && rest.data[0] == endings[i][0] &&
            rest.data[size - 1] == endings[i][size - 1]) {
            return size;
        }
    }
    return 0;
}

static inline size_t end_of_word(td_text text, size_t start)
{
    if (text.data[start] == '\'') {
        const size_t size = contraction_size(td_text_slice(text, start + 1, text.size));
        if (size > 0) {
            return start + 1 + size;
        }
    }
    size_t end = start + (text.data[start] == ' ' && start + 1 < text.size);
    td_character next = td_character_at(text.data + end);
    const character_class class = class_of(next.code);
    size_t last;

    do {
        last = end;
        end += next.size;
        if (end == text.size) {
            return end;
        }
        next = td_character_at(text.data + end);
    } while (class_of(next.code) == class);
    return class == SPACE && last > start ? last : end;
}

static td_status split(td_stage_run *run, const td_segment *given)
{
    const byte_level *settings = run->stage->settings;
    td_segment segment = *given;

    if (settings->adds_space && given->text.data[0] != ' ') {
        TD_TRY(td_begin_rewrite(run, given));
        td_rewrite_put(&run->rewrite, (td_text){" ", 1}, td_origin(given, 0));
        td_rewrite_copy(&run->rewrite, given, 0, given->text.size);
        segment = td_rewritten(&run->rewrite);
    }
    if (!settings->cuts_words) {
        return td_pass_on(run, &segment, 0, segment.text.size);
    }
    for (size_t start = 0; start < segment.text.size;) {
        const size_t end = end_of_word(segment.text, start);

        TD_TRY(td_pass_on(run, &segment, start, end));
        start = end;
    }
    return TD_OK;
}

td_status td_read_byte_level(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    byte_level settings = {
        .adds_space = td_setting_flag(json, "add_prefix_space", false),
        .cuts_words = td_setting_flag(json, "use_regex", true),
    };
    const td_stage stage = {
        .apply = split,
        .settings = &settings,
        .growth = settings.adds_space,
        .extra = 1,
        .cut_spacing = 1,
    };

    pipeline->is_byte_level = true;
    return settings.adds_space || settings.cuts_words
               ? td_pipeline_add(pipeline, stage, sizeof settings, error)
               : TD_OK;
}
