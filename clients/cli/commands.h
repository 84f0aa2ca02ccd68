// The commands of tensorctl. Each takes its own name as argv[0], and returns the exit status.
#ifndef TD_CLI_COMMANDS_H
#define TD_CLI_COMMANDS_H

enum {
    TD_EXIT_OK = 0,
    TD_EXIT_FAILED = 1,
    TD_EXIT_USAGE = 2,
    TD_EXIT_BAD_LINES = 3,
    TD_EXIT_FAILED_CALLS = 3,
    TD_EXIT_INTERRUPTED = 130,
};

int td_pull_command(int argc, char **argv);
int td_chat_command(int argc, char **argv);
int td_generate_command(int argc, char **argv);
int td_score_command(int argc, char **argv);
int td_embed_command(int argc, char **argv);
int td_rerank_command(int argc, char **argv);
int td_tokenize_command(int argc, char **argv);
int td_forward_command(int argc, char **argv);
int td_op_command(int argc, char **argv);
int td_info_command(int argc, char **argv);
int td_list_command(int argc, char **argv);
int td_top_command(int argc, char **argv);
int td_bench_command(int argc, char **argv);
int td_load_command(int argc, char **argv);
int td_unload_command(int argc, char **argv);

#endif
