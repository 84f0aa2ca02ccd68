// What `tensorctl op` prints about the ops. They come from the daemon's `describe`.
#ifndef TD_CLI_OP_HELP_H
#define TD_CLI_OP_HELP_H

#include "clients/c/tensord.h"

void td_print_op_usage(void);
void td_print_op_list(const tensord_value *ops);
void td_print_op_help(const tensord_value *op);

#endif
