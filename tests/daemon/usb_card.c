/* An ALSA capture device that supports only 48 kHz, stereo, 32-bit samples, like many USB microphones.
 *
 * It captures data appended to the file `source`, and zeros otherwise. Deleting that file simulates a disconnection
 * as kernel drivers expose it: the stream stays active, reports no error, and never advances again.
 */
#include <alsa/asoundlib.h>
#include <alsa/pcm_external.h>
#include <sys/stat.h>
#include <sys/timerfd.h>

enum { RATE = 48000, FRAME_BYTES = 8 };

struct card {
    snd_pcm_ioplug_t plug;
    int source;
    snd_pcm_uframes_t position;
};

static int set_clock(snd_pcm_ioplug_t *plug, long nanoseconds) {
    struct itimerspec timer = {.it_value.tv_nsec = nanoseconds, .it_interval.tv_nsec = nanoseconds};
    return timerfd_settime(plug->poll_fd, 0, &timer, NULL);
}

static int on_start(snd_pcm_ioplug_t *plug) {
    ((struct card *)plug->private_data)->position = 0;
    return set_clock(plug, plug->period_size * 1000000000LL / RATE);
}

static int on_stop(snd_pcm_ioplug_t *plug) { return set_clock(plug, 0); }

static snd_pcm_sframes_t on_pointer(snd_pcm_ioplug_t *plug) {
    struct card *card = plug->private_data;
    struct stat file;
    uint64_t periods;
    int elapsed = read(plug->poll_fd, &periods, sizeof periods) > 0;
    if (elapsed && fstat(card->source, &file) == 0 && file.st_nlink > 0)
        card->position = (card->position + periods * plug->period_size) % plug->buffer_size;
    return card->position;
}

static snd_pcm_sframes_t on_transfer(snd_pcm_ioplug_t *plug, const snd_pcm_channel_area_t *areas,
                                     snd_pcm_uframes_t offset, snd_pcm_uframes_t frames) {
    struct card *card = plug->private_data;
    char *destination = (char *)areas[0].addr + offset * FRAME_BYTES;
    memset(destination, 0, frames * FRAME_BYTES);
    return read(card->source, destination, frames * FRAME_BYTES) < 0 ? -errno : (snd_pcm_sframes_t)frames;
}

static int on_close(snd_pcm_ioplug_t *plug) {
    struct card *card = plug->private_data;
    close(card->source);
    close(plug->poll_fd);
    free(card);
    return 0;
}

static const snd_pcm_ioplug_callback_t callbacks = {
    .start = on_start, .stop = on_stop, .pointer = on_pointer, .transfer = on_transfer, .close = on_close};

SND_PCM_PLUGIN_DEFINE_FUNC(usb_card) {
    static const unsigned layout = SND_PCM_ACCESS_RW_INTERLEAVED, format = SND_PCM_FORMAT_S32_LE;
    snd_config_t *node;
    const char *path;
    if (stream != SND_PCM_STREAM_CAPTURE || snd_config_search(conf, "source", &node) < 0 ||
        snd_config_get_string(node, &path) < 0)
        return -EINVAL;
    int source = open(path, O_RDONLY | O_CLOEXEC);
    if (source < 0)
        return -ENODEV;
    lseek(source, 0, SEEK_END);

    struct card *card = calloc(1, sizeof *card);
    snd_pcm_ioplug_t *plug = &card->plug;
    card->source = source;
    plug->version = SND_PCM_IOPLUG_VERSION;
    plug->name = "usb_card";
    plug->callback = &callbacks;
    plug->private_data = card;
    plug->poll_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    plug->poll_events = POLLIN;
    int error = snd_pcm_ioplug_create(plug, name, stream, mode);
    if (error < 0)
        return error;
    snd_pcm_ioplug_set_param_list(plug, SND_PCM_IOPLUG_HW_ACCESS, 1, &layout);
    snd_pcm_ioplug_set_param_list(plug, SND_PCM_IOPLUG_HW_FORMAT, 1, &format);
    snd_pcm_ioplug_set_param_minmax(plug, SND_PCM_IOPLUG_HW_RATE, RATE, RATE);
    snd_pcm_ioplug_set_param_minmax(plug, SND_PCM_IOPLUG_HW_CHANNELS, 2, 2);
    snd_pcm_ioplug_set_param_minmax(plug, SND_PCM_IOPLUG_HW_PERIOD_BYTES, 1 << 10, 1 << 16);
    snd_pcm_ioplug_set_param_minmax(plug, SND_PCM_IOPLUG_HW_PERIODS, 4, 32);
    *pcmp = plug->pcm;
    return 0;
}
SND_PCM_PLUGIN_SYMBOL(usb_card);
