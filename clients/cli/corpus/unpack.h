// Reads one file of a corpus: unpacks it, layer by layer, until there is text.
#ifndef TD_CLI_CORPUS_UNPACK_H
#define TD_CLI_CORPUS_UNPACK_H

#include "clients/cli/corpus/files.h"
#include "clients/cli/corpus/text/reading.h"

// In a folder or an archive, a file that is no corpus becomes a bad document. Any other failure
// names the file. Where a command would read it, that goes into `command` if it is empty.
td_status td_unpack_file(td_reading *reading, td_buffer *command, const td_corpus_file *file,
                         bool is_one_of_several, td_error *error);

#endif
