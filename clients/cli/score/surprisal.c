// Colours tokens by their surprisal.
#include "clients/cli/score/surprisal.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clients/cli/plain_text.h"

#define PLAIN "\033[0m"

// Black on white to red, which darkens as it goes, and reads on light and dark terminals alike.
static const struct {
    double below; // bits
    const char *label;
    const char *color;
} shades[] = {
    {2, " 0-2 ", "\033[38;5;16;48;5;231m"},    {4, " 2-4 ", "\033[38;5;16;48;5;229m"},
    {7, " 4-7 ", "\033[38;5;16;48;5;221m"},    {10, " 7-10 ", "\033[38;5;16;48;5;214m"},
    {14, " 10-14 ", "\033[38;5;16;48;5;202m"}, {INFINITY, " 14+ ", "\033[38;5;231;48;5;160m"},
};

bool td_wants_color(void)
{
    const char *refusal = getenv("NO_COLOR");
    const char *terminal = getenv("TERM");

    return !(refusal && *refusal) && !(terminal && strcmp(terminal, "dumb") == 0);
}

static const char *color_of(double bits)
{
    size_t shade = 0;

    while (shade + 1 < TD_COUNT(shades) && bits >= shades[shade].below) {
        shade++;
    }
    return shades[shade].color;
}

// Moves one character from `text` to `out`. A control becomes its picture, such as U+241B for ESC.
static void move_character(td_buffer *out, td_text *text, const char *color)
{
    const td_character next = td_take_character(text);

    if (next.code == '\n' && color) { // else the colour would fill the next line as it scrolls in
        td_write(out, " " PLAIN "\n");
        td_write(out, color);
    } else if (next.code == '\n' || next.code == '\t') {
        td_write(out, next.code == '\n' ? "\n" : "\t");
    } else if (next.code < ' ' || next.code == 0x7F) {
        const unsigned char picture[] = {0xE2, 0x90, next.code == 0x7F ? 0xA1 : 0x80 + next.code};
        td_buffer_append(out, picture, sizeof picture);
    } else {
        td_buffer_append(out, next.shown.data, next.shown.size);
    }
}

void td_surprisal_text(td_buffer *out, td_text text, const tensord_result *result, bool has_color)
{
    const size_t count = result->offsets && result->logprobs ? result->token_count : 0;
    uint32_t shown = 0; // characters

    for (size_t i = 0; i < count;) {
        uint32_t end = 0;
        double bits = 0;
        char number[64];

        do { // tokens that share a character are shown as one
            end = TD_MAX(end, result->offsets[i].end);
            bits -= result->logprobs[i++] / M_LN2;
        } while (i < count && result->offsets[i].start < end && result->offsets[i].end > 0);

        const char *color = has_color && !isnan(bits) ? color_of(bits) : NULL;
        td_write(out, color ? color : "");
        for (; shown < end && text.size > 0; shown++) {
            move_character(out, &text, color);
        }
        if (color) {
            td_write(out, PLAIN);
        } else if (!isnan(bits)) {
            snprintf(number, sizeof number, "[%.1f]", bits);
            td_write(out, number);
        }
    }
    while (text.size > 0) {
        move_character(out, &text, NULL);
    }
    td_write(out, "\n");
}

void td_surprisal_legend(td_buffer *out)
{
    td_write(out, "surprisal in bits: ");
    for (size_t i = 0; i < TD_COUNT(shades); i++) {
        td_write(out, shades[i].color);
        td_write(out, shades[i].label);
    }
    td_write(out, PLAIN "\n");
}
