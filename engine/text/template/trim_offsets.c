// The ByteLevel post-processor: offsets may leave out a token's spaces.
#include "engine/text/stages.h"

td_status td_read_offset_trimming(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    td_template *template = &pipeline->template;

    if (!td_setting_flag(json, "trim_offsets", false)) {
        return TD_OK;
    }
    if (template->trims_offsets) {
        return td_fail(error, TD_UNSUPPORTED, "trimming offsets twice is not supported");
    }
    template->trims_offsets = true;
    template->keeps_first_space = td_setting_flag(json, "add_prefix_space", false);
    return TD_OK;
}
