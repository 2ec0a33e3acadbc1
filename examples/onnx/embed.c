/* Embeds English sentences with all-MiniLM-L6-v2, and prints how like the first each one is.
 *
 *     cc -O2 -march=native -I. -DDNN_IMPLEMENTATION examples/onnx/embed.c -pthread -lm -o embed
 *     ./embed model.onnx vocab.txt "A dog runs." "A puppy is running." "Shares fell."
 *
 * Both files are in Xenova/all-MiniLM-L6-v2 on Hugging Face. */
#include "ops/dnn_onnx.h"
#include "read_file.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

enum { MOST_TOKENS = 256, WIDTH = 384, START = 101, END = 102 };

/* The line of the vocabulary that is the longest start of a word, or -1. Within a word a piece is
 * marked by ##. */
static int64_t longest_piece(const char *line, const char *word, size_t length, bool within,
                             size_t *taken) {
    int64_t found = -1;
    *taken = 0;
    for (int64_t id = 0; *line; id++) {
        const bool marked = !strncmp(line, "##", 2);
        const char *piece = marked ? line + 2 : line;
        const size_t size = strcspn(piece, " \t\r\n");
        if (marked == within && size > *taken && size <= length && !memcmp(piece, word, size)) {
            found = id;
            *taken = size;
        }
        line += strcspn(line, "\r\n");
        line += strspn(line, "\r\n");
    }
    return found;
}

/* WordPiece, for ASCII. A punctuation mark is a word of its own. */
static size_t tokenise(const char *vocabulary, char *text, int64_t *ids) {
    size_t count = 0;
    for (char *letter = text; *letter; letter++) {
        if ((unsigned char)*letter > 127)
            fail(text, "this example takes only ASCII");
        *letter = (char)tolower(*letter);
    }
    ids[count++] = START;
    for (const char *word = text; *word;) {
        size_t length = 1;
        while (isalnum(*word) && isalnum(word[length]))
            length++;
        for (size_t done = 0, taken; isgraph(*word) && done < length; done += taken) {
            if (count == MOST_TOKENS - 1)
                fail(text, "the sentence is too long");
            ids[count++] = longest_piece(vocabulary, word + done, length - done, done, &taken);
            if (!taken)
                fail(word, "the vocabulary cannot spell it; is that file the model's vocab.txt?");
        }
        word += length;
    }
    ids[count++] = END;
    return count;
}

/* The mean of the tokens' states, scaled to a length of 1. */
static void embed(const dnn_ctx *ctx, dnn_model *model, const int64_t *ids, size_t count,
                  float *embedding) {
    static const int64_t token_types[MOST_TOKENS];
    int64_t mask[MOST_TOKENS];
    for (size_t i = 0; i < count; i++)
        mask[i] = 1;
    const dnn_shape shape = {2, {1, count}};
    const dnn_array inputs[] = {
        {DNN_S64, shape, ids}, {DNN_S64, shape, mask}, {DNN_S64, shape, token_types}};
    dnn_graph *run;
    if (dnn_model_run(ctx, model, inputs, &run) != DNN_OK)
        fail("the model", dnn_graph_error(run));
    const dnn_array states = dnn_graph_result(run, 0);
    if (states.type != DNN_F32 || states.shape.rank != 3 || states.shape.dims[1] != count ||
        states.shape.dims[2] != WIDTH)
        fail("the model", "it is not MiniLM");
    float squares = 0;
    for (size_t j = 0; j < WIDTH; j++) {
        embedding[j] = 0;
        for (size_t i = 0; i < count; i++)
            embedding[j] += ((const float *)states.data)[i * WIDTH + j];
        squares += embedding[j] * embedding[j];
    }
    for (size_t j = 0; j < WIDTH; j++)
        embedding[j] /= sqrtf(squares);
    dnn_graph_destroy(run);
}

int main(int argc, char **argv) {
    if (argc < 4)
        fail("usage", "embed MODEL.onnx VOCAB.txt SENTENCE...");
    size_t size;
    char *vocabulary = read_file(argv[2], &size);
    char *file = read_file(argv[1], &size);
    dnn_ctx ctx = {0};
    dnn_onnx *onnx;
    dnn_ctx_init(&ctx);
    if (dnn_onnx_open(&ctx, file, size, NULL, &onnx) != DNN_OK)
        fail(argv[1], dnn_onnx_error(onnx));
    if (!dnn_onnx_input(onnx, 2) || dnn_onnx_input(onnx, 3))
        fail(argv[1], "it is not MiniLM, which has three inputs");
    float embeddings[2][WIDTH];
    for (int i = 3; i < argc; i++) {
        int64_t ids[MOST_TOKENS];
        float *own = embeddings[i > 3];
        embed(&ctx, dnn_onnx_model(onnx), ids, tokenise(vocabulary, argv[i], ids), own);
        float cosine = 0;
        for (size_t j = 0; j < WIDTH; j++)
            cosine += embeddings[0][j] * own[j];
        printf("%7.4f  %s\n", (double)cosine, argv[i]);
    }
    dnn_onnx_close(onnx);
    dnn_ctx_destroy(&ctx);
    free(file);
    free(vocabulary);
}
