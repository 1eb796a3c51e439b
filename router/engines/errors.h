/*
 * Failures that another engine reports under the status 200. An engine sends a stream's head before
 * it has begun the request, so whatever goes wrong later can only come as an event.
 */
#pragma once

#include "common/base/str.h"

/* Its texts point into what was read. */
struct foreign_error {
    int status;         /* from 400 to 599, and 500 if the engine gives none; 0 for no error */
    struct str json;    /* the whole report */
    struct str message; /* a JSON string, or empty */
    bool is_wrapped;    /* the report is {"error":…}, as the body of a failed request should be */
    bool is_plain;      /* the clients of its API take it for an error as it stands */
    /* Many releases of vLLM call any failure in a stream a bad request, even their own death. */
    bool may_be_mislabelled;
};

/* For an unstreamed answer. What a model wrote is never taken for an error. */
struct foreign_error foreign_error_in_body(struct str json);
/* The same for one whole server-sent event. */
struct foreign_error foreign_error_in_event(struct str event);
/* For an unstreamed answer on /v1/messages. One that vLLM has aborted has no `stop_reason`. */
struct foreign_error foreign_error_in_message(struct str json);
/* For an answer that ends as one does which its engine has dropped. */
struct foreign_error foreign_error_given_up(struct str json);
