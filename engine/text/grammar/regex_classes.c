// Classes come from a table of Unicode's general categories, which is made on first use.
#include "engine/text/grammar/regex_classes.h"

#include <ctype.h>
#include <pthread.h>
#include <string.h>
#include <utf8proc.h>

// Unicode 15 has about 3,300.
#define MAX_RUNS 8192

// No character is assigned from the first of these to the second.
#define GAP_START 0x40000
#define GAP_END 0xE0000

// Runs of characters that have one category. Each ends where the next begins.
static struct {
    uint32_t first;
    char category[2];
} runs[MAX_RUNS + 1];
static size_t run_count;

static void find_runs(void)
{
    uint32_t code = 0;

    for (; code <= TD_LAST_CHARACTER && run_count < MAX_RUNS;
         code = code == GAP_START ? GAP_END : code + 1) {
        const char *category = utf8proc_category_string((utf8proc_int32_t)code);

        if (run_count == 0 || memcmp(category, runs[run_count - 1].category, 2) != 0) {
            runs[run_count].first = code;
            memcpy(runs[run_count++].category, category, 2);
        }
    }
    runs[run_count].first = code;
}

// Adds the categories whose names begin with `prefix`, of one or two letters.
static void add_categories(td_characters *set, const char *prefix, size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, find_runs);
    for (size_t i = 0; i < run_count; i++) {
        if (runs[i].category[0] == prefix[0] && (size == 1 || runs[i].category[1] == prefix[1])) {
            td_characters_add(set, runs[i].first, runs[i + 1].first - 1);
        }
    }
}

static void add_ascii_members(td_characters *set, char letter)
{
    const char *ranges = letter == 'd' ? "09" : letter == 'w' ? "09AZ__az" : "\t\r  ";

    for (; *ranges; ranges += 2) {
        td_characters_add(set, (uint32_t)ranges[0], (uint32_t)ranges[1]);
    }
}

static void add_other_members(td_characters *set, char letter)
{
    static const td_character_range spaces[] = {
        {0x1C, 0x1F},     {0x85, 0x85},     {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
        {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF},
    };

    if (letter == 'd') {
        add_categories(set, "Nd", 2);
    } else if (letter == 'w') {
        add_categories(set, "L", 1);
        add_categories(set, "N", 1);
    } else {
        for (size_t i = 0; i < TD_COUNT(spaces); i++) {
            td_characters_add(set, spaces[i].first, spaces[i].last);
        }
    }
}

void td_add_escape_class(td_characters *set, char letter, bool will_be_inverted)
{
    const bool inverse = isupper((unsigned char)letter);
    td_characters members = {0};

    letter = (char)tolower((unsigned char)letter);
    add_ascii_members(&members, letter);
    if (inverse != will_be_inverted) {
        add_other_members(&members, letter);
    }
    if (inverse) {
        td_characters_invert(&members);
    }
    td_characters_merge(set, &members);
}

bool td_add_category(td_characters *set, td_text name, bool inverse)
{
    td_characters members = {0};

    if (name.size == 1 || name.size == 2) {
        add_categories(&members, name.data, name.size);
    }

    const bool is_known = members.count > 0 || members.failed;
    if (inverse) {
        td_characters_invert(&members);
    }
    td_characters_merge(set, &members);
    return is_known;
}
