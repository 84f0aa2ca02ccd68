// Split: cuts text at the matches of a pattern. Its behavior says where a match itself goes.
#include "engine/text/pattern.h"
#include "engine/text/stages.h"

typedef struct {
    const char *name;
    bool joins[2][2]; // two neighbours, by whether the first and the second are matches
    bool drops_matches;
} behavior;

static const behavior behaviors[] = {
    {.name = "Isolated"},
    {.name = "Removed", .drops_matches = true},
    {.name = "MergedWithPrevious", .joins[false][true] = true},
    {.name = "MergedWithNext", .joins[true][false] = true},
    {.name = "Contiguous", .joins = {{true, false}, {false, true}}},
};

typedef struct {
    td_pattern pattern;
    const behavior *behavior;
    bool inverts; // what lies between the matches counts as the matches
} split_settings;

typedef struct {
    td_stage_run *run;
    const td_segment *segment;
    size_t start; // of what has not been passed on
    size_t end;
    bool ends_in_match;
} cutter;

static td_status flush(cutter *self)
{
    const split_settings *settings = self->run->stage->settings;
    const size_t start = self->start;

    self->start = self->end;
    return self->ends_in_match && settings->behavior->drops_matches
               ? TD_OK
               : td_pass_on(self->run, self->segment, start, self->end);
}

// Takes the text up to `end`, which is a match of the pattern or lies between two.
static td_status take(cutter *self, size_t end, bool is_found)
{
    const split_settings *settings = self->run->stage->settings;
    const bool is_match = is_found != settings->inverts;

    if (!settings->behavior->joins[self->ends_in_match][is_match]) {
        TD_TRY(flush(self));
    }
    self->end = end;
    self->ends_in_match = is_match;
    return TD_OK;
}

static td_status split(td_stage_run *run, const td_segment *segment)
{
    const split_settings *settings = run->stage->settings;
    td_search search = td_search_start(&settings->pattern, run->work, segment->text);
    cutter self = {.run = run, .segment = segment};

    while (true) {
        TD_TRY(td_search_next(&search, run->encoder));
        if (search.start > self.end) {
            TD_TRY(take(&self, search.start, false));
        }
        if (search.is_over) {
            return flush(&self);
        }
        TD_TRY(take(&self, search.end, true));
    }
}

td_status td_read_split(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    split_settings settings = {.inverts = td_setting_flag(json, "invert", false)};
    td_stage stage = {.apply = split, .settings = &settings, .cut_spacing = 1};

    for (size_t i = 0; i < TD_COUNT(behaviors); i++) {
        if (td_setting_is(json, "behavior", behaviors[i].name)) {
            settings.behavior = &behaviors[i];
        }
    }
    if (!settings.behavior) {
        return td_fail(error, TD_UNSUPPORTED, "its behavior is not one that tensord knows");
    }
    TD_TRY(td_pattern_read(&settings.pattern, &stage, json, error));
    return td_pipeline_add(pipeline, stage, sizeof settings, error);
}
