// Top's report as text, with a row for each device.
#ifndef TD_CLI_TOP_TABLE_H
#define TD_CLI_TOP_TABLE_H

#include <jansson.h>
#include <stdio.h>

// What does not fit in `columns` continues below, so a narrow terminal loses no figure.
void td_top_print(FILE *out, const json_t *report, int columns);

#endif
