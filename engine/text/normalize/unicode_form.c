// NFC, NFD, NFKC and NFKD. utf8proc has the tables; the steps are here, so that each character
// keeps its origin as it does in `tokenizers`: a composed one has that of its first part.
#include <stdlib.h>
#include <utf8proc.h>

#include "engine/text/recent_characters.h"
#include "engine/text/stages.h"
#include "proto/core/alloc.h"

enum {
    MOST_MARKS = 1 << 18, // in a row
    MOST_PARTS = 18,      // of one character
    FIRST_MARK = 0x300,   // no earlier character combines with the one before it
    NO_TRAILING = 0x11A7, // utf8proc takes this Hangul vowel for an empty final, and drops it
    CANONICAL_GROWTH = 3, // in bytes of UTF-8
    COMPATIBLE_GROWTH = 11,
};

typedef struct {
    bool composes;
    bool is_compatible;
} form;

typedef struct {
    int32_t code;
    uint32_t order;
    uint8_t class;  // its canonical combining class, which is 0 for a starter
    uint8_t covers; // how many characters of the input it takes the place of
} part;

// A starter, or nothing at the start of a text, and the marks after it.
typedef struct {
    part *parts;
    size_t count;
    size_t capacity;
} cluster;

typedef struct {
    const form *form;
    const td_segment *segment;
    cluster *cluster;
    td_rewrite *out;
    size_t covered; // bytes of the segment that `out` stands for
    td_error *error;
} normalizer;

// `tokenizers` normalizes by Unicode 9, and so leaves later characters as they are.
static bool is_too_new(int32_t code)
{
    // They hold every character of Unicode 10 to 14 that combines or decomposes, and no older one.
    static const td_character_range ranges[] = {
        {0x07FD, 0x07FD, ""},   {0x0898, 0x08D3, ""},   {0x09FE, 0x09FE, ""},
        {0x0C3C, 0x0C3C, ""},   {0x0D3B, 0x0D3C, ""},   {0x0EBA, 0x0EBA, ""},
        {0x1715, 0x1715, ""},   {0x1ABF, 0x1ACE, ""},   {0x1DF6, 0x1DFA, ""},
        {0x32FF, 0x32FF, ""},   {0xA7F2, 0xA7F4, ""},   {0xA82C, 0xA82C, ""},
        {0xAB69, 0xAB69, ""},   {0x10781, 0x107BA, ""}, {0x10D24, 0x10F85, ""},
        {0x11070, 0x11070, ""}, {0x1133B, 0x1133B, ""}, {0x1145E, 0x1145E, ""},
        {0x11839, 0x11A99, ""}, {0x11D42, 0x11D97, ""}, {0x16FF0, 0x16FF1, ""},
        {0x1E130, 0x1E2EF, ""}, {0x1F16C, 0x1F16C, ""}, {0x1FBF0, 0x1FBF9, ""},
    };

    return td_find_range(ranges, TD_COUNT(ranges), (uint32_t)code) ||
           td_find_recent((uint32_t)code);
}

static uint8_t class_of(int32_t code)
{
    const int class = code < FIRST_MARK ? 0 : utf8proc_get_property(code)->combining_class;

    return class > 0 && !is_too_new(code) ? (uint8_t) class : 0;
}

// Joins `next` to `starter`, if Unicode has a character for the two.
static bool compose(part *starter, part next)
{
    utf8proc_int32_t pair[] = {starter->code, next.code};

    if (next.code < FIRST_MARK || next.code == NO_TRAILING ||
        utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1 ||
        is_too_new(pair[0])) {
        return false;
    }
    starter->code = pair[0];
    starter->covers += next.covers;
    return true;
}

static int by_class(const void *left, const void *right)
{
    const part *a = left;
    const part *b = right;

    return a->class != b->class ? a->class - b->class : (int)a->order - (int)b->order;
}

// Puts the marks in their order, and joins to the starter those that no other blocks.
static void settle(cluster *marks, bool composes)
{
    part *parts = marks->parts;
    size_t kept = 1;

    if (marks->count < 2) {
        return;
    }
    qsort(parts, marks->count, sizeof *parts, by_class);
    if (!composes || parts[0].class != 0) {
        return;
    }
    for (size_t i = 1; i < marks->count; i++) {
        if (parts[kept - 1].class == parts[i].class || !compose(&parts[0], parts[i])) {
            parts[kept++] = parts[i];
        }
    }
    marks->count = kept;
}

