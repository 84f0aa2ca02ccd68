// Digits: cuts out each run of digits, or each digit.
#include "engine/text/stages.h"

static bool is_digit(uint32_t code)
{
    if (code < 0x80) {
        return code - '0' < 10;
    }
    // Here alone, `tokenizers` knows the numbers of Unicode 17.
    return td_category(code)[0] == 'N' || (code >= 0x11DE0 && code <= 0x11DE9) ||
           (code >= 0x16FF4 && code <= 0x16FF6);
}

static td_status split(td_stage_run *run, const td_segment *segment)
{
    const bool cuts_each = *(const bool *)run->stage->settings;
    bool follows_digit = false;
    size_t start = 0;

    for (size_t at = 0; at < segment->text.size;) {
        const td_character next = td_character_at(segment->text.data + at);
        const bool digit = is_digit(next.code);

        if (digit != follows_digit || (digit && cuts_each)) {
            TD_TRY(td_pass_on(run, segment, start, at));
            start = at;
        }
        follows_digit = digit;
        at += next.size;
    }
    return td_pass_on(run, segment, start, segment->text.size);
}

td_status td_read_digits(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    bool cuts_each = td_setting_flag(json, "individual_digits", false);
    const td_stage stage = {.apply = split, .settings = &cuts_each, .cut_spacing = 1};

    return td_pipeline_add(pipeline, stage, sizeof cuts_each, error);
}
