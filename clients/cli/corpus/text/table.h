// Reads CSV and TSV. A row becomes a record, with each cell as a string under its column's name.
#ifndef TD_CLI_CORPUS_TEXT_TABLE_H
#define TD_CLI_CORPUS_TEXT_TABLE_H

#include "clients/cli/corpus/text/reading.h"
#include "clients/cli/corpus/text/table_shape.h"

td_status td_read_table(td_reading *reading, const td_table_shape *shape, td_error *error);

#endif