static void write_cluster(normalizer *self)
{
    for (size_t i = 0; i < self->cluster->count; i++) {
        const part next = self->cluster->parts[i];
        const size_t source = next.covers > 0 ? self->covered : TD_MAX(self->covered, 1) - 1;

        td_rewrite_put_character(self->out, (uint32_t)next.code, td_origin(self->segment, source));
        for (int j = 0; j < next.covers; j++) {
            self->covered += td_character_at(self->segment->text.data + self->covered).size;
        }
    }
    self->cluster->count = 0;
}

static td_status add_part(normalizer *self, int32_t code, bool is_first)
{
    cluster *marks = self->cluster;
    part next = {.code = code, .class = class_of(code), .covers = is_first};

    if (next.class == 0) {
        settle(marks, self->form->composes);
        if (self->form->composes && marks->count == 1 && marks->parts[0].class == 0 &&
            compose(&marks->parts[0], next)) {
            return TD_OK;
        }
        write_cluster(self);
    }
    if (marks->count == MOST_MARKS) {
        return td_fail(
            self->error, TD_TOO_LARGE,
            "the text has %s combining marks in a row, which is the limit. Break them up",
            td_count_text(MOST_MARKS).text);
    }
    if (!td_reserve(&marks->parts, &marks->capacity, marks->count + 1, sizeof next)) {
        return td_fail_memory(self->error);
    }
    next.order = (uint32_t)marks->count;
    marks->parts[marks->count++] = next;
    return TD_OK;
}

static td_status add_character(normalizer *self, int32_t code)
{
    const utf8proc_option_t options =
        UTF8PROC_DECOMPOSE | (self->form->is_compatible ? UTF8PROC_COMPAT : 0);
    utf8proc_int32_t parts[MOST_PARTS];
    const utf8proc_ssize_t count = utf8proc_decompose_char(code, parts, MOST_PARTS, options, NULL);

    if (count < 1 || count > MOST_PARTS || parts[0] == code || is_too_new(code)) {
        return add_part(self, code, true);
    }
    for (utf8proc_ssize_t i = 0; i < count; i++) {
        TD_TRY(add_part(self, parts[i], i == 0));
    }
    return TD_OK;
}

// Writes all that comes before `end`, where the cluster is followed only by ASCII.
static void write_up_to(normalizer *self, size_t end)
{
    settle(self->cluster, self->form->composes);
    write_cluster(self);
    td_rewrite_copy(self->out, self->segment, self->covered, end);
    self->covered = end;
}

static td_status normalize(td_stage_run *run, const td_segment *segment)
{
    const td_text text = segment->text;
    normalizer self = {
        .form = run->stage->settings,
        .segment = segment,
        .cluster = run->work,
        .out = &run->rewrite,
        .error = run->encoder->error,
    };

    if (td_ascii_prefix(text) == text.size) {
        return td_pass_on(run, segment, 0, text.size);
    }
    TD_TRY(td_begin_rewrite(run, segment));
    for (size_t at = 0; at < text.size;) {
        // Of a run of ASCII, only the last can change.
        const size_t ascii_size = td_ascii_prefix(td_text_slice(text, at, text.size));
        if (ascii_size > 1) {
            at += ascii_size - 1;
            write_up_to(&self, at);
        }
        const td_character next = td_character_at(text.data + at);
        TD_TRY(td_encoder_check_cancelled(run->encoder));
        TD_TRY(add_character(&self, (int32_t)next.code));
        at += next.size;
    }
    write_up_to(&self, text.size);
    return td_pass_rewrite_on(run);
}

static void free_cluster(void *work)
{
    td_free(((cluster *)work)->parts);
}

// The list doubles, and is copied as it grows and as it is sorted. A byte gives one mark at most.
static uint64_t cluster_bound(uint64_t size)
{
    return TD_MIN(3 * (size + 16), 2 * MOST_MARKS) * sizeof(part);
}

static td_status add_stage(td_pipeline *pipeline, form settings, td_error *error)
{
    const td_stage stage = {
        .apply = normalize,
        .settings = &settings,
        .work_size = sizeof(cluster),
        .free_work = free_cluster,
        .work_bound = cluster_bound,
        .growth = settings.is_compatible ? COMPATIBLE_GROWTH : CANONICAL_GROWTH,
    };

    return td_pipeline_add(pipeline, stage, sizeof settings, error);
}

td_status td_read_unicode_form(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    const form settings = {
        .composes = td_setting_is(json, "type", "NFC") || td_setting_is(json, "type", "NFKC"),
        .is_compatible = td_setting_is(json, "type", "NFKC") || td_setting_is(json, "type", "NFKD"),
    };

    return add_stage(pipeline, settings, error);
}

td_status td_add_decomposition(td_pipeline *pipeline, td_error *error)
{
    return add_stage(pipeline, (form){0}, error);
}
