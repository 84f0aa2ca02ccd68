// Each class is that of today, less the characters that have joined it since.
#include "engine/text/older_classes.h"

#include <utf8proc.h>

#include "engine/text/recent_characters.h"

// They hold every format character, nonspacing mark and punctuation mark of Unicode 9 to 14, and
// no older one.
static const td_character_range after_8[] = {
    {0x061D, 0x061D, ""},   {0x07FD, 0x07FD, ""},   {0x0890, 0x08E2, ""},   {0x09FD, 0x09FE, ""},
    {0x0A76, 0x0A76, ""},   {0x0AFA, 0x0AFF, ""},   {0x0B55, 0x0B55, ""},   {0x0C04, 0x0C3C, ""},
    {0x0C77, 0x0C77, ""},   {0x0C84, 0x0C84, ""},   {0x0D00, 0x0D00, ""},   {0x0D3B, 0x0D3C, ""},
    {0x0D81, 0x0D81, ""},   {0x0EBA, 0x0EBA, ""},   {0x180F, 0x1886, ""},   {0x1ABF, 0x1ACE, ""},
    {0x1B7D, 0x1B7E, ""},   {0x1DF6, 0x1DFB, ""},   {0x2E43, 0x2E5D, ""},   {0xA82C, 0xA82C, ""},
    {0xA8C5, 0xA8C5, ""},   {0xA8FF, 0xA8FF, ""},   {0xA9BD, 0xA9BD, ""},   {0x10D24, 0x10F89, ""},
    {0x11070, 0x11074, ""}, {0x110C2, 0x110CD, ""}, {0x111CF, 0x111CF, ""}, {0x1123E, 0x1123E, ""},
    {0x1133B, 0x1133B, ""}, {0x11438, 0x1145E, ""}, {0x11660, 0x1166C, ""}, {0x116B9, 0x116B9, ""},
    {0x1182F, 0x11FFF, ""}, {0x12FF1, 0x13438, ""}, {0x16E97, 0x16F4F, ""}, {0x16FE2, 0x16FE4, ""},
    {0x1CF00, 0x1CF46, ""}, {0x1E000, 0x1E2EF, ""}, {0x1E944, 0x1E95F, ""},
};

// They hold every mark of Unicode 10 to 14, and no older one.
static const td_character_range after_9[] = {
    {0x07FD, 0x07FD, ""},   {0x0898, 0x08D3, ""},   {0x09FE, 0x09FE, ""},   {0x0AFA, 0x0AFF, ""},
    {0x0B55, 0x0B55, ""},   {0x0C04, 0x0C3C, ""},   {0x0D00, 0x0D00, ""},   {0x0D3B, 0x0D3C, ""},
    {0x0D81, 0x0D81, ""},   {0x0EBA, 0x0EBA, ""},   {0x1715, 0x1715, ""},   {0x180F, 0x180F, ""},
    {0x1ABF, 0x1ACE, ""},   {0x1CF7, 0x1CF7, ""},   {0x1DF6, 0x1DFA, ""},   {0xA82C, 0xA82C, ""},
    {0xA8FF, 0xA8FF, ""},   {0x10D24, 0x10F85, ""}, {0x11070, 0x11074, ""}, {0x110C2, 0x110C2, ""},
    {0x11145, 0x11146, ""}, {0x111C9, 0x111C9, ""}, {0x111CE, 0x111CF, ""}, {0x1133B, 0x1133B, ""},
    {0x1145E, 0x1145E, ""}, {0x1182C, 0x11A99, ""}, {0x11D31, 0x11EF6, ""}, {0x16F4F, 0x16F4F, ""},
    {0x16F7F, 0x16F87, ""}, {0x16FE4, 0x16FF1, ""}, {0x1CF00, 0x1CF46, ""}, {0x1E130, 0x1E2EF, ""},
};

static utf8proc_category_t category_of(uint32_t code)
{
    return utf8proc_category((utf8proc_int32_t)code);
}

static bool is_after_8(uint32_t code)
{
    return code >= after_8[0].first &&
           (td_find_range(after_8, TD_COUNT(after_8), code) || td_find_recent(code));
}

bool td_is_invisible(uint32_t code)
{
    const utf8proc_category_t category = category_of(code);

    return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CO ||
           (category == UTF8PROC_CATEGORY_CF && !is_after_8(code));
}

// Here and below, the single characters are those that have left the class.
bool td_is_nonspacing_mark(uint32_t code)
{
    return code == 0x1734 || code == 0x1171E ||
           (category_of(code) == UTF8PROC_CATEGORY_MN && code != 0x111C9 && !is_after_8(code));
}

bool td_is_punctuation(uint32_t code)
{
    const utf8proc_category_t category = category_of(code);

    if (code < 0x80) {
        return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_SO;
    }
    return code == 0x166D || code == 0x111C9 ||
           (category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO &&
            !is_after_8(code));
}

bool td_is_mark(uint32_t code)
{
    const utf8proc_category_t category = category_of(code);

    return code == 0x1CF2 || code == 0x1CF3 ||
           (category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME &&
            !td_find_range(after_9, TD_COUNT(after_9), code) && !td_find_recent(code));
}
