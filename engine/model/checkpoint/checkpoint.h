// A Hugging Face checkpoint folder: its config, and the tensors of its safetensors files. A GGUF
// file is shown as one too.
//
// It knows no architecture, and is open only while its model loads.
#ifndef TD_MODEL_CHECKPOINT_H
#define TD_MODEL_CHECKPOINT_H

#include "engine/model/checkpoint/fingerprint.h"

typedef struct td_checkpoint td_checkpoint;

// `source` is a folder, a GGUF file, or a hub id that is in the Hugging Face cache.
td_status td_checkpoint_open(td_checkpoint **checkpoint, const char *source, td_error *error);
void td_checkpoint_close(td_checkpoint *checkpoint);

// Of a GGUF file, its own path: no file beside it belongs to the model.
const char *td_checkpoint_folder(const td_checkpoint *checkpoint);
td_shards *td_checkpoint_shards(td_checkpoint *checkpoint);

// Its metadata, or NULL if it is a folder.
const td_gguf *td_checkpoint_gguf(const td_checkpoint *checkpoint);

// The object in config.json.
const json_t *td_checkpoint_config(const td_checkpoint *checkpoint);

// The object in generation_config.json, or NULL if there is no such file.
const json_t *td_checkpoint_generation_config(const td_checkpoint *checkpoint);

// As td_read_module_files gives them.
const json_t *td_checkpoint_module_files(const td_checkpoint *checkpoint);

// Call it once the tensors are scanned and the tokenizer is loaded. It fails if a config or a
// tokenizer's file has changed since the checkpoint was opened.
td_status td_checkpoint_fingerprint(td_fingerprint *fingerprint, const td_checkpoint *checkpoint,
                                    td_error *error);

#endif
