/* What YAML's nodes mean, as far as JSON can say it. */
#pragma once

#include <yaml.h>

#include "common/base/buffer.h"
#include "common/base/error.h"

/* Of a scalar; borrowed. */
struct str option_yaml_text(const yaml_node_t *node);
/* True too for NULL. */
bool option_yaml_is_null(const yaml_node_t *node);

/*
 * Appends the node as JSON. Unquoted words are typed as in YAML 1.1, by which vLLM and SGLang read
 * their files: `no` is false. The error is the rest of a sentence that starts with an option's
 * name.
 */
bool option_yaml_to_json(yaml_document_t *document, const yaml_node_t *node, size_t max_bytes,
                         struct buffer *out, struct error *error);
