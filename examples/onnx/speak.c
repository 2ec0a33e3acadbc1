/* Speaks with a voice of piper, whose shapes depend on its data, and writes a WAV file to stdout.
 *
 *     cc -O2 -march=native -I. -DDNN_IMPLEMENTATION examples/onnx/speak.c -pthread -lm -o speak
 *     ./speak en_US-ljspeech-medium.onnx 1 0 20 0 59 0 24 0 120 0 27 0 100 0 2 >hello.wav
 *
 * The voice is in rhasspy/piper-voices on Hugging Face. The numbers are phonemes, from the
 * phoneme_id_map of its .json file. */
#include "ops/dnn_onnx.h"
#include "read_file.h"

#include <math.h>

enum { MOST_PHONEMES = 1000, SAMPLE_RATE = 22050 };

static void put_number(size_t value, int bytes) {
    for (int i = 0; i < bytes; i++)
        putchar((int)(value >> 8 * i & 0xFF));
}

/* One channel of 16 bits. */
static void write_wav(const float *samples, size_t count) {
    fputs("RIFF", stdout);
    put_number(36 + 2 * count, 4);
    fputs("WAVEfmt ", stdout);
    put_number(16, 4); /* the bytes of the six fields that follow */
    put_number(1, 2);  /* PCM */
    put_number(1, 2);  /* channels */
    put_number(SAMPLE_RATE, 4);
    put_number((size_t)2 * SAMPLE_RATE, 4); /* bytes a second */
    put_number(2, 2);                       /* bytes a sample */
    put_number(16, 2);                      /* bits a sample */
    fputs("data", stdout);
    put_number(2 * count, 4);
    for (size_t i = 0; i < count; i++)
        put_number((size_t)lrintf(fminf(fmaxf(samples[i], -1), 1) * INT16_MAX), 2);
}

int main(int argc, char **argv) {
    static const float scales[] = {0, 1, 0}; /* of noise, of length, and of noise in the lengths */
    static int64_t phonemes[MOST_PHONEMES];
    const int64_t count = argc - 2;
    if (count < 1 || count > MOST_PHONEMES)
        fail("usage", "speak VOICE.onnx PHONEME... >FILE.wav, with up to 1000 phonemes");
    for (int i = 0; i < count; i++) {
        char *end;
        phonemes[i] = strtol(argv[2 + i], &end, 10);
        if (*end || end == argv[2 + i] || phonemes[i] < 0)
            fail(argv[2 + i], "it is not the number of a phoneme");
    }
    size_t size;
    char *file = read_file(argv[1], &size);
    dnn_onnx *onnx;
    if (dnn_onnx_open(NULL, file, size, NULL, &onnx) != DNN_OK)
        fail(argv[1], dnn_onnx_error(onnx));
    if (!dnn_onnx_input(onnx, 2) || dnn_onnx_input(onnx, 3))
        fail(argv[1], "it is not a voice with one speaker, which has three inputs");
    const dnn_array inputs[] = {{DNN_S64, {2, {1, (size_t)count}}, phonemes},
                                {DNN_S64, {1, {1}}, &count},
                                {DNN_F32, {1, {3}}, scales}};
    dnn_graph *run;
    if (dnn_model_run(NULL, dnn_onnx_model(onnx), inputs, &run) != DNN_OK)
        fail(argv[1], dnn_graph_error(run));
    const dnn_array sound = dnn_graph_result(run, 0);
    if (sound.type != DNN_F32 || sound.shape.rank != 4 || !sound.shape.dims[0])
        fail(argv[1], "its output is not sound");
    write_wav(sound.data, sound.shape.dims[3]);
    dnn_graph_destroy(run);
    dnn_onnx_close(onnx);
    free(file);
    return fflush(stdout) != 0;
}
