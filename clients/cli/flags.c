// Parses a command's flags with getopt_long, and prints its --help.
#include "clients/cli/flags.h"

#include <assert.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clients/cli/commands.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"

#define MAX_FLAGS 48
#define FIRST_LONG_CODE 256 // getopt's code for a flag with no letter is this plus its index

static void print_flag(const td_flag *flag)
{
    char spelling[64];

    snprintf(spelling, sizeof spelling, "--%s %s", flag->name, flag->value ? flag->value : "");
    if (flag->letter) {
        printf("  -%c, %-22s  %s\n", flag->letter, spelling, flag->help);
    } else {
        printf("      %-22s  %s\n", spelling, flag->help);
    }
}

static void print_help(const td_syntax *syntax, const char *command)
{
    printf("Usage: tensorctl %s [OPTION]...%s%s\n\n%s\n\nOptions:\n", command,
           syntax->usage ? " " : "", syntax->usage ? syntax->usage : "", syntax->about);
    for (size_t i = 0; i < syntax->flag_count; i++) {
        print_flag(&syntax->flags[i]);
    }
    print_flag(&(td_flag){"help", .help = "Print this help", .letter = 'h'});
}

static bool push(td_strings *list, const char *text)
{
    if (!td_reserve(&list->items, &list->capacity, list->count + 1, sizeof(char *))) {
        return false;
    }
    list->items[list->count++] = text;
    return true;
}

// Returns NULL, or what the flag expected instead of `text`.
static const char *store(const td_flag *flag, const char *text)
{
    char *end;

    errno = 0;
    if (flag->on) {
        *flag->on = true;
    }
    if (flag->off) {
        *flag->off = false;
    } else if (flag->string) {
        *flag->string = text;
    } else if (flag->count) {
        *flag->count = strtoll(text, &end, 10);
        return end == text || *end || errno || *flag->count < 0
                   ? "a whole number from 0 to 2^63 - 1"
                   : NULL;
    } else if (flag->real) {
        *flag->real = strtod(text, &end);
        return end == text || *end ? "a number, such as 0.8" : NULL;
    } else if (flag->strings && !push(flag->strings, text)) {
        return "as many values as fit in memory";
    }
    return NULL;
}

static int code_of(const td_syntax *syntax, size_t index)
{
    return syntax->flags[index].letter ? syntax->flags[index].letter : FIRST_LONG_CODE + (int)index;
}

static const td_flag *find_flag(const td_syntax *syntax, int code)
{
    for (size_t i = 0; i < syntax->flag_count; i++) {
        if (code_of(syntax, i) == code) {
            return &syntax->flags[i];
        }
    }
    return NULL;
}

// Takes what getopt_long returned, or complains.
static bool take(const td_syntax *syntax, int code, char **argv)
{
    const td_flag *flag = find_flag(syntax, code);
    const td_flag *misused = find_flag(syntax, optopt);

    if (flag && syntax->given &&
        !(push(syntax->given, flag->name) && push(syntax->given, flag->value ? optarg : NULL))) {
        td_report("out of memory");
        return false;
    }
    if (flag) {
        const char *expected = store(flag, optarg);
        if (expected) {
            td_report("--%s takes %s, not '%s'", flag->name, expected, optarg);
        }
        return !expected;
    }
    if (misused) {
        td_report("--%s %s value", misused->name, misused->value ? "needs a" : "takes no");
    } else {
        const char letter[] = {'-', (char)optopt, '\0'};
        td_report("%s has no option %s. See 'tensorctl %s --help'%s", argv[0],
                  optopt ? letter : argv[optind - 1], argv[0],
                  syntax->usage ? ", or put -- before an argument that starts with a dash" : "");
    }
    return false;
}

static bool take_operands(const char **operand, const td_syntax *syntax, int argc, char **argv)
{
    const bool takes_one = syntax->operands ? syntax->takes_first : syntax->usage != NULL;

    *operand = takes_one && optind < argc ? argv[optind++] : NULL;
    if (optind < argc && !syntax->operands) {
        td_report("%s takes %s, so '%s' is one too many%s", argv[0],
                  takes_one ? "one argument" : "no argument", argv[optind],
                  takes_one ? ". Put text with spaces in quotes" : "");
        return false;
    }
    for (; optind < argc; optind++) {
        if (!push(syntax->operands, argv[optind])) {
            td_report("out of memory");
            return false;
        }
    }
    return true;
}

bool td_flags_parse(const char **operand, int *status, const td_syntax *syntax, int argc,
                    char **argv)
{
    struct option options[MAX_FLAGS + 2] = {{"help", no_argument, NULL, 'h'}};
    char letters[2 * MAX_FLAGS + 3] = ":h";
    char *letter = letters + strlen(letters);

    assert(syntax->flag_count <= MAX_FLAGS);
    for (size_t i = 0; i < syntax->flag_count; i++) {
        const td_flag *flag = &syntax->flags[i];
        options[i + 1] = (struct option){flag->name, flag->value ? required_argument : no_argument,
                                         NULL, code_of(syntax, i)};
        if (flag->letter) {
            *letter++ = flag->letter;
        }
        if (flag->letter && flag->value) {
            *letter++ = ':';
        }
    }

    *status = TD_EXIT_USAGE;
    for (int code; (code = getopt_long(argc, argv, letters, options, NULL)) != -1;) {
        if (code == 'h') {
            print_help(syntax, argv[0]);
            *status = TD_EXIT_OK;
            return false;
        }
        if (!take(syntax, code, argv)) {
            return false;
        }
    }

    return take_operands(operand, syntax, argc, argv);
}
