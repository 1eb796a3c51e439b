#include "worker/dialects/retrieval/output.h"

#include <math.h>

/* As in PyTorch's normalize(). */
#define SHORTEST_LENGTH 1e-12

double output_inverse_length(const float *vector, size_t width)
{
    double sum = 0;
    for (size_t i = 0; i < width; i++)
        sum += (double)vector[i] * (double)vector[i];
    return 1 / fmax(sqrt(sum), SHORTEST_LENGTH);
}

/*
 * Nine digits tell any two floats apart. An answer may have millions of numbers, and the HTTP loop
 * writes them, so only the rare ones that need an exponent go through printf, which is far slower.
 */
void output_number(struct buffer *out, float value)
{
    double size = fabs((double)value);
    if (size < 1e-4 || size >= 1e8) {
        buffer_format(out, "%.8e", (double)value);
        return;
    }
    /* There is always a decimal: some clients refuse a list in which one number is an integer. */
    int decimals = 0;
    for (; size < 1e8; decimals++)
        size *= 10;
    uint32_t digits = (uint32_t)lround(size);
    for (; decimals > 1 && digits % 10 == 0; decimals--)
        digits /= 10;

    char text[OUTPUT_NUMBER_BYTES];
    char *start = text + sizeof(text);
    for (; digits > 0 || decimals >= 0; digits /= 10) {
        *--start = (char)('0' + digits % 10);
        if (--decimals == 0)
            *--start = '.';
    }
    if (value < 0)
        *--start = '-';
    buffer_append(out, (struct str){start, (size_t)(text + sizeof(text) - start)});
}

void output_open(struct buffer *out, const struct request *request, const char *id_prefix)
{
    buffer_format(out, "{\"id\":\"%s%s\",\"object\":\"list\",\"created\":%lld", id_prefix,
                  request->id, (long long)request->created_s);
    json_write_text_member(out, "model", request->model->name);
}

void output_close(struct buffer *out, const struct usage *usage)
{
    buffer_format(out, ",\"usage\":{\"prompt_tokens\":%zu,\"total_tokens\":%zu}}",
                  usage->prompt_tokens, usage->prompt_tokens);
}
