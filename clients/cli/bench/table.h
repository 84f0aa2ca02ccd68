// Bench's report as a table, with a row for each run.
#ifndef TD_CLI_BENCH_TABLE_H
#define TD_CLI_BENCH_TABLE_H

#include <jansson.h>

void td_bench_print_head(const json_t *report);
void td_bench_print_row(const json_t *report, const json_t *run);

#endif
