/* An ALSA playback device that supports only 48 kHz, stereo, 32-bit samples, and appends them to the file `sink`. */
#include <alsa/asoundlib.h>
#include <alsa/pcm_external.h>

enum { RATE = 48000, FRAME_BYTES = 8 };

static int on_start_or_stop(snd_pcm_ioplug_t *plug) { return 0; }

static snd_pcm_sframes_t on_pointer(snd_pcm_ioplug_t *plug) { return plug->appl_ptr; }

static snd_pcm_sframes_t on_transfer(snd_pcm_ioplug_t *plug, const snd_pcm_channel_area_t *areas,
                                     snd_pcm_uframes_t offset, snd_pcm_uframes_t frames) {
    return write(plug->poll_fd, (char *)areas[0].addr + offset * FRAME_BYTES, frames * FRAME_BYTES) / FRAME_BYTES;
}

static const snd_pcm_ioplug_callback_t callbacks = {
    .start = on_start_or_stop, .stop = on_start_or_stop, .pointer = on_pointer, .transfer = on_transfer};

SND_PCM_PLUGIN_DEFINE_FUNC(usb_loudspeaker) {
    static const unsigned layouts[] = {SND_PCM_ACCESS_RW_INTERLEAVED, SND_PCM_ACCESS_MMAP_INTERLEAVED};
    static const unsigned format = SND_PCM_FORMAT_S32_LE;
    static snd_pcm_ioplug_t plug = {.version = SND_PCM_IOPLUG_VERSION,
                                    .name = "usb_loudspeaker",
                                    .flags = SND_PCM_IOPLUG_FLAG_BOUNDARY_WA,
                                    .callback = &callbacks,
                                    .poll_events = POLLOUT};
    snd_config_t *node;
    const char *path;
    if (snd_config_search(conf, "sink", &node) < 0 || snd_config_get_string(node, &path) < 0)
        return -EINVAL;
    plug.poll_fd = open(path, O_WRONLY | O_APPEND | O_CREAT, 0600);
    int error = snd_pcm_ioplug_create(&plug, name, stream, mode);
    if (error < 0)
        return error;
    snd_pcm_ioplug_set_param_list(&plug, SND_PCM_IOPLUG_HW_ACCESS, 2, layouts);
    snd_pcm_ioplug_set_param_list(&plug, SND_PCM_IOPLUG_HW_FORMAT, 1, &format);
    snd_pcm_ioplug_set_param_minmax(&plug, SND_PCM_IOPLUG_HW_RATE, RATE, RATE);
    snd_pcm_ioplug_set_param_minmax(&plug, SND_PCM_IOPLUG_HW_CHANNELS, 2, 2);
    snd_pcm_ioplug_set_param_minmax(&plug, SND_PCM_IOPLUG_HW_PERIOD_BYTES, 1 << 10, 1 << 20);
    snd_pcm_ioplug_set_param_minmax(&plug, SND_PCM_IOPLUG_HW_PERIODS, 2, 32);
    *pcmp = plug.pcm;
    return 0;
}
SND_PCM_PLUGIN_SYMBOL(usb_loudspeaker);
