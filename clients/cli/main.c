// tensorctl: picks the command to run.
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "clients/c/tensord.h"
#include "clients/cli/commands.h"
#include "clients/cli/output.h"
#include "proto/core/base.h"

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"pull", td_pull_command, "Download a model into the Hugging Face cache"},
    {"chat", td_chat_command, "Talk with a model, or get its answer to one message"},
    {"generate", td_generate_command, "Continue a prompt, streaming the text"},
    {"score", td_score_command, "Score each document of a corpus"},
    {"embed", td_embed_command, "Turn each document of a corpus into a vector"},
    {"rerank", td_rerank_command, "Order a corpus by its relevance to a query"},
    {"tokenize", td_tokenize_command, "Print the token ids of a text"},
    {"forward", td_forward_command, "Write hidden states, attention weights and logits"},
    {"op", td_op_command, "Run a tensor op on .npy and .safetensors files"},
    {"list", td_list_command, "List the models that are served or pulled"},
    {"info", td_info_command, "Show the daemon's devices, models and counters"},
    {"top", td_top_command, "Watch each device's throughput, latency, queue and memory"},
    {"bench", td_bench_command, "Put the daemon under load, and measure it"},
    {"load", td_load_command, "Make the daemon serve another model"},
    {"unload", td_unload_command, "Make the daemon stop serving a model"},
};

static void print_help(FILE *out)
{
    fputs("Usage: tensorctl COMMAND [OPTION]...\n\n"
          "The command-line client of tensord.\n\nCommands:\n",
          out);
    for (size_t i = 0; i < TD_COUNT(commands); i++) {
        fprintf(out, "  %-10s%s\n", commands[i].name, commands[i].summary);
    }
    fputs("\nTo get started:\n"
          "  tensorctl pull HuggingFaceTB/SmolLM2-135M-Instruct\n"
          "  tensord --model HuggingFaceTB/SmolLM2-135M-Instruct &\n"
          "  tensorctl chat\n\n"
          "'tensorctl COMMAND --help' lists a command's options.\n",
          out);
}

static int run(int argc, char **argv)
{
    if (argc == 0) {
        print_help(stderr);
        return TD_EXIT_USAGE;
    }
    const bool is_help = strcmp(argv[0], "help") == 0;
    if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0 || (is_help && argc == 1)) {
        print_help(stdout);
        return TD_EXIT_OK;
    }
    if (strcmp(argv[0], "--version") == 0) {
        printf("tensorctl %s\n", tensord_version());
        return TD_EXIT_OK;
    }

    char *name = argv[is_help];
    for (size_t i = 0; i < TD_COUNT(commands); i++) {
        if (strcmp(name, commands[i].name) == 0) {
            return is_help ? commands[i].run(2, (char *[]){name, "--help", NULL})
                           : commands[i].run(argc, argv);
        }
    }
    td_report("'%s' is not a command%s. 'tensorctl --help' lists them", name,
              name[0] == '-' ? ", and options come after the command" : "");
    return TD_EXIT_USAGE;
}

int main(int argc, char **argv)
{
    const int status = run(TD_MAX(argc, 1) - 1, argv + 1);

    if (status == TD_EXIT_OK && (fflush(stdout) != 0 || ferror(stdout))) {
        td_report("cannot write the output: %s", strerror(errno));
        return TD_EXIT_FAILED;
    }
    return status;
}
