// The help of tensorctl op.
#include "clients/cli/op/help.h"

#include <string.h>

#include "clients/cli/op/arguments.h"
#include "clients/cli/output.h"
#include "proto/wire/message.h"

#define COLUMN 30

static void print_field(const tensord_value *map, const char *key)
{
    td_print_label(stdout, td_text_of(tensord_value_find(map, key)));
}

static bool is_set(const tensord_value *map, const char *key)
{
    return tensord_value_bool(tensord_value_find(map, key));
}

static void pad(size_t used, size_t column)
{
    printf("%*s", used < column ? (int)(column - used) : 1, "");
}

void td_print_op_usage(void)
{
    fputs(
        "Usage: tensorctl op OP [INPUT]... [--ATTRIBUTE VALUE]... [OPTION]...\n\n"
        "Runs one tensor op. 'tensorctl op' lists the daemon's ops, and 'tensorctl op OP --help'\n"
        "the inputs and attributes of one.\n\n"
        "An input is one of:\n"
        "  FILE                        A .npy file, or a .safetensors file with one tensor\n"
        "  FILE:NAME                   A tensor in a .safetensors file\n"
        "  MODEL:NAME                  A loaded model's weight, such as gpt2:wte.weight\n"
        "  2, -0.5, true               A number\n"
        "  none                        An optional input that is left out\n\n"
        "Options:\n"
        "  -o, --output PATH           A .npy or .safetensors file for each output, or one\n"
        "                              .safetensors file for all (default: print them)\n"
        "  -a, --address ADDRESS       unix:PATH, tcp:HOST:PORT or tls:HOST:PORT\n"
        "                              (default: $TENSORD_ADDRESS)\n"
        "      --token-file PATH       File with the daemon's token (default: "
        "$TENSORD_TOKEN_FILE)\n"
        "      --ca-file PATH          CAs to trust for tls: (default: $TENSORD_CA_FILE, else the\n"
        "                              system's)\n"
        "  -h, --help                  Print this help\n",
        stdout);
}

void td_print_op_list(const tensord_value *ops)
{
    for (size_t i = 0; i < tensord_value_count(ops); i++) {
        const tensord_value *op = tensord_value_at(ops, i);
        print_field(op, "name");
        pad(tensord_value_count(tensord_value_find(op, "name")), 20);
        print_field(op, "help");
        putchar('\n');
    }
}

static void print_default(const tensord_value *value)
{
    fputs("default: ", stdout);
    if (tensord_value_kind(value) == TENSORD_BOOL) {
        fputs(tensord_value_bool(value) ? "true" : "false", stdout);
    } else if (tensord_value_kind(value) == TENSORD_STRING) {
        td_print_label(stdout, td_text_of(value));
    } else {
        printf("%g", tensord_value_real(value));
    }
}

static void print_attribute(const tensord_value *attribute)
{
    const td_text name = td_text_of(tensord_value_find(attribute, "name"));
    const td_text type = td_text_of(tensord_value_find(attribute, "type"));
    const tensord_value *fallback = tensord_value_find(attribute, "default");
    const char *value = td_text_equals(type, "bool")     ? ""
                        : td_text_equals(type, "string") ? " NAME"
                        : td_text_equals(type, TD_LIST_TYPE) || td_text_equals(type, "reals")
                            ? " N,N,..."
                            : " N";

    fputs("  --", stdout);
    for (td_text rest = name; rest.size > 0;) {
        const td_character next = td_take_character(&rest);
        td_print_label(stdout, next.code == '_' ? td_text_from("-") : next.shown);
    }
    fputs(value, stdout);
    pad(strlen("  --") + name.size + strlen(value), COLUMN);
    if (fallback) {
        print_default(fallback);
    } else {
        fputs(is_set(attribute, "required") ? "required" : "optional", stdout);
    }
    putchar('\n');
}

void td_print_op_help(const tensord_value *op)
{
    const tensord_value *inputs = tensord_value_find(op, "inputs");
    const tensord_value *outputs = tensord_value_find(op, "outputs");
    const tensord_value *attributes = tensord_value_find(op, "attrs");

    fputs("Usage: tensorctl op ", stdout);
    print_field(op, "name");
    for (size_t i = 0; i < tensord_value_count(inputs); i++) {
        const tensord_value *input = tensord_value_at(inputs, i);
        fputs(is_set(input, "required") ? " " : " [", stdout);
        print_field(input, "name");
        printf("%s%s", is_set(input, "required") ? "" : "]", is_set(input, "repeats") ? "..." : "");
    }
    fputs(" [OPTION]...\n\n", stdout);
    print_field(op, "help");
    fputs("\n\nOutputs:", stdout);
    for (size_t i = 0; i < tensord_value_count(outputs); i++) {
        fputs(i > 0 ? ", " : " ", stdout);
        td_print_label(stdout, td_text_of(tensord_value_at(outputs, i)));
    }
    fputs(tensord_value_count(attributes) > 0 ? "\n\nAttributes:\n" : "\n", stdout);
    for (size_t i = 0; i < tensord_value_count(attributes); i++) {
        print_attribute(tensord_value_at(attributes, i));
    }
    fputs("\n'tensorctl op --help' explains the inputs and the other options.\n", stdout);
}
