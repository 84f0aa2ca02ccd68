// Strip: takes the white space from the ends of the text, and from around each added token.
#include "engine/text/stages.h"

typedef struct {
    bool left;
    bool right;
} sides;

static td_status strip(td_stage_run *run, const td_segment *segment)
{
    const sides *strips = run->stage->settings;
    const td_text text = segment->text;

    return td_pass_on(run, segment, strips->left ? td_leading_space(text) : 0,
                      text.size - (strips->right ? td_trailing_space(text) : 0));
}

td_status td_read_strip(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    sides strips = {
        .left = td_setting_flag(json, "strip_left", true),
        .right = td_setting_flag(json, "strip_right", true),
    };

    return td_pipeline_add(pipeline, (td_stage){.apply = strip, .settings = &strips}, sizeof strips,
                           error);
}
