/* Firmware as a user writes it, knowing no model. It reports each slot's status, and runs the image that it chose. */
#include "aotc_platform.h"
#include "net_interface.h"

static const aotc_slot slots[] = {{(const void *)FIRST_SLOT, SLOT_BYTES}, {(const void *)(FIRST_SLOT + SLOT_BYTES), SLOT_BYTES}};
static uint64_t arena[1024], state[16];
static const aotc_image_offer offer = {NET_CORE, NET_INTERFACE, sizeof arena, sizeof state, 2048};

static void run(const aotc_image *image) {
    aotc_image_run(image, arena, state);
}

int main(void) {
    aotc_image_status statuses[2];
    const aotc_image *const image = aotc_image_choose(slots, 2, &offer, statuses);
    const uint8_t report[] = {statuses[0], statuses[1], image ? (uint8_t)image->model_version : 0};
    platform_write(report, sizeof report);
    if (image) {
        const aotc_image_tensor *const in = aotc_image_input_tensor(image, 0), *const out = aotc_image_output_tensor(image, 0);
        platform_write(&out->scale, 4);
        aotc_image_reset(image, state);
        for (int i = 0; i < RUNS; i++) {
            platform_read(aotc_image_input(image, arena, 0), in->bytes);
            platform_call((platform_function)run, (uintptr_t)image, 0, 0);
            platform_write(aotc_image_output(image, arena, 0), out->bytes);
        }
    }
    platform_exit(NULL);
    return 0;
}
