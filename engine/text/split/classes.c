// The splitters that cut by the class of each character: BertPreTokenizer, Digits, Punctuation,
// Whitespace and WhitespaceSplit.
#include "engine/text/older_classes.h"
#include "engine/text/stages.h"

// Neighbours stay together if they are both PLAIN, or both GROUPED.
typedef enum {
    PLAIN,
    GROUPED,
    ALONE,
    DROPPED,
    UNKNOWN
} character_class;

typedef struct {
    bool drops_spaces;
    bool (*is_chosen)(uint32_t code); // or NULL
    character_class chosen_class;
    uint8_t byte_classes[256]; // UNKNOWN beyond ASCII
} splitter;

static character_class class_of(const splitter *self, uint32_t code)
{
    if (self->drops_spaces && td_is_space(code)) {
        return DROPPED;
    }
    return self->is_chosen && self->is_chosen(code) ? self->chosen_class : PLAIN;
}

static td_status split(td_stage_run *run, const td_segment *segment)
{
    const splitter *self = run->stage->settings;
    const td_text text = segment->text;
    character_class last = DROPPED;
    size_t start = 0;

    for (size_t at = 0; at < text.size;) {
        character_class class = self->byte_classes[(uint8_t)text.data[at]];
        size_t end = at + 1;

        if (class == UNKNOWN) {
            const td_character next = td_character_at(text.data + at);

            class = class_of(self, next.code);
            end = at + next.size;
        }
        while (class == PLAIN && end < text.size &&
               self->byte_classes[(uint8_t)text.data[end]] == PLAIN) {
            end++;
        }
        if (class != last || class == ALONE) {
            TD_TRY(last == DROPPED ? TD_OK : td_pass_on(run, segment, start, at));
            start = at;
        }
        last = class;
        at = end;
    }
    return last == DROPPED ? TD_OK : td_pass_on(run, segment, start, text.size);
}

static td_status add_stage(td_pipeline *pipeline, splitter settings, td_error *error)
{
    const td_stage stage = {
        .apply = split,
        .settings = &settings,
        .cut_spacing = settings.is_chosen ? 1 : 2,
    };

    for (uint32_t byte = 0; byte < 256; byte++) {
        settings.byte_classes[byte] = byte < 0x80 ? class_of(&settings, byte) : UNKNOWN;
    }
    return td_pipeline_add(pipeline, stage, sizeof settings, error);
}

td_status td_read_bert_splitter(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    const splitter settings = {
        .drops_spaces = true, .is_chosen = td_is_punctuation, .chosen_class = ALONE};

    (void)json;
    return add_stage(pipeline, settings, error);
}

td_status td_read_whitespace(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    const splitter settings = {
        .drops_spaces = true,
        .is_chosen = td_setting_is(json, "type", "Whitespace") ? td_is_word_character : NULL,
        .chosen_class = GROUPED,
    };

    return add_stage(pipeline, settings, error);
}

td_status td_read_punctuation(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    splitter settings = {.is_chosen = td_is_punctuation, .chosen_class = ALONE};

    if (td_setting_is(json, "behavior", "Contiguous")) {
        settings.chosen_class = GROUPED;
    } else if (td_setting_is(json, "behavior", "Removed")) {
        settings.chosen_class = DROPPED;
    } else if (json_object_get(json, "behavior") && !td_setting_is(json, "behavior", "Isolated")) {
        return td_fail(error, TD_UNSUPPORTED,
                       "its behavior must be Isolated, Contiguous or Removed");
    }
    return add_stage(pipeline, settings, error);
}

// Here alone, `tokenizers` knows the numbers of Unicode 17.
static bool is_digit(uint32_t code)
{
    return td_category(code)[0] == 'N' || (code >= 0x11DE0 && code <= 0x11DE9) ||
           (code >= 0x16FF4 && code <= 0x16FF6);
}

td_status td_read_digits(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    const splitter settings = {
        .is_chosen = is_digit,
        .chosen_class = td_setting_flag(json, "individual_digits", false) ? ALONE : GROUPED,
    };

    return add_stage(pipeline, settings, error);
}
