/* Makes the events of an answer's later parts look like those of its first, and writes new ones. */
#pragma once

#include "router/engines/answer.h"
#include "router/engines/chunk.h"

/* The answer's id, object, time and model in place of the chunk's. */
void foreign_repair_names(struct foreign_splices *splices, const struct foreign_chunk *chunk,
                          const struct foreign_answer *answer);
/* `json` is a `usage` object. */
void foreign_repair_usage(struct foreign_splices *splices, struct str json,
                          struct foreign_usage usage);
/* Drops a list's first elements. */
void foreign_repair_list(struct foreign_splices *splices, struct str list, size_t dropped);

/* The entries in a `logprobs` object, of either route. */
uint32_t foreign_logprobs_count(struct str logprobs);
/* For a completion's: the text that the entries after the first `dropped` span, in characters. */
uint32_t foreign_logprobs_width(struct str logprobs, size_t dropped);
/* Drops the first entries, and makes the text offsets of the others start at `offset`. */
void foreign_repair_logprobs(struct foreign_splices *splices, struct str logprobs, size_t dropped,
                             uint32_t offset);

/*
 * Names the token in the logprobs of the event that the track holds from this offset, if the engine
 * has left that name empty. It does so for the end of a character that began in its prompt.
 */
void foreign_repair_token(struct foreign_answer *answer, struct foreign_track *track, size_t offset,
                          struct str name);

/* Adds an event with this text to what the track holds. */
void foreign_write_text(struct foreign_answer *answer, struct foreign_track *track,
                        enum foreign_channel channel, struct str text);
/* Ends the track, and releases it. `reason` and `stop` are JSON, and `stop` may be empty. */
void foreign_write_finish(struct foreign_answer *answer, struct foreign_track *track,
                          struct str reason, struct str stop, struct buffer *out);
/*
 * Ends an answer whose choices have all finished, with any usage that is due and [DONE]. Returns
 * false, having written nothing, if that usage is not known.
 */
bool foreign_write_end(struct foreign_answer *answer, struct buffer *out);
